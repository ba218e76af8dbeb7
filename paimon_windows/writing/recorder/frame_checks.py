"""Checks each frame that an `EpisodeWriter` is given against the table's columns, and against its episode's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ... import arguments
from ...errors import ArgumentError, TableError
from ...table.key_columns import EPISODE, FRAME, INDEX, TASK_INDEX, TIMESTAMP
from ...table.lerobot import TASK
from ..commits import companions, fields
from ..commits.open_table import OpenTable
from ..commits.table_info import is_same_fps
from ..edits import label_rows
from .frame_values import ColumnKind

_TEXT = ColumnKind(pa.field(TASK, pa.string()), "string", (1,))


@dataclass(frozen=True)
class TakeLayout:
    """The columns of one episode, which its first frame has settled."""

    kinds: Mapping[str, ColumnKind]  # of those that each frame has a value for
    keys: tuple[ColumnKind, ...]  # of those that the append fills in
    fps: float | None
    numbers_tasks: bool  # whether the table has the texts of its tasks in a companion


class CheckedFrame(NamedTuple):
    values: dict[str, Any]  # copies, with a placeholder for `task_index`
    task: str | None  # None if the frame names none, or if the table has no companion for it
    layout: TakeLayout


class FrameChecker:
    """Knows the table's columns as they were when the writer opened, and those that its episodes have added."""

    def __init__(
        self, table: OpenTable | None, fps: float | None, videos: set[str], names: Mapping[str, Sequence[str]]
    ):
        self._fps = fps
        self._videos = videos
        self._names = names
        self._fields: dict[str, pa.Field] = {}
        self._numbers_tasks = True
        self._has_timestamps = fps is not None
        if table is not None:
            self._adopt(table)

        self._own_keys = [FRAME, EPISODE]
        self._filled_in = [EPISODE, FRAME]
        if self._has_timestamps:
            self._filled_in.append(TIMESTAMP)
        if self._numbers_tasks:
            self._own_keys.append(INDEX)
            self._filled_in += [INDEX, TASK_INDEX]

    def _adopt(self, table: OpenTable) -> None:
        if not table.is_plain or not {EPISODE, FRAME}.issubset(table.schema.names):
            raise TableError(
                f"{table} has primary keys, partitions or buckets, or lacks {EPISODE} or {FRAME}.",
                remedy="Record into a table of its own, and read both with a Mixture.",
            )
        self._fields = {field.name: field for field in table.schema}
        self._numbers_tasks = "tasks" in companions.named_by(table)

        stored_fps = companions.read_info(table).get("fps")
        if not is_same_fps(stored_fps, self._fps):
            raise ArgumentError(
                f"fps={self._fps:g}, but {table} was recorded at {stored_fps:g}.", remedy="Leave fps out."
            )
        self._fps = stored_fps or self._fps
        self._has_timestamps = self._fps is not None and TIMESTAMP in self._fields

        not_videos = self._videos.intersection(self._fields) - table.videos
        if not_videos:
            raise ArgumentError(
                f"{min(not_videos)!r} is in videos=, but is no video in {table}.",
                remedy="Leave it out, or use another name.",
            )
        self._videos = self._videos | table.videos

        for name in self._names.keys() & self._fields.keys():
            theirs = fields.component_names(self._fields[name])
            if theirs not in (None, self._names[name]):
                raise ArgumentError(
                    f'names["{name}"] is {self._names[name]}, but {table} has {theirs}.', remedy="Keep its order."
                )

    def first(self, frame: Mapping[str, Any]) -> CheckedFrame:
        """Of an episode."""
        values, task = self._completed(frame, 0)
        for name in self._videos:
            arguments.require_column("videos", name, [*values, *self._fields])
        for name in self._names:
            arguments.require_column("names", name, [*values, *self._fields])

        samples = dict(values)
        if self._has_timestamps:
            samples[TIMESTAMP] = np.float32(0)  # LeRobot's type for it
        kinds = {name: self._kind(name, sample) for name, sample in samples.items()}
        keys = tuple(self._kind(name, 0) for name in self._own_keys)
        return _checked(values, task, TakeLayout(kinds, keys, self._fps, self._numbers_tasks))

    def later(self, frame: Mapping[str, Any], position: int, layout: TakeLayout, names_tasks: bool) -> CheckedFrame:
        """The frame at that `position` of an episode. `names_tasks` says whether its first frame named a task."""
        values, task = self._completed(frame, position)
        if names_tasks != (task is not None):
            raise ArgumentError(f"Only some frames of this episode have {TASK!r}.", remedy="Give it with every frame.")
        unshared = values.keys() ^ layout.kinds.keys()
        if unshared:
            listed = arguments.listing(sorted(map(str, unshared)))
            raise ArgumentError(
                f"Only one of this frame and the episode's first has {listed}.",
                remedy="All frames of an episode need the same columns.",
            )
        return _checked(values, task, layout)

    def keep_columns(self, layout: TakeLayout) -> None:
        """Those of an episode that has ended. Later episodes must give them the same types."""
        for name, kind in layout.kinds.items():
            self._fields.setdefault(name, kind.field)

    def _completed(self, frame: Mapping[str, Any], position: int) -> tuple[dict[str, Any], str | None]:
        """The frame's values with those that the writer adds, and its task."""
        values = {}
        if isinstance(frame, Mapping):
            values = {name: value for name, value in frame.items() if value is not None}
        if not values:
            raise ArgumentError(
                f"A frame must be a dict with a value for each column, not {str(frame)[:60]}.",
                remedy='Give one such as {"action": action}.',
            )
        for name in self._filled_in:
            if name in values:
                raise ArgumentError(
                    f"The writer fills in {name!r} itself.", remedy="Leave it out, or give it another name."
                )

        if self._has_timestamps and self._fps:
            values[TIMESTAMP] = position / self._fps
        task = None
        if self._numbers_tasks:
            if TASK in values:
                task = _TEXT.checked(values.pop(TASK))
            values[TASK_INDEX] = 0
        return values, task

    def _kind(self, name: str, value: Any) -> ColumnKind:
        is_video = name in self._videos
        if name in self._fields:
            return ColumnKind.of(self._fields[name], value, is_video)
        label_rows.require_name(name)
        if is_video and "," in name:
            raise ArgumentError(f"The name of a video cannot have a comma, as {name!r} does.", remedy="Rename it.")
        return ColumnKind.new(name, value, is_video, self._names.get(name))


def _checked(values: Mapping[str, Any], task: str | None, layout: TakeLayout) -> CheckedFrame:
    copies = {name: kind.checked(values[name]) for name, kind in layout.kinds.items()}
    return CheckedFrame(copies, task, layout)
