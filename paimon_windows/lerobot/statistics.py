"""The statistics by which LeRobot normalises. They are those of the frames that are trained on."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ..dataset.columns.encoded_image import EncodedImage
from ..dataset.statistics.summary import Statistics
from ..errors import DataError
from ..formats.lerobot.decoders import decoder_of
from ..formats.lerobot.features import TEXTS, Feature
from ..media.depth import depth_settings
from ..table.key_columns import EPISODE, FRAME, INDEX, SUBTASK_INDEX, TASK_INDEX
from ..table.metadata import Metadata
from ..table.snapshot import Snapshot
from ..table.statistics.entries import MOMENTS, QUANTILES, Entries, Entry
from .features import ColumnFeature, log_left_out
from .frames import SelectedFrames

_NEVER_NORMALISED = (EPISODE, FRAME, INDEX, TASK_INDEX, SUBTASK_INDEX)
_NEEDED = {*MOMENTS, *QUANTILES}
_IMAGES = 256  # that are measured, of each camera
_HOW_TO_EXCLUDE = "For lerobot-train, --dataset.exclude_episodes leaves episodes out."


def kept_statistics(
    snapshot: Snapshot, metadata: Metadata, frames: int, features: Mapping[str, ColumnFeature]
) -> Entries:
    """By feature, those that the table keeps and that hold for all `frames` of this very version."""
    stored = metadata.statistics()
    # Another program notes no version with its statistics, and may have changed the frames without them.
    if snapshot.notes is None and [frames] not in [entry.get("count") for entry in stored.values()]:
        return {}
    # Those of pictures may go on counting the episodes that were deleted.
    has_deletions = snapshot.notes is not None and snapshot.notes.episodes < snapshot.notes.next_episode
    kept = {}
    for name, each in features.items():
        entry = stored.get(each.column, {})
        if each.feature.is_camera:
            fits = not has_deletions and each.white is None
        else:
            fits = np.ndim(entry.get("mean")) <= 1
        if fits:
            kept[name] = entry
    return kept


@dataclass(frozen=True)
class Measurer:
    trained: SelectedFrames
    held_out: SelectedFrames | None
    small: EncodedImage | None
    needs_rgb: bool  # False where LeRobot takes ImageNet's statistics for colour cameras

    def statistics(self, features: Mapping[str, ColumnFeature], kept: Entries) -> dict[str, Entry]:
        """By feature, with what `kept` lacks. One that no policy reads is missing if it has a null or a NaN."""
        entries: dict[str, Entry] = {}
        for name, each in features.items():
            entry = kept.get(name, {})
            is_normalised = self.is_normalised(name, each.feature)
            if is_normalised and not _is_finite(entry):
                entry = {}
            if is_normalised and not entry.keys() >= _NEEDED:
                measured = self.measure(each, depth_unit_of(each.feature))
                if measured is None:
                    continue
                entry = {key: values.tolist() for key, values in measured.to_lerobot().items()} | dict(entry)
            entries[name] = entry
        return entries

    def is_normalised(self, name: str, feature: Feature) -> bool:
        """By the dataset's statistics."""
        if feature.is_colour:
            return self.needs_rgb
        return name not in _NEVER_NORMALISED and feature.dtype not in TEXTS

    def measure(self, each: ColumnFeature, depth_unit: str) -> Statistics | None:
        """None for a feature that no policy reads, and that has a null or a NaN."""
        try:
            if each.feature.is_camera:
                return self._of_pictures(each, depth_unit)
            if self.held_out is not None:
                _of_numbers(self.held_out, each)  # which raises for a null or a NaN now, and not hours later
            return _of_numbers(self.trained, each)
        except DataError as error:
            if each.is_required:
                raise error.reworded(remedy=f"{error.remedy} {_HOW_TO_EXCLUDE}".lstrip()) from None
            log_left_out(each.column, error)
            return None

    def _of_pictures(self, each: ColumnFeature, depth_unit: str) -> Statistics:
        column = each.column
        decoder = decoder_of(each.feature, depth_unit, self.small, each.white)
        return self.trained.single(column, decoder).stats(column, max_frames=_IMAGES, layouts={column: "CHW"})[column]


def depth_unit_of(feature: Feature) -> str:
    """That of its recording, in which LeRobot expects a depth map's statistics, and from which it converts them."""
    settings = depth_settings(feature.entry) or {}
    return str(settings.get("depth_unit") or "mm")


def _is_finite(entry: Entry) -> bool:
    return all(np.isfinite(np.asarray(values, np.float64)).all() for values in entry.values())


def _of_numbers(selected: SelectedFrames, each: ColumnFeature) -> Statistics:
    """As in LeRobot, a feature of several axes has those of its last."""
    column = each.column
    dataset = selected.single(column)
    if len(each.feature.shape) == 1:
        return dataset.stats(column)[column]
    return dataset.stats({column: lambda batch: batch[column].flatten(end_dim=-2)})[column]
