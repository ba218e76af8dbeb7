"""Keeps an episode's chunks until it is known to be whole: the first few in memory, and the others in a file."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack
from typing import IO

import pyarrow as pa

from ..errors import StorageError
from ..writing.recording import Chunk

_HELD_BYTES = 32 << 20


class Spool(AbstractContextManager["Spool"]):
    def __init__(self) -> None:
        self._chunks: list[Chunk] = []  # one without values has them in the file
        self._bytes = 0
        self._stack = ExitStack()
        self._file: IO[bytes] | None = None
        self._writer: pa.ipc.RecordBatchStreamWriter | None = None

    def add(self, chunk: Chunk) -> None:
        batch = pa.record_batch(chunk.values)
        self._bytes += batch.nbytes
        if self._bytes <= _HELD_BYTES:
            self._chunks.append(chunk)
            return
        try:
            if self._file is None or self._writer is None:
                self._file = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
                self._writer = pa.ipc.new_stream(self._file, batch.schema)
            self._writer.write_batch(batch)
            self._file.flush()
        except OSError as error:
            raise StorageError(
                f"An episode could not be put aside in {tempfile.gettempdir()}: {error}.",
                remedy="Make room there, or point TMPDIR to another disk.",
            ) from None
        self._chunks.append(Chunk({}, chunk.clips))

    def chunks(self) -> Iterator[Chunk]:
        if self._file is None:
            yield from self._chunks
            return
        self._file.seek(0)
        spilled = pa.ipc.open_stream(self._file)
        for values, clips in self._chunks:
            if not values:
                batch = spilled.read_next_batch()
                values = dict(zip(batch.schema.names, batch.columns, strict=True))
            yield Chunk(values, clips)

    def __exit__(self, *error: object) -> None:
        self._stack.close()
