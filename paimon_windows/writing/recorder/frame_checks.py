"""Checks each frame that an `EpisodeWriter` is given against the table's columns, and against its episode's."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from ... import arguments
from ...errors import ArgumentError
from ...table.key_columns import EPISODE, FRAME, INDEX, TASK_INDEX, TIMESTAMP
from ...table.lerobot import TASK
from ..commits import fields
from ..commits.table_info import is_same_fps
from ..edits import label_rows
from ..outbox.known_tables import KnownTable
from .frame_values import ColumnKind
from .picture_buffers import PictureBuffers

_TEXT = ColumnKind.new(TASK, "", is_video=False, names=None)
_SECONDS = ColumnKind.new(TIMESTAMP, 0.0, is_video=False, names=None)  # which holds a clock's, whatever the table does

Kinds = Mapping[str, ColumnKind]  # the columns of one episode, which its first frame has settled


class CheckedFrame(NamedTuple):
    values: dict[str, Any]  # copies
    kinds: Kinds


class FrameChecker:
    """Knows the table's columns as they were when the writer opened, and those that its episodes have added."""

    def __init__(
        self,
        table: KnownTable | None,
        table_name: str,
        fps: float | None,
        videos: set[str],
        names: Mapping[str, Sequence[str]],
    ):
        self.fps = fps
        self._videos = videos
        self._names = names
        self._fields: dict[str, pa.Field] = {}
        self._buffers: dict[str, PictureBuffers] = defaultdict(PictureBuffers)
        self._numbers_tasks = True
        self._takes_seconds = fps is not None  # whether `timestamp` is the frame's time, and not just any column
        if table is not None:
            self._adopt(table, table_name)

        self._filled_in = [EPISODE, FRAME]
        if self._numbers_tasks:
            self._filled_in += [INDEX, TASK_INDEX]

    def _adopt(self, table: KnownTable, table_name: str) -> None:
        self._fields = {field.name: field for field in table.schema}
        self._numbers_tasks = table.numbers_tasks
        if not is_same_fps(table.fps, self.fps):
            raise ArgumentError(
                f"fps={self.fps:g}, but {table_name} was recorded at {table.fps:g}.", remedy="Leave fps out."
            )
        self.fps = table.fps or self.fps
        self._takes_seconds = TIMESTAMP in self._fields and pa.types.is_floating(self._fields[TIMESTAMP].type)

        not_videos = self._videos.intersection(self._fields).difference(table.videos)
        if not_videos:
            raise ArgumentError(
                f"{min(not_videos)!r} is in videos=, but is no video in {table_name}.",
                remedy="Leave it out, or use another name.",
            )
        self._videos = self._videos.union(table.videos)

        for name in self._names.keys() & self._fields.keys():
            theirs = fields.component_names(self._fields[name])
            if theirs not in (None, self._names[name]):
                raise ArgumentError(
                    f'names["{name}"] is {self._names[name]}, but {table_name} has {theirs}.', remedy="Keep its order."
                )

    def first(self, frame: Mapping[str, Any]) -> CheckedFrame:
        """Of an episode."""
        values = self._given(frame)
        for name in self._videos:
            arguments.require_column("videos", name, [*values, *self._fields])
        for name in self._names:
            arguments.require_column("names", name, [*values, *self._fields])
        return self._checked(values, {name: self._kind(name, value) for name, value in values.items()})

    def later(self, frame: Mapping[str, Any], kinds: Kinds) -> CheckedFrame:
        values = self._given(frame)
        unshared = values.keys() ^ kinds.keys()
        if TASK in unshared:
            raise ArgumentError(f"Only some frames of this episode have {TASK!r}.", remedy="Give it with every frame.")
        if unshared:
            listed = arguments.listing(sorted(map(str, unshared)))
            raise ArgumentError(
                f"Only one of this frame and the episode's first has {listed}.",
                remedy="All frames of an episode need the same columns.",
            )
        return self._checked(values, kinds)

    def keep_columns(self, kinds: Kinds) -> None:
        """Those of an episode that has ended. Later episodes must give them the same types."""
        for name, kind in kinds.items():
            self._fields.setdefault(name, kind.field)

    def _given(self, frame: Mapping[str, Any]) -> dict[str, Any]:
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
        return values

    def _kind(self, name: str, value: Any) -> ColumnKind:
        if name == TASK and self._numbers_tasks:
            return _TEXT
        if name == TIMESTAMP and self._takes_seconds:
            return _SECONDS
        is_video = name in self._videos
        if name in self._fields:
            return ColumnKind.of(self._fields[name], value, is_video)
        label_rows.require_name(name)
        if is_video and "," in name:
            raise ArgumentError(f"The name of a video cannot have a comma, as {name!r} does.", remedy="Rename it.")
        return ColumnKind.new(name, value, is_video, self._names.get(name))

    def _checked(self, values: Mapping[str, Any], kinds: Kinds) -> CheckedFrame:
        copies = {name: kind.checked(values[name], self._buffers[name].copy_of) for name, kind in kinds.items()}
        if self._takes_seconds and TIMESTAMP in copies and not math.isfinite(copies[TIMESTAMP].item()):
            raise ArgumentError(
                f"{TIMESTAMP!r} is {copies[TIMESTAMP].item()}.", remedy="Give the frame's time in seconds."
            )
        return CheckedFrame(copies, kinds)
