"""The statistics by which LeRobot normalises: those that a table keeps for a version, and else measured ones."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ..cache.settings import Cache
from ..dataset.window_dataset import WindowDataset
from ..errors import DataError
from ..formats.lerobot.features import TEXTS, Feature
from ..media.depth import depth_settings
from ..table.key_columns import EPISODE, FRAME, INDEX, SUBTASK_INDEX, TASK_INDEX
from ..table.metadata import Metadata
from ..table.source import Source
from ..table.statistics.entries import MOMENTS, QUANTILES, Entries, Entry
from .features import ColumnFeature, decoder_of, log_left_out

_NEVER_NORMALISED = (EPISODE, FRAME, INDEX, TASK_INDEX, SUBTASK_INDEX)
_NEEDED = {*MOMENTS, *QUANTILES}
_IMAGES = 256  # that are measured, of each camera
_HOW_TO_EXCLUDE = "For lerobot-train, --dataset.exclude_episodes leaves episodes out."


@dataclass(frozen=True)
class Measurer:
    whole: Source  # all episodes of the version
    selection: Source  # those of the run
    frames: int  # of the whole
    cache: Cache
    needs_rgb: bool  # False where LeRobot takes ImageNet's statistics for colour cameras

    def statistics(self, features: Mapping[str, ColumnFeature]) -> dict[str, Entry]:
        """By feature. One that no policy reads is missing if a selected frame lacks it or has a NaN."""
        stored = self._stored(features)
        entries: dict[str, Entry] = {}
        for name, each in features.items():
            entry = stored.get(each.column, {})
            if self._is_normalised(name, each.feature):
                try:
                    entry = self._completed(each, entry)
                except DataError as error:
                    if each.is_required:
                        raise error.reworded(remedy=f"{error.remedy} {_HOW_TO_EXCLUDE}".lstrip()) from None
                    log_left_out(name, error)
                    continue
            entries[name] = entry
        return entries

    def _stored(self, features: Mapping[str, ColumnFeature]) -> Entries:
        """By column, those that the table keeps and that hold for this very version."""
        snapshot = self.whole.open()
        stored = Metadata(self.whole, snapshot).statistics()
        if snapshot.notes is None:
            # Another program notes no version with its statistics, and may have changed the frames without them.
            counts = [entry.get("count") for entry in stored.values()]
            return stored if [self.frames] in counts else {}
        if snapshot.notes.episodes < snapshot.notes.next_episode:
            # Those of pictures may go on counting the episodes that were deleted.
            cameras = {each.column for each in features.values() if each.feature.is_camera}
            return {column: entry for column, entry in stored.items() if column not in cameras}
        return stored

    def _is_normalised(self, name: str, feature: Feature) -> bool:
        """By the dataset's statistics."""
        if feature.is_camera and not feature.is_depth:
            return self.needs_rgb
        return name not in _NEVER_NORMALISED and feature.dtype not in TEXTS

    def _completed(self, each: ColumnFeature, stored: Entry) -> Entry:
        if not all(np.isfinite(np.asarray(values, np.float64)).all() for values in stored.values()):
            stored = {}
        if stored.keys() >= _NEEDED:
            return stored
        try:
            return {**self._measure(self.whole, each), **stored}
        except DataError:  # a null or a NaN, which does no harm in an episode that the run leaves out
            return self._measure(self.selection, each)

    def _measure(self, source: Source, each: ColumnFeature) -> Entry:
        """A depth map's are in the unit of its recording, from which LeRobot converts them."""
        decode = None
        if each.feature.is_camera:
            settings = depth_settings(each.feature.entry) or {}
            decode = {each.column: decoder_of(each.feature, settings.get("depth_unit", "mm"))}
        dataset = WindowDataset(source, columns=[each.column], decode=decode, cache=self.cache)
        measured = dataset.stats(each.column, max_frames=_IMAGES)[each.column]
        return {name: values.tolist() for name, values in measured.to_lerobot().items()}
