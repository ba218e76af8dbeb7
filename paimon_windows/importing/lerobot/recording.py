"""A LeRobot dataset as a recording. Whatever its format, the tables are those of format 3.0."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ...errors import DataError, PaimonWindowsWarning
from ..companions import ENTRIES, entry_rows, read_entries
from ..recording import EPISODE, Before, Episodes, Recording
from .depth import require_same_scales, warn_of_unknown_scales
from .episodes import list_episodes, metadata_batches
from .features import list_features
from .folder import INFO, Folder
from .frames import FrameReader
from .labels import Labels, schema_of
from .statistics import pooled, read_statistics

_RENUMBERED = (EPISODE, "index", "task_index", "subtask_index")  # an append makes their statistics wrong
_EPISODE_COLUMNS = {EPISODE: pa.int64(), "tasks": pa.list_(pa.string()), "length": pa.int64()}
_EPISODE_COLUMNS |= dict.fromkeys(("dataset_from_index", "dataset_to_index"), pa.int64())


class LeRobotRecording(Recording):
    counter = "index"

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
        self._statistics = read_statistics(folder, self._features)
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
        for kind, labels in self._labels.items():
            labels.merge_into(before.companions.get(kind))
        yield from FrameReader(self._folder, self._features, list(self._labels.values())).episodes(self._episodes)
        # Only now, since an episode with a wrong length has the better message.
        first, last = self._episodes[0].number, self._episodes[-1].number
        self._require_total("total_frames", int(self._ends[-1]), f"episode {first} to episode {last}")
        if (first, last) != (0, self.episode_count - 1):
            warnings.warn(
                f"The {self.episode_count:,} episodes of {self.name} have numbers from {first} to {last}. In the table "
                f"they are numbered from {before.episodes} without gaps.",
                PaimonWindowsWarning,
                stacklevel=2,
            )

    def info(self, before: Before) -> dict[str, Any]:
        own, tasks = self._folder.info, {"total_tasks": len(self._labels["tasks"].merged)}
        if before.episodes:
            is_all_training = before.info.get("splits") == {"train": f"0:{before.episodes}"}
            is_all_training &= own.get("splits") in (None, {}, {"train": f"0:{self.episode_count}"})
            splits = {"splits": {"train": f"0:{before.episodes + self.episode_count}"}}
            return tasks | splits if is_all_training else tasks
        kept = {key: value for key, value in own.items() if key not in ("total_videos", "total_chunks")}
        return kept | tasks | {"codebase_version": "v3.0", "features": self._described}

    def companion_schemas(self) -> dict[str, pa.Schema]:
        schemas = {kind: schema_of(labels.key) for kind, labels in self._labels.items()}
        columns = _EPISODE_COLUMNS
        if self._folder.is_v3:
            stored = next(metadata_batches(self._folder, with_stats=True))[1].schema
            columns = {field.name: field.type for field in stored if _is_storable(field.type)} | columns
        return schemas | {"episodes": pa.schema(columns)} | ({"stats": ENTRIES} if self._statistics else {})

    def companion_rows(self, kind: str, before: Before) -> Iterable[pa.Table]:
        table = before.companions[kind]
        if kind == "episodes":
            return self._episode_rows(before)
        if kind == "stats":
            statistics = self._statistics
            if before.episodes:
                statistics = pooled([read_entries(table), statistics], [before.frames, int(self._ends[-1])])
            stale = _RENUMBERED if self._is_renumbered(before) else ()
            return [entry_rows({name: each for name, each in statistics.items() if name not in stale})]
        return [self._labels[kind].rows(table.schema)]

    def _is_renumbered(self, before: Before) -> bool:
        return bool(before.episodes) or self._episodes[-1].number != self.episode_count - 1

    def _episode_rows(self, before: Before) -> Iterator[pa.Table]:
        """The table's rows, and then the folder's with their new numbers. Columns that the folder lacks are null."""
        table = before.companions["episodes"]
        yield from (pa.table(batch) for batch in table.batches())
        numbers = np.array([episode.number for episode in self._episodes])
        stale = tuple(f"stats/{name}/" for name in _RENUMBERED) if self._is_renumbered(before) else ()
        listed = [("", pa.record_batch({EPISODE: numbers}))]
        for name, batch in metadata_batches(self._folder, with_stats=True) if self._folder.is_v3 else listed:
            with self._folder.reading(name):
                places = numbers.searchsorted(np.asarray(batch[EPISODE]))
                lengths = np.diff(self._ends, prepend=0)[places]
                columns = {name: batch[name] for name in batch.schema.names if not name.startswith(stale)}
                columns |= {EPISODE: places + before.episodes, "length": lengths}
                columns["tasks"] = [self._episodes[place].tasks for place in places]
                columns["dataset_to_index"] = self._ends[places] + before.frames
                columns["dataset_from_index"] = columns["dataset_to_index"] - lengths
                arrays = [_fitted(columns.get(field.name), field.type, len(batch)) for field in table.schema]
            yield pa.table(arrays, names=table.schema.names)


def _is_storable(kind: pa.DataType) -> bool:
    while pa.types.is_list(kind):
        kind = kind.value_type
    return bool(pa.types.is_signed_integer(kind) or kind in (pa.bool_(), pa.float32(), pa.float64(), pa.string()))


def _fitted(values: Any, kind: pa.DataType, count: int) -> pa.Array:
    """Versions of LeRobot give an episode's statistics other shapes and types. Those that do not fit are null."""
    try:
        return pa.nulls(count, kind) if values is None else pa.array(values).cast(kind)
    except pa.ArrowException:
        return pa.nulls(count, kind)
