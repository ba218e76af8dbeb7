"""The statistics of a mixture: those of a frame that is drawn from the trained episodes, by the tables' weights."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...dataset.statistics.summary import Statistics, sample_size
from ...table.statistics.entries import QUANTILES, Entry
from ..describing import TableDraft
from ..description import Description
from ..statistics import depth_unit_of
from .joints import joint_orders
from .places import naming_the_table

_MOST_POINTS = 2048  # that stand for a table in the mixture's quantiles


def measured_together(
    tables: Sequence[TableDraft], matched: Sequence[Sequence[str]], weights: Sequence[float] | None
) -> list[Description]:
    """`matched` has each feature's name in each table."""
    if weights is None:
        weights = [table.trained_frames for table in tables]
    usable = []
    statistics = {}
    for names in matched:
        entry = _entry_of(tables, names, weights)
        if entry is not None:
            usable.append(names)
            statistics[names[0]] = entry
    own_names = list(zip(*usable, strict=True))
    others = [table.finished(names, {}) for table, names in zip(tables[1:], own_names[1:], strict=True)]
    return [tables[0].finished(own_names[0], statistics), *others]


def _entry_of(tables: Sequence[TableDraft], names: Sequence[str], weights: Sequence[float]) -> Entry | None:
    """None for a feature that no policy reads, and that has a null or a NaN in some table."""
    features = [table.features[name] for table, name in zip(tables, names, strict=True)]
    first = features[0].feature
    if not tables[0].measurer.is_normalised(names[0], first):
        return {}
    places = [table.description.table for table in tables]
    orders = joint_orders([each.feature for each in features])
    parts = []
    shares = []
    for number, table in enumerate(tables):
        with naming_the_table(places, number):
            measured = table.measurer.measure(features[number], depth_unit_of(first))
        if measured is None:
            return None
        if weights[number]:
            parts.append(_arrays_of(measured, first.is_camera, orders[number]))
            shares.append(weights[number] / sum(weights))
    return {name: values.tolist() for name, values in _mixed(parts, np.array(shares)).items()}


def _arrays_of(measured: Statistics, is_camera: bool, order: Sequence[int] | None) -> dict[str, np.ndarray]:
    """LeRobot's entry, and as `points` evenly spaced quantiles. Where the values are few, those are all the values."""
    arrays = {name: values.numpy() for name, values in measured.to_lerobot().items()}
    count = min(_MOST_POINTS, sample_size(measured.mean.shape))
    if not is_camera:  # whose count is that of its frames, and not of its pixels
        count = min(count, measured.count)
    points = measured.quantile(np.linspace(0, 1, count).tolist())
    arrays["points"] = points.numpy().reshape(count, *arrays["mean"].shape)
    if order is not None:
        arrays |= {name: values[..., order] for name, values in arrays.items() if name != "count"}
    return arrays


def _mixed(parts: Sequence[dict[str, np.ndarray]], shares: np.ndarray) -> dict[str, np.ndarray]:
    def stacked(name: str) -> np.ndarray:
        return np.stack([part[name] for part in parts])

    low = stacked("min").min(axis=0)
    high = stacked("max").max(axis=0)
    mean = np.average(stacked("mean"), axis=0, weights=shares).clip(low, high)  # so that a constant's is exact
    variance = np.average(stacked("std") ** 2 + (stacked("mean") - mean) ** 2, axis=0, weights=shares)
    entry = {"mean": mean, "std": np.sqrt(variance), "min": low, "max": high, "count": stacked("count").sum(axis=0)}

    counts = np.array([len(part["points"]) for part in parts])
    points = np.concatenate([part["points"] for part in parts])
    quantiles = np.apply_along_axis(_weighted_quantiles, 0, points, np.repeat(shares / counts, counts))
    return entry | dict(zip(QUANTILES, quantiles, strict=True))


def _weighted_quantiles(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each value lies at the middle of its weight. With equal weights, these are NumPy's quantiles."""
    order = np.argsort(values)
    middles = np.cumsum(weights[order]) - weights[order] / 2
    levels = np.array(list(QUANTILES.values()))
    return np.interp(middles[0] + levels * (middles[-1] - middles[0]), middles, values[order])
