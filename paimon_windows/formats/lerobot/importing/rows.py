"""Reads episodes' rows from the data files. Episodes that follow each other in a file are read in one pass."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import suppress

import numpy as np
import pyarrow as pa

from ....errors import DataError
from .episodes import ListedEpisode
from .features import ImportedFeature
from .folder import Folder
from .places import REMEDY, RowFinder, RowPlace

Convert = Callable[[pa.RecordBatch], pa.RecordBatch]


class DataFileRows:
    def __init__(self, folder: Folder, features: Mapping[str, ImportedFeature], batch_rows: int):
        self.finder = RowFinder(folder, features)
        self._folder = folder
        self._columns = list(features)
        self._batch_rows = batch_rows
        self._open_file: _OpenDataFile | None = None

    def of(self, episode: ListedEpisode, convert: Convert) -> Iterator[pa.RecordBatch]:
        name, place = self.finder.locate(episode)
        if place.rows > episode.length:
            raise self._wrong_count(episode, name, place)
        if place.rows != place.stop - place.start:
            raise DataError(
                f"{episode} has rows of others among its own in {self._folder.path / name}.", remedy="Sort them."
            )
        file = self._file_at(name, place.start)
        try:
            with self._folder.reading(name, str(episode)):
                yield from file.rows(place.start, place.stop, convert)
        except DataError:
            self.close()
            raise
        if place.rows < episode.length:  # only at the end, since the rows may tell where some are missing
            raise self._wrong_count(episode, name, place)

    def close(self) -> None:
        if self._open_file is not None:
            self._open_file.close()
            self._open_file = None

    def _wrong_count(self, episode: ListedEpisode, name: str, place: RowPlace) -> DataError:
        return DataError(
            f"{episode} has {place.rows:,} rows in {self._folder.path / name}, but a length of {episode.length:,} in "
            "the metadata.",
            remedy=REMEDY,
        )

    def _file_at(self, name: str, row: int) -> _OpenDataFile:
        """The open file if that can still give the row, and else a new one."""
        file = self._open_file
        if file is None or file.name != name or row < file.batch_start:
            self.close()
            file = _OpenDataFile(name, self._batches(name, row))
            self._open_file = file
        return file

    def _batches(self, name: str, first_row: int) -> Generator[tuple[int, pa.RecordBatch], None, None]:
        """Each batch with the number of its first row, from the group of rows that has `first_row` on."""
        with self._folder.parquet(name) as file:
            group_rows = [file.metadata.row_group(number).num_rows for number in range(file.num_row_groups)]
            group_starts = np.cumsum([0, *group_rows])
            first_group = int(group_starts.searchsorted(first_row, "right")) - 1
            groups = list(range(first_group, file.num_row_groups))
            columns = [column for column in self._columns if column in file.schema_arrow.names]
            start = int(group_starts[first_group])
            for batch in file.iter_batches(self._batch_rows, groups, columns, use_threads=False):
                yield start, batch
                start += len(batch)
        raise ValueError("it has changed during the import")


class _OpenDataFile:
    """It goes only forward, and keeps the batch that was read last."""

    def __init__(self, name: str, batches: Generator[tuple[int, pa.RecordBatch], None, None]):
        self.name = name
        self.batch_start = 0
        self._batches = batches
        self._batch: pa.RecordBatch | None = None
        self._is_converted = False

    def rows(self, start: int, stop: int, convert: Convert) -> Iterator[pa.RecordBatch]:
        while start < stop:
            batch = self._batch_with(start, convert)
            rows = batch[start - self.batch_start : stop - self.batch_start]
            if not self._is_converted:
                rows = convert(rows)
            yield rows
            start += len(rows)

    def _batch_with(self, row: int, convert: Convert) -> pa.RecordBatch:
        """A batch of several episodes is converted at once, unless that fails: the fault may be another episode's."""
        if self._batch is not None and row < self.batch_start + len(self._batch):
            return self._batch
        while self._batch is None or row >= self.batch_start + len(self._batch):
            self.batch_start, self._batch = next(self._batches)
        self._is_converted = False
        with suppress(DataError):
            self._batch = convert(self._batch)
            self._is_converted = True
        return self._batch

    def close(self) -> None:
        self._batches.close()
