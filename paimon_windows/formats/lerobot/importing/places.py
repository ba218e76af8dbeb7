"""Finds an episode's rows in the data files, by what those hold. The metadata's file numbers are often stale."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq

from .... import arguments
from ....errors import DataError
from ....table.key_columns import EPISODE
from ...intake import warn
from .episodes import ListedEpisode
from .features import COUNTERS, ImportedFeature
from .folder import Folder
from .values import converted

REMEDY = "Correct the metadata, or copy or download the dataset again."
_KEY_ROWS = 1 << 16


class RowPlace(NamedTuple):
    """Where an episode's rows are in a data file."""

    start: int
    stop: int
    rows: int  # fewer than those between, if other episodes' rows are among them


class RowFinder:
    """It reads each data file's episode numbers once, and checks then that the file has the `features`."""

    def __init__(self, folder: Folder, features: Mapping[str, ImportedFeature]):
        self._folder = folder
        self._features = features
        self._places: dict[str, dict[int, RowPlace]] = {}  # by file and episode
        self._used_files: dict[str, None] = {}
        self._left_out: set[str] = set()  # the columns that a warning has named

    def locate(self, episode: ListedEpisode) -> tuple[str, RowPlace]:
        """The file and the place of an episode that is about to be read."""
        name = self.file_of(episode)
        self._used_files[name] = None
        return name, self._places[name][episode.number]

    def unlisted(self, listed: Collection[int]) -> Iterator[tuple[int, str]]:
        """The other episodes in the files that were read, each with its file."""
        for name in self._used_files:
            for number in self._places[name]:
                if number not in listed:
                    yield number, name

    def file_of(self, episode: ListedEpisode) -> str:
        """That which the metadata states if it has the episode, and else the only other one that has."""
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
        others = self._files_by_episode.get(episode.number, [])
        if not others:
            raise fault
        if len(others) > 1:
            raise DataError(f"{episode} has rows in {arguments.listing(others)}, and not in {stated!r}.", remedy=REMEDY)
        return others[0]

    @cached_property
    def _files_by_episode(self) -> dict[int, list[str]]:
        """Of all data files that can be read. Before format 3.0, a file's name says which episode it has."""
        files: dict[int, list[str]] = {}
        if not self._folder.is_v3:
            return files
        for name in self._folder.parquet_names("data"):
            with suppress(DataError):
                for number in self._places_in(name, "The dataset"):
                    files.setdefault(number, []).append(name)
        return files

    def _places_in(self, name: str, user: str) -> dict[int, RowPlace]:
        if name not in self._places:
            with self._folder.parquet(name, user) as file, self._folder.reading(name, user):
                self._check_columns(file.schema_arrow.names, name)
                self._places[name] = self._read_places(file, user)
        return self._places[name]

    def _read_places(self, file: pq.ParquetFile, user: str) -> dict[int, RowPlace]:
        places: dict[int, RowPlace] = {}
        first_row = 0
        for batch in file.iter_batches(_KEY_ROWS, columns=[EPISODE], use_threads=False):
            numbers = np.asarray(converted(self._features[EPISODE], batch[EPISODE], self._folder, user))
            changes = np.flatnonzero(np.diff(numbers)) + 1
            for start, stop in pairwise([0, *changes.tolist(), len(batch)]):
                number = int(numbers[start])
                so_far = places.get(number, RowPlace(first_row + start, 0, 0))
                places[number] = RowPlace(so_far.start, first_row + stop, so_far.rows + stop - start)
            first_row += len(batch)
        return places

    def _check_columns(self, columns: list[str], file: str) -> None:
        missing = [name for name in self._features if name not in columns and name not in COUNTERS]
        if missing:
            raise ValueError(f"it lacks the features {arguments.listing(missing)}")
        known = (*self._folder.info["features"], *COUNTERS, *self._left_out)
        unknown = [name for name in columns if name not in known and not name.startswith("__")]  # as pandas adds
        if unknown:
            self._left_out.update(unknown)
            warn(
                f"{self._folder.path / file} has the columns {arguments.listing(unknown)}, which are no features in "
                "meta/info.json. They are left out."
            )
