"""Frames that are written to a table's files, but that no reader sees until they are committed, all at once."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ... import runtime
from ...table.paimon import data_files
from ...table.paimon.video_writer import VideoSource, VideoWriter
from ...table.scan.contents import EPISODE
from ...table.snapshot import MAX_THREADS
from ..commits.open_table import OpenTable

_BATCH_BYTES = 4 << 20
_COPY_BYTES = 512 << 20


class Clip(NamedTuple):
    """The values of a video column in some rows: a video, and the number of each row's frame in it."""

    video: VideoSource
    frames: np.ndarray


class Staging:
    """Rows are written in parts. A part is one split, and its numbers and text stay in memory until it ends."""

    def __init__(self, target: OpenTable, columns: Sequence[str]):
        self._target = target
        self._call = partial(target.call, "write to")
        self._schema = pa.schema(f for f in target.schema if f.name in columns and f.name not in target.videos)
        self._video_columns = sorted(target.videos.intersection(columns))
        self._parts: list[list[Any]] = []  # the files of each, with that of the ordinary columns first
        self._writer: Any = None
        self._videos: dict[str, VideoWriter] = {}
        self._pending: list[pa.Table] = []
        self._pending_bytes = 0
        self._episodes: list[int] = []  # of the open part

    def write(self, rows: pa.Table, clips: Mapping[str, Clip]) -> None:
        """`rows` has the columns that are no video, and `clips` the others. Both wait until there is enough to do."""
        if self._writer is None:
            self._call(self._begin_part)
        for column, writer in self._videos.items():
            writer.add(*clips[column])
        self._episodes.append(rows[EPISODE][0].as_py())
        self._pending.append(rows)
        self._pending_bytes += rows.nbytes
        if self._pending_bytes >= _BATCH_BYTES:
            self._call(self._hand_over)
        if sum(writer.pending_bytes for writer in self._videos.values()) >= _COPY_BYTES:
            self._copy_videos_beside(self._hand_over)

    def _begin_part(self) -> None:
        self._writer = data_files.new_writer(self._target.table, self._schema.names)
        self._videos = {column: VideoWriter(self._writer, column) for column in self._video_columns}

    def _hand_over(self) -> None:
        """Several episodes at once, as each call costs pypaimon more than copying a short video does."""
        if self._pending:
            rows = pa.concat_tables(self._pending).select(self._schema.names).combine_chunks()
            self._pending, self._pending_bytes = [], 0
            self._writer.write_arrow(rows.cast(self._schema))

    def _copy_videos_beside(self, other_work: Callable[[], None]) -> None:
        """Each column has files of its own, so they can be written side by side."""
        work = [other_work, *(writer.copy for writer in self._videos.values())]
        runtime.each(self._call, work, MAX_THREADS, "Copying videos", 0, timed=False)

    def end_part(self) -> None:
        if self._writer is None:
            return
        self._parts.append(files := [])

        def write_rows() -> None:
            self._hand_over()
            files.extend(data_files.finished_files(self._target.table, self._writer, self._schema.names))

        self._copy_videos_beside(write_rows)
        for writer in self._videos.values():
            files += self._call(writer.finish)
        data_files.note_bounds(self._target.table, files[0], pa.table({EPISODE: self._episodes}), EPISODE)
        self._writer, self._videos, self._episodes = None, {}, []

    def rewrite(self, part: int, change: Callable[[pa.Table], pa.Table]) -> None:
        """Writes a part's ordinary columns again. Its videos, images and vectors stay as they are."""
        table, old = self._target.table, self._parts[part][0]

        def write() -> Any:
            columns = old.write_cols or self._schema.names
            rows = change(data_files.read_files(table, [replace(old, first_row_id=0)], columns))
            (new,) = data_files.write_files(table, rows)
            data_files.note_bounds(table, new, rows, EPISODE)
            return new

        self._parts[part][0] = self._call(write)
        self._target.delete_quietly([old.file_path])

    @property
    def part_count(self) -> int:
        return len(self._parts)

    def files_for(self, table: OpenTable) -> list[Any]:
        """Their descriptions, with the row ids that come next in that version of the table."""
        if not table.table.options.row_tracking_enabled():
            return [file for files in self._parts for file in files]
        schema = {"schema_id": table.table.table_schema.id} if table.is_evolving else {}
        placed, start = [], table.next_row_id
        for files in self._parts:
            ends: dict[tuple[str, ...], int] = {}  # the files of one column follow each other
            for file in files:
                first = ends.get(columns := tuple(file.write_cols or ()), start)
                placed.append(replace(file, first_row_id=first, **schema))
                ends[columns] = first + file.row_count
            start += files[0].row_count
        return placed

    def discard(self) -> None:
        """Deletes the files. Only for rows that are known not to be committed."""

        def abort() -> None:
            for writer in filter(None, (*self._videos.values(), self._writer)):
                writer.abort()
            data_files.delete_files(self._target.table, [file.file_path for files in self._parts for file in files])

        self._target.tidy(abort)
