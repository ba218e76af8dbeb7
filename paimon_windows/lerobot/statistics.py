"""The statistics by which LeRobot normalises: those that a table keeps for a version, and else measured ones."""

from __future__ import annotations

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..cache.settings import Cache
from ..dataset.window_dataset import WindowDataset
from ..errors import DataError
from ..media.depth import depth_settings
from ..table.metadata import Metadata
from ..table.source import Source
from .features import KEYS, Feature, decoder_of, is_camera, is_depth, is_for_policy

_UNMEASURED = (*KEYS, "index", "task_index", "subtask_index")  # which no policy normalises
_NEEDED = {"min", "max", "mean", "std", "q01", "q10", "q50", "q90", "q99"}
_IMAGES = 256  # of each camera

logger = logging.getLogger("paimon_windows")


@dataclass(frozen=True)
class Measurer:
    whole: Source
    selection: Source
    cache: Cache
    needs_rgb: bool

    def measure(self, source: Source, column: str, feature: Feature) -> dict[str, Any]:
        """A depth map's are in the unit of its recording, from which LeRobot converts them."""
        unit = (depth_settings(feature) or {}).get("depth_unit", "mm")
        decode = {column: decoder_of(feature, unit)} if is_camera(feature) else None
        dataset = WindowDataset(source, columns=[column], decode=decode, cache=self.cache)
        measured = dataset.stats(column, max_frames=_IMAGES)[column].to_lerobot()
        return {name: values.tolist() for name, values in measured.items()}

    def completed(self, column: str, feature: Feature, stored: Mapping[str, Any]) -> dict[str, Any]:
        is_finite = all(np.isfinite(np.asarray(values, np.float64)).all() for values in stored.values())
        if is_finite and stored.keys() >= _NEEDED:
            return dict(stored)
        try:
            return self.measure(self.whole, column, feature) | (dict(stored) if is_finite else {})
        except DataError:  # a null or a NaN, which does no harm in an episode that the run leaves out
            return self.measure(self.selection, column, feature)


def statistics_of(
    measurer: Measurer,
    columns: Mapping[str, str],
    features: Mapping[str, Feature],
    frames: int,
    renamed: Collection[str],
) -> tuple[dict[str, dict[str, Any]], list[str]]:
    """By feature. Also the features that no policy reads, and that some selected frame lacks."""
    snapshot = measurer.whole.open()
    kept = Metadata(measurer.whole, snapshot).statistics()
    if snapshot.notes is None and [frames] not in [each.get("count") for each in kept.values()]:
        kept = {}  # another program has changed the frames, and not their statistics
    has_deletions = snapshot.notes is not None and snapshot.notes.episodes < snapshot.notes.next_episode
    statistics, unusable = {}, []
    for name, feature in features.items():
        # A table's statistics of pictures go on counting deleted episodes.
        stored = {} if is_camera(feature) and has_deletions else kept.get(columns[name], {})
        is_replaced = is_camera(feature) and not is_depth(feature) and not measurer.needs_rgb
        if name in _UNMEASURED or feature["dtype"] in ("string", "language") or is_replaced:
            statistics[name] = stored
            continue
        try:
            statistics[name] = measurer.completed(columns[name], feature, stored)
        except DataError as error:
            if is_for_policy(name, renamed):
                error.args = (f"{error} For lerobot-train, --dataset.exclude_episodes leaves episodes out.",)
                raise
            logger.info(f"LeRobot does not get the column {name!r}. {error}")
            unusable.append(name)
    return {name: each for name, each in statistics.items() if each}, unusable
