"""A LeRobot dataset as a recording. Whatever its format, the tables are those of format 3.0."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ...errors import DataError, PaimonWindowsWarning
from ...writing.contents import EPISODE
from ...writing.recording import Before, Episodes, Recording
from .depth import require_same_scales, warn_of_unknown_scales
from .episodes import list_episodes, metadata_batches
from .features import list_features
from .folder import INFO, Folder
from .frames import FrameReader
from .labels import Labels
from .statistics import read_statistics


class LeRobotRecording(Recording):
    def __init__(self, given: Any, skip: Sequence[str]):
        self._folder = folder = Folder(given)
        self._features = list_features(folder, skip)
        self.name, self.fps = str(folder.path), folder.fps
        self.schema = pa.schema(feature.field for feature in self._features.values())
        self.videos = tuple(name for name, feature in self._features.items() if feature.dtype == "video")
        self._episodes = list_episodes(folder, self.videos)
        self.episode_count = len(self._episodes)
        self._ends = np.cumsum([episode.length for episode in self._episodes])
        self._labels = {"tasks": Labels(folder, "tasks")}
        if "subtask_index" in self._features and folder.is_v3:
            self._labels["subtasks"] = Labels(folder, "subtasks")
        self.texts = {kind: labels.texts for kind, labels in self._labels.items()}
        self.statistics = read_statistics(folder, self._features)
        self.is_renumbered = self._episodes[-1].number != self.episode_count - 1
        self.is_all_training = folder.info.get("splits") in (None, {}, {"train": f"0:{self.episode_count}"})
        if folder.is_v3:
            stored = next(metadata_batches(folder, with_stats=True))[1].schema
            self.detail_schema = pa.schema(field for field in stored if _is_storable(field.type))
        self._require_total("total_tasks", len(self._labels["tasks"].texts), self._labels["tasks"].file)
        self._described = {name: folder.info["features"][name] for name in self._features}

    def _require_total(self, key: str, count: int, counted_in: str) -> None:
        if (stated := self._folder.info.get(key, count)) != count:
            raise DataError(
                f"{self._folder.path / INFO} has {key} = {stated!r}, but there are {count:,} in {counted_in}. "
                "Correct the total, or download the dataset again."
            )

    def episodes(self, before: Before) -> Episodes:
        with self._folder.reading(INFO):
            warn_of_unknown_scales(self._described, self.name)
        require_same_scales(self._described, before.info.get("features", {}), self.name)
        yield from FrameReader(self._folder, self._features, list(self._labels.values())).episodes(self._episodes)
        # Only now, since an episode with a wrong length has the better message.
        first, last = self._episodes[0].number, self._episodes[-1].number
        self._require_total("total_frames", int(self._ends[-1]), f"episode {first} to episode {last}")
        if (first, last) != (0, self.episode_count - 1):
            warnings.warn(
                f"The {self.episode_count:,} episodes of {self.name} have numbers from {first} to {last}. In the table "
                f"they are numbered without gaps.",
                PaimonWindowsWarning,
                stacklevel=2,
            )

    def info(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        require_same_scales(self._described, stored.get("features", {}), self.name)
        if "features" in stored:
            return {}
        kept = {key: value for key, value in self._folder.info.items() if key not in ("total_videos", "total_chunks")}
        return kept | {"codebase_version": "v3.0", "features": self._described}

    def details(self) -> Iterator[pa.Table]:
        numbers = np.array([episode.number for episode in self._episodes])
        for name, batch in metadata_batches(self._folder, with_stats=True) if self._folder.is_v3 else ():
            with self._folder.reading(name):
                places = numbers.searchsorted(np.asarray(batch[EPISODE]))
            yield pa.table(dict(zip(batch.schema.names, batch.columns, strict=True)) | {EPISODE: places})


def _is_storable(kind: pa.DataType) -> bool:
    while pa.types.is_list(kind):
        kind = kind.value_type
    return bool(pa.types.is_signed_integer(kind) or kind in (pa.bool_(), pa.float32(), pa.float64(), pa.string()))
