"""The values of a part of an episode, on their way into files."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TypeAlias

import pyarrow as pa

from .. import runtime
from ..table.blobs.blob_writer import BlobFile, BlobFileWriter
from ..table.paimon import data_files
from ..writing.commits.open_table import OpenTable
from ..writing.derived.computed import Computed
from .parts import EpisodePart

Blobs = Sequence[bytes | memoryview]
FrameValues: TypeAlias = pa.Array | Blobs  # of one column, with an entry for each frame

# Up to so much of a file stays in memory. So most files are written at once, by whoever calls `finish`.
HELD_BYTES = 16 << 20


class _BlobDraft:
    def __init__(self, table: OpenTable):
        self._table = table
        self._writer: BlobFileWriter | None = None
        self._held: list[bytes | memoryview] = []
        self._held_bytes = 0

    def add(self, values: Blobs) -> None:
        self._held += values
        self._held_bytes += sum(map(len, values))
        if self._held_bytes > HELD_BYTES:
            self._table.call("write to", self._write_held)

    def _write_held(self) -> BlobFileWriter:
        if self._writer is None:
            self._writer = BlobFileWriter(self._table.table)
        for value in self._held:
            runtime.check()
            self._writer.add(value)
        self._held = []
        self._held_bytes = 0
        return self._writer

    def finish(self) -> BlobFile:
        return self._table.call("write to", lambda: self._write_held().finish())

    def abandon(self) -> None:
        if self._writer is not None:
            self._table.tidy(self._writer.abort)


class PartDraft:
    """Is given a part's frames in order, and makes a `Computed` of those in each file group."""

    def __init__(self, table: OpenTable, part: EpisodePart):
        self._part = part
        self._table = table
        self._finished: list[Computed] = []
        self._row_ids = deque(part.row_ids)  # of the groups that are not finished
        self._first_frame = part.frames.start  # in the first of those
        self._rows_given = 0
        self._arrays: dict[str, list[pa.Array]] = {}
        self._blobs: dict[str, _BlobDraft] = {}

    def goes_on_with(self, part: EpisodePart, frames: range) -> bool:
        return part is self._part and frames.start == self._first_frame + self._rows_given

    def add(self, values: Mapping[str, FrameValues]) -> None:
        count = len(next(iter(values.values())))
        done = 0
        while done < count:
            if self._rows_given == len(self._row_ids[0]):
                self._finish_group()
            taken = min(count - done, len(self._row_ids[0]) - self._rows_given)
            for name, given in values.items():
                self._add_to(name, given[done : done + taken])
            self._rows_given += taken
            done += taken

    def _add_to(self, name: str, values: FrameValues) -> None:
        if isinstance(values, pa.Array):
            self._arrays.setdefault(name, []).append(values)
        else:
            self._blobs.setdefault(name, _BlobDraft(self._table)).add(values)

    def _finish_group(self) -> None:
        values = {name: pa.concat_arrays(arrays) for name, arrays in self._arrays.items()}
        values |= {name: draft.finish() for name, draft in self._blobs.items()}
        row_ids = self._row_ids.popleft()
        self._finished.append(Computed(self._part.episode, self._first_frame, row_ids, values))
        self._first_frame += len(row_ids)
        self._rows_given = 0
        self._arrays = {}
        self._blobs = {}

    def finish(self) -> list[Computed]:
        """Once it has all frames."""
        try:
            self._finish_group()
        except BaseException:
            self.abandon()
            raise
        return self._finished

    def abandon(self) -> None:
        """Deletes what it has written."""
        for draft in self._blobs.values():
            draft.abandon()
        names = [name for each in self._finished for name in each.file_names]
        self._table.delete_quietly(list(map(partial(data_files.path_of_name, self._table.table), names)))
