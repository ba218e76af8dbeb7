"""LeRobot's own statistics of each feature, which the `stats` companion keeps."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ...table.numbers import number_dtype, shape_of, to_numbers
from ..commits.open_table import OpenTable

Statistics = Mapping[str, Mapping[str, Any]]  # by feature and then by name, such as "mean"
RENUMBERED = ("episode_index", "index", "task_index", "subtask_index")  # any change makes their statistics wrong
_MOMENTS = ("min", "max", "mean", "std")


def moments(values: np.ndarray) -> dict[str, Any]:
    """Over the first axis. A single number has the shape (1,)."""
    values = np.asarray(values if values.ndim > 1 else values[:, None], np.float64)
    with np.errstate(invalid="ignore", over="ignore"):
        return {name: getattr(values, name)(0).tolist() for name in _MOMENTS} | {"count": [len(values)]}


def pooled(parts: Sequence[Statistics], frames: Sequence[int]) -> dict[str, Any]:
    """Those of all parts together. Their `frames` weigh them where a count is missing.

    Quantiles cannot be pooled, and are left out. So is a feature that some part lacks, or has in another shape.
    """
    together = {}
    for name in parts[0]:
        try:
            each = [part[name] for part in parts]
            low, high, means, deviations = (np.array([one[key] for one in each], np.float64) for key in _MOMENTS)
            counts = np.ravel([one["count"] for one in each] if all("count" in one for one in each) else frames)
            with np.errstate(invalid="ignore", over="ignore"):
                mean = np.average(means, 0, counts)
                variance = np.average(deviations**2 + (means - mean) ** 2, 0, counts)
        except (KeyError, TypeError, ValueError, ZeroDivisionError):
            continue
        found = zip(_MOMENTS, (low.min(0), high.max(0), mean, np.sqrt(variance)), strict=True)
        together[name] = {key: values.tolist() for key, values in found} | {"count": [int(counts.sum())]}
    return together


def extend(so_far: dict[str, Any], name: str, more: Mapping[str, Any]) -> None:
    so_far.update(pooled([{name: so_far[name]}, {name: more}], [1, 1]) if name in so_far else {name: more})


def is_measurable(table: OpenTable, name: str) -> bool:
    """Whether that takes no decoding."""
    return name in table.schema.names and number_dtype(table.schema.field(name).type) is not None


def measured(table: OpenTable, columns: Sequence[str], episodes: Collection[int] | None = None) -> dict[str, Any]:
    """From the frames of those episodes, or of all. Nulls are left out."""
    found: dict[str, Any] = {}
    for rows in table.contents.live_rows(columns, episodes) if columns else ():
        for name in columns:
            if len(array := rows[name].combine_chunks().drop_null()):
                shape = shape_of(array[:1]) if pa.types.is_nested(array.type) else ()
                values, is_bad = to_numbers(array, shape or ())
                extend(found, name, moments(values if is_bad is None else values[~is_bad]))
    return found
