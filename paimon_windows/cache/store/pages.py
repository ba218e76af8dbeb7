"""Remote BLOBs, fetched and cached a page at a time.

A page has the values of one stretch, so it opens and closes with a piece of the order, and is mostly one request. The
last windows of a piece reach a few frames into the next, which opens at another time. The page takes those along as its
*tail*, which saves a second request:

    frames    0 ............... 29 30 31 ............ 59 60 61
    pages     [------------------- tail]
                                  [-------------------- tail]

A tail has the rows that are stored next in the same split, so that a page's name stands for those too.
"""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import pairwise

import numpy as np

from ... import runtime
from ...plan.frames import PIECE_FRAMES, Ranges, bounds_of, containing
from ...table.blobs.reader import BlobReader
from ...table.storage.names import local_path
from ..active_policies import note_passing
from ..demands import Footprint
from ..ledger import disk_bytes
from ..policy import Tier
from .blob_descriptors import NULL, BlobDescriptors
from .blocks import BlockStore
from .hints import ReadHints
from .inline import Payload
from .page_files import PageFiles
from .stretch_entries import StretchEntries, part_of_piece

PAGE_BYTES = 1 << 20  # A page is a piece or, if that takes more than this, an equal part of one.
# Small values cost their requests and not their bytes. A page has several pieces of them, up to that part of the limit.
_SMALL_PAGE_PART = 1 / 8
_SMALL_PAGE_LENGTHS = (8 * PIECE_FRAMES, 4 * PIECE_FRAMES, 2 * PIECE_FRAMES)
_RECORD_BYTES = 16  # beside a value
_GUESSED_BYTES = 128 << 10  # of a value that reaches to the end of its file, and so has no known length
_REQUESTS = 32  # that one call makes side by side
_URGENT_BYTES = 8 << 20  # of pages. A first batch that lacks more fetches only its own values
_LOOK_SECONDS = 1.0  # how long `prefetch` trusts what it has found out about a page


@dataclass
class _Page:
    stretch: int
    name: str
    rows: list[int] = field(default_factory=list)  # that are wanted, in ascending order
    slots: list[int] = field(default_factory=list)  # of each of those
    all_rows: list[int] = field(default_factory=list)  # that of each slot, once `_list_rows` has filled it in


class Pages:
    def __init__(self, store: BlockStore, column: str, files: BlobReader, descriptors: BlobDescriptors, overlap: int):
        self._store = store
        self._disk = store.disk
        self._column = column
        self._files = files
        self._descriptors = descriptors
        self._overlap = overlap

    # How large a page is, and how much room the pages take.

    @cached_property
    def _value_bytes(self) -> float:
        """Of a usual record. It goes by the column's first file with values, so that no append changes the pages."""
        if self._column in self._store.snapshot.external_blobs:
            return self._sampled_bytes()
        for each in self._store.splits:
            sectioned = each.split.sectioned.get(self._column)
            if sectioned is not None:
                for section in sectioned.sections:
                    row_bytes = section.size / max(1, section.stop - section.start)
                    if section.path and row_bytes > 2 * _RECORD_BYTES:  # else its values may be nulls, or empty
                        return row_bytes
            elif self._column in each.split.side_bytes:
                return each.split.side_bytes[self._column] / each.split.stored_rows
        return _RECORD_BYTES

    def _sampled_bytes(self) -> float:
        frames = self._store.frames
        rows = np.sort(frames.rows(np.arange(min(len(frames), PIECE_FRAMES))))
        size = 0
        for uri, _, length in self._descriptors.places(rows.tolist(), ReadHints()):
            if local_path(uri) is None:
                size += _GUESSED_BYTES if length < 0 else length
        return _RECORD_BYTES + size / len(rows)

    @cached_property
    def _length(self) -> int:
        for length in _SMALL_PAGE_LENGTHS:
            if length * self._value_bytes <= _SMALL_PAGE_PART * PAGE_BYTES:
                return length
        return part_of_piece(self._value_bytes, PAGE_BYTES)

    @cached_property
    def _entries(self) -> StretchEntries:
        owner = self._store.owner(self._column, "pages", self._length)
        return StretchEntries(self._store, "page", owner, self._length, self._overlap)

    @cached_property
    def _page_files(self) -> PageFiles:
        return PageFiles(self._disk, self._length + PIECE_FRAMES)

    def footprints(self) -> list[Footprint]:
        store = self._store
        row_bytes = self._value_bytes
        if self._column not in store.snapshot.external_blobs:
            splits = [each.split for each in store.splits]
            all_bytes = sum(split.side_bytes.get(self._column, 0) for split in splits)
            row_bytes = all_bytes / sum(split.stored_rows for split in splits)
        tail = self._overlap * min(1, self._length / PIECE_FRAMES)  # on average, as only a piece's last page has one
        lengths = np.arange(self._length + 1, dtype=float)
        lengths[-1] += tail  # a shorter page ends its episode
        sizes = [disk_bytes(self._page_files.header_bytes + int(length * row_bytes)) for length in lengths]

        def measure(frames: Ranges) -> float:
            return float(np.dot(np.array(sizes, float), self._entries.count_by_length(frames)))

        return [Footprint(self._entries.owner, Tier.BULK, measure)]

    def names(self, frames: Ranges) -> set[str]:
        return self._entries.names(frames)

    # Which page a row is read from.

    def _pages(self, rows: np.ndarray) -> list[_Page]:
        """Of sorted, distinct rows."""
        frames = self._store.frames.frames_at(rows)
        assert frames.min(initial=0) >= 0, "only selected rows are in a page"
        stretches, slots = self._entries.stretches.locate(frames)
        if self._overlap and self._disk.opens_pieces:
            self._move_to_tails(rows, frames, stretches, slots)
        entries = self._entries.of(stretches.tolist())
        pages = {stretch: _Page(stretch, entry.name) for stretch, entry in entries.items()}
        for row, stretch, slot in zip(rows.tolist(), stretches.tolist(), slots.tolist(), strict=True):
            pages[stretch].rows.append(row)
            pages[stretch].slots.append(slot)
        return list(pages.values())

    def _move_to_tails(self, rows: np.ndarray, frames: np.ndarray, stretches: np.ndarray, slots: np.ndarray) -> None:
        """Changes the stretch and the slot of the frames that are better read from the tail of the page before."""
        index = self._store.frames
        places = index.places_in_pieces(frames)
        is_early = places < self._overlap
        early = np.flatnonzero(is_early)
        if not len(early):
            return
        last_before = frames[early] - places[early] - 1  # the last frame of the piece before
        run = containing(index.run_bounds, frames[early])  # whose rows follow each other
        split_starts = index.split_bounds[containing(index.split_bounds, rows[early])]
        is_in_tail = (last_before >= index.run_bounds[run]) & (rows[early] - places[early] > split_starts)
        early = early[is_in_tail]
        befores, last_slots = self._entries.stretches.locate(last_before[is_in_tail])

        entries = self._entries.of([*stretches[early].tolist(), *befores.tolist()])
        open_pieces = set((frames - places)[~is_early].tolist())  # their own windows read further frames too
        for number, before, last_slot in zip(early.tolist(), befores.tolist(), last_slots.tolist(), strict=True):
            own = entries[stretches.item(number)].name
            if before == stretches[number] or self._disk.keeps(own) or self._disk.has(own):
                continue
            is_open = frames[number] - places[number] in open_pieces
            if not is_open or self._disk.has(entries[before].name):
                stretches[number] = before
                slots[number] = last_slot + 1 + places[number]

    def _list_rows(self, pages: list[_Page]) -> None:
        """A page has a tail where another piece follows, unless the cache keeps that anyway."""
        index = self._store.frames
        stretches = np.array([page.stretch for page in pages])
        frames = self._entries.stretches.frames(stretches)
        rows = index.rows(frames.members()).tolist()
        bounds = bounds_of(frames.stop - frames.start).tolist()

        with_tail = set()
        if self._overlap and self._disk.opens_pieces:
            goes_on = containing(index.run_bounds, frames.stop) == containing(index.run_bounds, frames.stop - 1)
            ends_piece = index.places_in_pieces(frames.stop - 1) == PIECE_FRAMES - 1
            following = self._entries.of((stretches[goes_on & ends_piece] + 1).tolist())
            with_tail = {stretch - 1 for stretch, entry in following.items() if not self._disk.keeps(entry.name)}

        for page, (start, stop) in zip(pages, pairwise(bounds), strict=True):
            own = rows[start:stop]
            tail = max(page.slots) + 1 - len(own)
            if page.stretch in with_tail:
                tail = self._overlap
            split_stop = self._store.split_bounds[self._store.split_of(own[-1]) + 1]
            page.all_rows = [*own, *range(own[-1] + 1, min(own[-1] + 1 + tail, split_stop))]

    # Reading and fetching.

    def read(self, rows: list[int], hints: ReadHints) -> list[Payload]:
        """The bytes of each of `rows`, which are sorted and distinct."""
        if not rows:
            return []
        by_row: dict[int, Payload] = {}
        missing = []
        with runtime.timing("fetch"):
            pages = self._pages(np.array(rows))
            for page in pages:
                values = self._page_files.read(page.name, page.slots)
                if values is None:
                    missing.append(page)
                else:
                    by_row.update(zip(page.rows, values, strict=True))
                if not self._disk.keeps(page.name):
                    note_passing(page.name)
        runtime.count("block_hits", len(pages) - len(missing))

        if missing:
            self._list_rows(missing)
            is_rushed = hints.is_urgent and len(missing) * self._length * self._value_bytes > _URGENT_BYTES
            load = partial(self._load, hints, is_rushed)
            loaded = runtime.each(load, missing, _REQUESTS, "Fetching", len(rows) - len(by_row))
            for page, values in zip(missing, loaded, strict=True):
                by_row.update(zip(page.rows, values, strict=True))
        return [by_row[row] for row in rows]

    def _load(self, hints: ReadHints, is_rushed: bool, page: _Page) -> list[Payload]:
        """Fetches the whole page if the cache wants it and the trainer can wait, and otherwise the wanted values."""
        runtime.advance(len(page.rows))
        places = self._descriptors.places(page.rows, hints)
        if not any(uri for uri, _, _ in places):
            return [None] * len(places)
        if is_rushed or not self._disk.admits(page.name):
            runtime.count("block_misses")
            return self._files.checked_values(self._column, places)
        with self._disk.lock(page.name):
            cached = self._page_files.read(page.name, page.slots)  # by whoever held the lock
            if cached is not None:
                return cached
            records = self._fetch(page, hints)
        return self._files.values_in(self._column, places, [records[slot] for slot in page.slots])

    def _fetch(self, page: _Page, hints: ReadHints) -> list[bytes | memoryview]:
        """Into the cache. Returns the record of each slot."""
        in_order = sorted(set(page.all_rows))
        by_row = dict(zip(in_order, self._descriptors.places(in_order, hints), strict=True))
        places = [by_row[row] for row in page.all_rows]
        if self._column in self._store.snapshot.external_blobs:  # whose local values are read in place
            places = [place if local_path(place[0]) is None else NULL for place in places]
        records = self._files.records(self._column, places)
        if any(records):
            runtime.count("block_misses")
            self._page_files.write(page.name, records)
        return records

    @cached_property
    def _looked_at(self) -> np.ndarray:
        """When `prefetch` last had each page. It is asked for each one many times, and by several threads at once."""
        last, _ = self._entries.stretches.locate(np.array([len(self._store.frames) - 1]))
        return np.full(last.item() + 1, -np.inf)

    def prefetch(self, rows: np.ndarray) -> None:
        """Brings the pages of these rows into the cache, as far as the policy wants them there, or else the indexes."""
        rows = np.unique(rows)
        stretches, _ = self._entries.stretches.locate(self._store.frames.frames_at(rows))
        now = time.monotonic()
        pages = self._pages(rows[self._looked_at[stretches] < now - _LOOK_SECONDS])
        pages = [page for page in pages if self._looked_at[page.stretch] < now - _LOOK_SECONDS]
        self._looked_at[[page.stretch for page in pages]] = now

        lacking = []
        skipped_rows = []
        for page in pages:
            if not self._disk.admits(page.name):
                skipped_rows += page.rows
            elif not self._disk.has(page.name) and not self._disk.is_locked(page.name):
                lacking.append(page)
        if lacking:
            self._list_rows(lacking)
            runtime.each(self._prefetch, lacking, _REQUESTS, "Fetching", 0)
        if self._disk.budget:
            self._descriptors.prefetch(sorted(skipped_rows))

    def _prefetch(self, page: _Page) -> None:
        with self._disk.lock(page.name):
            if self._disk.admits(page.name) and not self._disk.has(page.name):  # as things may have changed meanwhile
                self._fetch(page, ReadHints())
