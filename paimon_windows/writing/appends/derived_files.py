"""Writes a derived BLOB column of an append's part, in files like those of `derive` and `materialize`."""

from __future__ import annotations

import pyarrow as pa

from ...table.blobs.blob_writer import BlobFileWriter
from ...table.paimon import data_files, side_files
from ...table.paimon.types import DataFile, PaimonTable


class DerivedFiles:
    """Each episode's values have a file of their own, and blank files stand for the rows in between.

    Its calls are the storage's own, so make them within `Destination.call`.
    """

    def __init__(self, table: PaimonTable, column: str):
        self._table = table
        self._column = column
        self._finished: list[DataFile] = []
        self._open: BlobFileWriter | None = None
        self._episode: int | None = None  # whose values the open file has
        self._nulls = 0  # the rows since the last value

    def add(self, episode: int, values: pa.ChunkedArray) -> None:
        for value in values.to_pylist():
            if value is None:
                self._nulls += 1
                continue
            if self._open is None or self._nulls or episode != self._episode:
                self._end_file()
                self._write_blank()
                self._open = BlobFileWriter(self._table)
                self._episode = episode
            self._open.add(value)

    def _write_blank(self) -> None:
        if self._nulls:
            self._open = BlobFileWriter(self._table, "blank")
            for _ in range(self._nulls):
                self._open.add(None)
            self._end_file()
        self._nulls = 0

    def _end_file(self) -> None:
        if self._open is not None:
            name, size, row_count = self._open.finish()
            self._finished.append(side_files.blob_file(self._table, self._column, name, size, range(row_count)))
        self._open = None

    def finish(self) -> list[DataFile]:
        """In the order of their rows. There is none if no row has a value."""
        self._end_file()
        if self._finished:
            self._write_blank()
        return self._finished

    def abort(self) -> None:
        if self._open is not None:
            self._open.abort()
        data_files.delete_files(self._table, [data_files.data_path(self._table, file) for file in self._finished])
