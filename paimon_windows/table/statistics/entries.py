"""Statistics as LeRobot's `meta/stats.json` and a table's `stats` companion have them: an entry for each feature."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from .accumulator import quantiles
from .moments import Moments

Entry = Mapping[str, Any]  # nested lists of numbers by name, such as "mean"
Entries = Mapping[str, Entry]  # by feature

MOMENTS = ("min", "max", "mean", "std")
QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}


def entry_of(moments: Moments) -> dict[str, Any]:
    """A single number gets the shape (1,), as in LeRobot."""
    arrays = {"min": moments.low, "max": moments.high, "mean": moments.mean, "std": moments.std}
    entry = {name: np.atleast_1d(array).tolist() for name, array in arrays.items()}
    entry["count"] = [moments.count]
    return entry


def quantiles_entry(observations: np.ndarray) -> dict[str, Any]:
    found = quantiles(observations, list(QUANTILES.values()))
    return dict(zip(QUANTILES, found.tolist(), strict=True))


def moments_of(entry: Entry, count: int | None = None) -> Moments | None:
    """With that count, or else the entry's own. None if the entry lacks something, as other programs' may."""
    try:
        low, high, mean, std = np.array([entry[name] for name in MOMENTS], np.float64)
        if count is None:
            count = int(np.asarray(entry["count"]).item())
        weight = float(count)
    except (KeyError, OverflowError, TypeError, ValueError):
        return None
    with np.errstate(invalid="ignore", over="ignore"):
        return Moments(count, mean, std**2 * weight, low, high)


def pooled(parts: Sequence[Entries], frames: Sequence[int]) -> dict[str, Any]:
    """The entries of all parts together. Their `frames` weigh them where a count is missing.

    Quantiles cannot be pooled, and are left out. So is a feature that some part lacks, or has in another shape.
    """
    together = {}
    for feature in parts[0]:
        moments = _joined([part.get(feature) for part in parts], frames)
        if moments is not None:
            together[feature] = entry_of(moments)
    return together


def _joined(entries: Sequence[Entry | None], frames: Sequence[int]) -> Moments | None:
    has_counts = all(isinstance(entry, Mapping) and "count" in entry for entry in entries)
    parts = []
    for place, entry in enumerate(entries):
        moments = moments_of(entry or {}, None if has_counts else frames[place])
        if moments is None:
            return None
        if moments.count > 0:
            parts.append(moments)
    if len({moments.centre.shape for moments in parts}) != 1:
        return None
    return reduce(Moments.joined, parts)
