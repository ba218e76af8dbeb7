"""Finds an episode's rows in the data files, by what those hold. The metadata's file numbers are often stale."""

from __future__ import annotations

from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from .... import arguments
from ....errors import DataError
from ....table.scan.contents import EPISODE
from ...intake import warn
from .episodes import ListedEpisode
from .features import COUNTERS, ImportedFeature
from .folder import Folder

REMEDY = "Correct the metadata, or copy or download the dataset again."
_KEY_ROWS = 1 << 16


class _Place(NamedTuple):
    start: int
    stop: int
    count_: int  # fewer than those between, if other episodes' rows are among them


class DataFileRows:
    """Episodes that follow each other in a file are read in one pass."""

    def __init__(self, folder: Folder, features: Sequence[ImportedFeature], batch_rows: int):
        self._folder, self._batch_rows = folder, batch_rows
        self._features = {feature.name: feature for feature in features}
        self._places: dict[str, dict[int, _Place]] = {}  # by file and episode
        self._used: dict[str, None] = {}
        self._has_warned = False
        # The open file, the batch that was read last, and the number of its first row.
        self._name, self._start = "", 0
        self._batch: pa.RecordBatch | None = None
        self._is_converted = False
        self._batches: Generator[tuple[int, pa.RecordBatch], None, None] | None = None

    def of(
        self, episode: ListedEpisode, convert: Callable[[pa.RecordBatch], pa.RecordBatch]
    ) -> Iterator[pa.RecordBatch]:
        """A batch of several episodes is converted at once, unless that fails: the fault may be another's."""
        name = self.file_of(episode)
        (start, stop, count), self._used[name] = self._places[name][episode.number], None
        wrong_count = DataError(
            f"{episode} has {count:,} rows in {self._folder.path / name}, but a length of {episode.length:,} in the "
            "metadata.",
            remedy=REMEDY,
        )
        if count > episode.length:
            raise wrong_count
        if count != stop - start:
            raise DataError(
                f"{episode} has rows of others among its own in {self._folder.path / name}.", remedy="Sort them."
            )
        if name != self._name or start < self._start:
            self.close()
            self._name, self._start, self._batches = name, 0, self._read(name, start)
        assert self._batches is not None
        try:
            with self._folder.reading(name, str(episode)):
                while start < stop:
                    while self._batch is None or start >= self._start + len(self._batch):
                        self._start, self._batch = next(self._batches)
                        self._is_converted = False
                        with suppress(DataError):
                            if start < self._start + len(self._batch):
                                self._batch, self._is_converted = convert(self._batch), True
                    rows = self._batch[start - self._start : stop - self._start]
                    yield rows if self._is_converted else convert(rows)
                    start += len(rows)
        except DataError:
            self.close()
            raise
        if count < episode.length:  # only now, since the rows may tell where some are missing
            raise wrong_count

    def unlisted(self, listed: Collection[int]) -> Iterator[tuple[int, str]]:
        """The other episodes in the files that were read."""
        return ((number, name) for name in self._used for number in self._places[name] if number not in listed)

    def close(self) -> None:
        if self._batches is not None:
            self._batches.close()
        self._name, self._batch = "", None

    def file_of(self, episode: ListedEpisode) -> str:
        stated = episode.data_file
        try:
            if episode.number in self._places_in(stated, str(episode)):
                return stated
            fault = DataError(
                f"{episode} has no rows in {self._folder.path / stated}, but a length of {episode.length} in the "
                "metadata.",
                remedy=REMEDY,
            )
        except DataError as error:
            if not stated.startswith("data/"):  # the only place that is searched
                raise
            fault = error
        if len(others := self._holders.get(episode.number, [])) > 1:
            raise DataError(f"{episode} has rows in {arguments.listing(others)}, and not in {stated!r}.", remedy=REMEDY)
        if not others:
            raise fault
        return others[0]

    @cached_property
    def _holders(self) -> dict[int, list[str]]:
        """The readable files that have each episode."""
        holders: dict[int, list[str]] = {}
        for name in self._folder.parquet_names("data") if self._folder.is_v3 else ():
            with suppress(DataError):
                for number in self._places_in(name, "The dataset"):
                    holders.setdefault(number, []).append(name)
        return holders

    def _places_in(self, name: str, user: str) -> dict[int, _Place]:
        if name not in self._places:
            places: dict[int, _Place] = {}
            with self._folder.parquet(name, user) as file, self._folder.reading(name, user):
                self._check_columns(file.schema_arrow.names, name)
                at = 0
                for batch in file.iter_batches(_KEY_ROWS, columns=[EPISODE], use_threads=False):
                    numbers = np.asarray(self._features[EPISODE].convert(batch[EPISODE], self._folder, user))
                    starts = [0, *(np.flatnonzero(np.diff(numbers)) + 1).tolist()]
                    for start, stop in zip(starts, [*starts[1:], len(batch)], strict=True):
                        first, _, count = places.get(int(numbers[start]), (at + start, 0, 0))
                        places[int(numbers[start])] = _Place(first, at + stop, count + stop - start)
                    at += len(batch)
            self._places[name] = places
        return self._places[name]

    def _check_columns(self, columns: list[str], file: str) -> None:
        if missing := [name for name in self._features if name not in (*columns, *COUNTERS)]:
            raise ValueError(f"it lacks the features {arguments.listing(missing)}")
        known = (*self._folder.info["features"], *COUNTERS)
        unknown = [name for name in columns if name not in known and not name.startswith("__")]
        if unknown and not self._has_warned:
            self._has_warned = True
            warn(
                f"{self._folder.path / file} has the columns {arguments.listing(unknown)}, which are no features in "
                "meta/info.json. They are left out."
            )

    def _read(self, name: str, first_row: int) -> Generator[tuple[int, pa.RecordBatch], None, None]:
        """Each batch with the number of its first row, from the group of rows that has `first_row` on."""
        with self._folder.parquet(name) as file:
            starts = np.cumsum([0, *(file.metadata.row_group(n).num_rows for n in range(file.num_row_groups))])
            groups = range(int(starts.searchsorted(first_row, "right")) - 1, file.num_row_groups)
            at, columns = int(starts[groups[0]]), [each for each in self._features if each in file.schema_arrow.names]
            for batch in file.iter_batches(self._batch_rows, list(groups), columns, use_threads=False):
                yield at, batch
                at += len(batch)
        raise ValueError("it has changed during the import")
