"""Writes the files of an append's parts. A part is one split, and its numbers and text stay in memory until it ends."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial

import pyarrow as pa

from ... import runtime
from ...table.key_columns import EPISODE
from ...table.paimon import data_files
from ...table.paimon.data_files import MAX_THREADS
from ...table.paimon.types import DataFile
from ...table.paimon.video_writer import VideoWriter
from ..commits.open_table import OpenTable
from ..recording import Clip
from .derived_files import DerivedFiles

_BATCH_BYTES = 4 << 20
_COPY_BYTES = 512 << 20


class PartWriter:
    def __init__(self, target: OpenTable):
        self._target = target
        self._call = partial(target.call, "write to")
        self.parts: list[list[DataFile]] = []  # the files of each, with that of the ordinary columns first

        # Of the open part.
        self._writer: data_files.RowsWriter | None = None
        self._columns: set[str] = set()
        self._schema = pa.schema([])  # of those that `_writer` takes
        self._videos: dict[str, VideoWriter] = {}
        self._derived: dict[str, DerivedFiles] = {}
        self._pending: list[pa.Table] = []
        self._pending_bytes = 0
        self._episodes: list[int] = []

    def can_take(self, rows: pa.Table, clips: Mapping[str, Clip]) -> bool:
        """All rows of a part have the same columns."""
        return self._writer is None or self._columns == self._columns_of(rows, clips)

    def _columns_of(self, rows: pa.Table, clips: Mapping[str, Clip]) -> set[str]:
        return {*rows.column_names, *clips}.intersection(self._target.schema.names)

    def write(self, rows: pa.Table, clips: Mapping[str, Clip]) -> None:
        """`rows` has the columns that are no video, and `clips` the others. Both wait until there is enough to do."""
        if self._writer is None:
            self._call(partial(self._begin_part, self._columns_of(rows, clips)))
        episode = rows[EPISODE][0].as_py()
        for column, writer in self._videos.items():
            writer.add(*clips[column])
        for column, files in self._derived.items():
            self._call(partial(files.add, episode, rows[column]))
        rows = rows.select(self._schema.names)
        self._episodes.append(episode)
        self._pending.append(rows)
        self._pending_bytes += rows.nbytes
        if self._pending_bytes >= _BATCH_BYTES:
            self._call(self._hand_over)
        if sum(writer.pending_bytes for writer in self._videos.values()) >= _COPY_BYTES:
            self._copy_videos_beside(self._hand_over, is_last=False)

    def _begin_part(self, columns: set[str]) -> None:
        target = self._target
        fields = [field for field in target.schema if field.name in columns and field.name not in target.videos]
        derived = [field for field in fields if field.name in target.derivations and field.type == pa.large_binary()]
        self._columns = columns
        self._schema = pa.schema(field for field in fields if field not in derived)
        self._writer = data_files.new_writer(target.table, self._schema.names)
        self._videos = {column: VideoWriter(self._writer, column) for column in sorted(target.videos & columns)}
        self._derived = {field.name: DerivedFiles(target.table, field.name) for field in derived}

    def copy_videos(self) -> None:
        """Those that are waiting."""
        if self._videos:
            self._copy_videos_beside(lambda: None, is_last=False)

    def _hand_over(self) -> None:
        """Several episodes at once, as each call costs pypaimon more than copying a short video does."""
        if self._writer is None or not self._pending:
            return
        rows = pa.concat_tables(self._pending).combine_chunks()
        self._pending = []
        self._pending_bytes = 0
        self._writer.write_arrow(rows.cast(self._schema))

    def _copy_videos_beside(self, other_work: Callable[[], None], is_last: bool) -> None:
        """Each column has files of its own, so they can be written side by side."""
        work = [other_work, *(partial(writer.copy, is_last) for writer in self._videos.values())]
        runtime.each(self._call, work, MAX_THREADS, "Copying videos", 0, timed=False)

    def end_part(self) -> None:
        rows_writer = self._writer
        if rows_writer is None:
            return
        files: list[DataFile] = []
        self.parts.append(files)  # already, so that `abort` finds each file as soon as it is finished

        def write_rows() -> None:
            self._hand_over()
            files.extend(data_files.finished_files(self._target.table, rows_writer, self._schema.names))

        self._copy_videos_beside(write_rows, is_last=True)
        for writer in self._side_writers:
            files += self._call(writer.finish)
        data_files.note_bounds(self._target.table, files[0], pa.table({EPISODE: self._episodes}), EPISODE)
        self._writer = None
        self._videos = {}
        self._derived = {}
        self._episodes = []

    @property
    def _side_writers(self) -> list[VideoWriter | DerivedFiles]:
        return [*self._videos.values(), *self._derived.values()]

    def abort(self) -> None:
        """Deletes the files, as far as the storage allows."""
        table = self._target.table

        def delete() -> None:
            for writer in self._side_writers:
                writer.abort()
            if self._writer is not None:
                self._writer.abort()
            for files in self.parts:
                data_files.delete_files(table, [data_files.data_path(table, file) for file in files])

        self._target.tidy(delete)
