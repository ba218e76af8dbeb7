"""Rows that are written to a table's files, but that no reader sees until they are committed, all at once."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from .. import tasks
from ..errors import StorageError
from ..table.snapshot import MAX_THREADS
from .internals import VideoSource, VideoWriter, commit_after, index_counter, new_writer
from .open_table import OpenTable

_BATCH_BYTES = 4 << 20
_COPY_BYTES = 512 << 20


class Clip(NamedTuple):
    """The values of a video column in some rows: a video, and the number of each row's frame in it."""

    video: VideoSource
    frames: np.ndarray


class Staging:
    """Rows are written in parts. A part is one split, and its numbers and text stay in memory until it ends.

    With `replaces`, the commit takes the place of all earlier rows.
    """

    def __init__(self, target: OpenTable, replaces: bool = False):
        self._target = target
        self._access = target.destination.access
        self._schema = pa.schema([field for field in target.schema if field.name not in target.videos])
        self._builder = target.table.copy({"write.native.enabled": "false"}).new_batch_write_builder()
        if replaces:
            self._builder.overwrite()
        self._messages: list[Any] = []
        self._writer: Any = None
        self._videos: dict[str, VideoWriter] = {}
        self._pending: list[pa.Table] = []
        self._pending_bytes = 0
        self._may_be_committed = False

    def write(self, rows: pa.Table, clips: Mapping[str, Clip] | None = None) -> None:
        """`rows` has the columns that are no video, and `clips` the others. Both wait until there is enough to do."""
        with self._access("write to"):
            if self._writer is None:
                self._writer = new_writer(self._builder, self._schema.names)
                self._videos = {column: VideoWriter(self._writer, column) for column in sorted(self._target.videos)}
            for column, writer in self._videos.items():
                writer.add(*(clips or {})[column])
            self._pending.append(rows)
            self._pending_bytes += rows.nbytes
            if self._pending_bytes >= _BATCH_BYTES:
                self._hand_over()
            if sum(writer.pending_bytes for writer in self._videos.values()) >= _COPY_BYTES:
                self._copy_videos_beside(self._hand_over)

    def _hand_over(self) -> None:
        """Several episodes at once, as each call costs pypaimon more than copying a short video does."""
        if self._pending:
            rows = pa.concat_tables(self._pending).select(self._schema.names).combine_chunks()
            self._pending, self._pending_bytes = [], 0
            self._writer.write_arrow(rows.cast(self._schema))

    def _copy_videos_beside(self, other_work: Callable[[], None]) -> None:
        """Each column has files of its own, so they can be written side by side."""
        work = [other_work, *(writer.copy for writer in self._videos.values())]
        tasks.each(lambda call: call(), work, MAX_THREADS, "Copying videos", 0, timed=False)

    def end_part(self) -> None:
        def write_data_file() -> None:
            self._hand_over()
            self._messages += self._writer.prepare_commit()

        if self._writer is not None:
            with self._access("write to"):
                self._copy_videos_beside(write_data_file)
                for writer in self._videos.values():
                    self._messages[-1].new_files += writer.finish()  # they get the row ids of the data file before them
                self._writer.close()
            self._writer, self._videos = None, {}

    def index_counter(self, column: str, values: range) -> None:
        """Adds a B-tree index of a column that holds `values` in the rows that were written."""
        with self._access("index"):
            index_counter(self._target.table, self._target.snapshot, column, values, self._messages)

    def commit(self, properties: dict[str, str] | None = None) -> None:
        """Fails if anything else was committed since the table was opened."""
        self.end_part()
        self._may_be_committed = True
        try:
            with self._access("commit to"):
                commit_after(self._builder, self._target.snapshot, self._messages, properties)
        except StorageError as failure:
            try:
                winner = self._target.next_committer()
            except StorageError:
                raise StorageError(
                    f"{failure} But first see with `paimon-windows inspect` whether the new episodes are there: the "
                    "commit may have landed."
                ) from None
            if winner is None:
                raise
            if winner != self._builder.commit_user:  # else only the answer was lost
                self._may_be_committed = False
                raise self._target.overtaken() from None

    def discard(self) -> None:
        """Deletes the files as far as the storage allows. After a failed commit they stay, as it may have landed."""
        if self._may_be_committed:
            return
        with suppress(Exception):  # the failure that led here is the one to report
            for writer in filter(None, (*self._videos.values(), self._writer)):
                writer.abort()
            self._builder.new_commit().abort(self._messages)
