"""What BLOB and video columns share where side files can be read alone: each is opened only when a row needs it.

The cache then has the index of each file, in place of blocks of the split's descriptors. A file never changes, so its
entry also serves the versions of the table that come after a label, a deletion or a compaction.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from functools import partial
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from ... import runtime
from ...digests import digest
from ...errors import TableError
from ...runtime.allowances import INDEXES, Holder
from ...table.blobs.sections import LiveSections, read_deleted_rows
from ...table.paimon.side_files import Section, StoredDeletions
from ..policy import entry_name
from .blocks import BlockStore

T = TypeVar("T")


class WantedRows(NamedTuple):
    """Some rows of one section. Like `start` and `stop`, they count through all splits."""

    split: int
    number: int  # of the section in its split
    start: int  # the section's first row
    stop: int
    rows: list[int]


class SectionedReader(ABC, Generic[T]):
    """Makes a `T` of each section that is read, and keeps it in memory. It is shared by the threads of one process.

    With `reads_in_place`, an index is as quickly read from its file as from the cache, which then does not get it.
    """

    def __init__(self, store: BlockStore, column: str, reads_in_place: bool = False):
        self._reads_in_place = reads_in_place
        self._store = store
        self._column = column
        self._has_sections = any(column in each.split.sectioned for each in store.splits)
        self._live_sections: dict[int, LiveSections] = {}  # by split
        self._parsed: Holder[tuple[int, int], T] = Holder(INDEXES)  # by split and section

    @abstractmethod
    def _read_index(self, section: Section) -> bytes:
        """From the section's file, in the form that the cache keeps."""

    @abstractmethod
    def _parse(self, index: bytes, section: Section, places: np.ndarray, start: int) -> tuple[T, int]:
        """Returns about its size in bytes too. `places` are those in the file of the rows from `start` on."""

    def _divide(self, rows: list[int]) -> tuple[list[WantedRows], list[int]]:
        """Of sorted rows, those that are in sections, and those of the splits whose descriptors are read whole."""
        if not self._has_sections:
            return [], rows
        in_sections: list[WantedRows] = []
        others: list[int] = []
        for split, wanted in self._store.by_split(rows).items():
            if self._column in self._store.splits[split].split.sectioned:
                in_sections += self._by_section(split, wanted)
            else:
                others += wanted
        return in_sections, others

    def _by_section(self, split: int, rows: list[int]) -> list[WantedRows]:
        bounds = self._live(split).bounds
        first_row = self._store.split_bounds[split]
        found = []
        done = 0
        while done < len(rows):
            number = bisect_right(bounds, rows[done] - first_row) - 1
            start = first_row + bounds[number]
            stop = first_row + bounds[number + 1]
            end = bisect_left(rows, stop, done)
            found.append(WantedRows(split, number, start, stop, rows[done:end]))
            done = end
        return found

    def _take(self, wanted: list[WantedRows]) -> list[T]:
        """What was made of each one's section. Those that this process lacks are loaded side by side."""
        found = [self._parsed.get((each.split, each.number)) for each in wanted]
        missing = [each for each, parsed in zip(wanted, found, strict=True) if parsed is None]
        runtime.count("block_hits", len(wanted) - len(missing))
        loaded: list[T] = []
        if self._reads_in_place:
            loaded = list(map(self._load, missing))
        elif missing:
            loaded = runtime.each(self._load, missing, self._store.snapshot.useful_threads, "Fetching", 0)
        in_turn = iter(loaded)
        return [next(in_turn) if parsed is None else parsed for parsed in found]

    def _load(self, wanted: WantedRows) -> T:
        live = self._live(wanted.split)
        section = live.sections[wanted.number]
        index = b""
        if section.path and self._reads_in_place:
            index = self._read_index(section)
        elif section.path:
            index = self._through_cache("file", [section.path, section.size], partial(self._read_index, section))
        parsed, size = self._parse(index, section, live.places_in_file(wanted.number), wanted.start)
        return self._parsed.keep((wanted.split, wanted.number), parsed, size)

    def _live(self, split: int) -> LiveSections:
        if split not in self._live_sections:
            indexed = self._store.splits[split]
            sections, deletions = indexed.split.sectioned[self._column]
            live = LiveSections(sections, self._deleted_rows(deletions))
            if live.bounds[-1] != indexed.rows:
                raise TableError(
                    f"{indexed.split.files[0]} of {self._store.snapshot.location} has {live.bounds[-1]:,} rows that "
                    f"are not deleted, but {indexed.rows:,} were indexed.",
                    remedy="If a file was changed in place, restore it or run `paimon-windows cache clear`.",
                )
            self._live_sections[split] = live
        return self._live_sections[split]

    def _deleted_rows(self, deletions: StoredDeletions | None) -> np.ndarray:
        if deletions is None:
            return np.arange(0)

        def read() -> bytes:
            return read_deleted_rows(self._store.snapshot, deletions).astype("<i8").tobytes()

        return np.frombuffer(self._through_cache("deleted", deletions, read), "<i8")

    def _through_cache(self, kind: str, place: object, read: Callable[[], bytes]) -> bytes:
        """`place` says where in the table's files `read` finds it. One thread of a node reads, and the others wait."""
        disk = self._store.disk
        name = entry_name("index", kind, digest(self._store.snapshot.path, place))
        cached = disk.read(name)
        if cached is None:
            with disk.lock(name):
                cached = disk.read(name)
                if cached is None:
                    data = read()
                    disk.put(name, data)
                    runtime.count("block_misses")
                    return data
        runtime.count("block_hits")
        return bytes(cached)
