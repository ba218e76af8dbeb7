"""Writes the `.blob` files of stored frames and of derived arrays. `blob_files.py` and `records.py` have the format."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from ... import runtime
from ..paimon import data_files, side_files
from ..paimon.side_files import Filling
from ..paimon.types import PaimonTable
from . import blob_files, records

# Arrow uploads in the background, and keeps in memory whatever the network has not taken yet.
MOST_UNSENT_BYTES = 32 << 20


class BlobFile(NamedTuple):
    """A finished file in a table's folder. It knows neither its column nor its rows, so it can go into any version."""

    name: str
    size: int
    row_count: int


class BlobFileWriter:
    """Streams one file. Its calls are the storage's own, so make them within `Destination.call`."""

    def __init__(self, table: PaimonTable, filling: Filling = "full"):
        self._table = table
        self._filling = filling
        self._name = side_files.new_blob_name(filling)
        self._path = data_files.path_of_name(table, self._name)
        self._stream = table.file_io.new_output_stream(self._path)
        self._lengths: list[int] = []
        self._size = 0
        self._sent_size = 0

    def add(self, value: bytes | memoryview | None) -> None:
        """The next row."""
        if value is None:
            assert self._filling != "full"
            self._lengths.append(blob_files.NULL_LENGTH)
            return
        assert self._filling != "blank"
        record = records.record_of(value)
        self._stream.write(record)
        self._lengths.append(len(record))
        self._size += len(record)
        if self._size - self._sent_size > MOST_UNSENT_BYTES:
            self._stream.flush()
            self._sent_size = self._size

    def finish(self) -> BlobFile:
        end = blob_files.end_of_file(self._lengths)
        self._stream.write(end)
        self._stream.close()
        return BlobFile(self._name, self._size + len(end), len(self._lengths))

    def abort(self) -> None:
        with suppress(OSError):
            self._stream.close()
        self._table.file_io.delete_quietly(self._path)


def write_blob_file(
    table: PaimonTable, values: Iterable[bytes | memoryview | None], filling: Filling = "full"
) -> BlobFile:
    writer = BlobFileWriter(table, filling)
    try:
        for value in values:
            runtime.check()
            writer.add(value)
        return writer.finish()
    except BaseException:
        writer.abort()
        raise
