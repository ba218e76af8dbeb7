"""Remote BLOBs, fetched and cached a page of neighbouring rows at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ... import runtime
from ...digests import digest
from ...plan.frames import Ranges, bounds_of, containing
from ...table.blobs.descriptors import Descriptors
from ...table.blobs.reader import BlobReader
from ...table.paimon.data_files import MAX_THREADS
from ..demands import Footprint
from ..ledger import DISK_BLOCK_BYTES
from ..policy import Tier, entry_name
from .blob_descriptors import BlobDescriptors
from .block import Block, write_block
from .blocks import BlockStore
from .inline import Payload, payloads_in

# A page is as many neighbouring rows as make up about this many bytes, and no more than so many rows.
PAGE_BYTES = 1 << 20
_PAGE_ROWS = 256
_OFFSET_BYTES = 8  # of each value in a page


class RemoteValue(NamedTuple):
    block: Block  # of descriptors
    place: int  # in that block
    slot: int  # in the result


def _sizes(lengths: np.ndarray) -> np.ndarray:
    """With a guess for a value that reaches to the end of its file, and so has no known length."""
    return np.where(lengths < 0, PAGE_BYTES // 8, lengths)


def _page_bounds(descriptors: pa.StructArray) -> np.ndarray:
    """The place in the block at which each page starts, and where the last one stops."""
    sizes = _sizes(np.asarray(descriptors.field("length")))
    sizes = np.maximum(sizes, PAGE_BYTES // _PAGE_ROWS)
    page_of_row = bounds_of(sizes)[:-1] // PAGE_BYTES
    starts = np.flatnonzero(np.diff(page_of_row, prepend=-1))
    return np.append(starts, len(sizes))


@dataclass
class _Page:
    name: str  # empty if the page is not to be cached
    descriptors: Descriptors
    start: int
    stop: int
    wanted: dict[int, int] = field(default_factory=dict)  # from a place in the page to a slot of the result

    def by_slot(self, wanted_values: Sequence[Payload]) -> dict[int, Payload]:
        return dict(zip(self.wanted.values(), wanted_values, strict=True))


class Pages:
    def __init__(self, store: BlockStore, column: str, files: BlobReader, descriptors: BlobDescriptors):
        self._store = store
        self._column = column
        self._files = files
        self._descriptors = descriptors
        self._owner = store.owner(column, "pages")

    def footprint(self) -> Footprint:
        blobs = self._descriptors.sample().view(Descriptors)
        is_remote = np.array([path is None for path in blobs.paths])[blobs.uri]
        row_bytes = float(np.mean(_sizes(blobs.length) * is_remote))
        page_rows = min(_PAGE_ROWS, PAGE_BYTES / max(row_bytes, 1))
        disk_bytes_per_row = row_bytes + _OFFSET_BYTES + DISK_BLOCK_BYTES / page_rows

        def measure(frames: Ranges) -> float:
            rows_in_whole_pages = frames.total() + len(frames.start) * page_rows
            return min(rows_in_whole_pages, self._store.split_bounds[-1]) * disk_bytes_per_row

        return Footprint(self._owner, Tier.BULK, measure)

    def _pages(self, remote: Sequence[RemoteValue]) -> list[_Page]:
        pages: dict[tuple[int, int], _Page] = {}
        for block, place, slot in remote:
            start, stop = _page_around(block, place)
            key = (id(block), start)
            if key not in pages:
                pages[key] = _Page(self._page_name(block, start, stop), block.view(Descriptors), start, stop)
            pages[key].wanted[place - start] = slot
        return list(pages.values())

    def _page_name(self, block: Block, start: int, stop: int) -> str:
        if block.is_sparse:
            return ""
        row = block.start + start
        split = self._store.split_of(row)
        key = digest(self._store.splits[split].split.key, row - self._store.split_bounds[split], stop - start)
        return entry_name("page", self._owner, key)

    def read(self, remote: Sequence[RemoteValue]) -> dict[int, Payload]:
        """The bytes of each, by its slot."""
        payloads: dict[int, Payload] = {}
        missing = []
        for page in self._pages(remote):
            cached = self._cached(page)
            if cached is None:
                missing.append(page)
            else:
                runtime.count("block_hits")
                payloads |= cached
        if missing:
            rows = sum(len(page.wanted) for page in missing)
            for loaded in runtime.each(self._load, missing, MAX_THREADS, "Fetching", rows):
                payloads |= loaded
        return payloads

    def _cached(self, page: _Page) -> dict[int, Payload] | None:
        if not page.name:
            return None
        block = self._store.mapped.get(page.name, 0)
        if block is None:
            return None
        return page.by_slot(payloads_in(block, list(page.wanted)))

    def _admits(self, page: _Page) -> bool:
        return bool(page.name) and self._store.disk.admits(page.name)

    def _load(self, page: _Page) -> dict[int, Payload]:
        """Fetches the whole page if the cache wants it, and otherwise only the wanted values."""
        runtime.advance(len(page.wanted))
        if not self._admits(page):
            return page.by_slot(self._fetch(page, list(page.wanted)))
        with self._store.disk.lock(page.name):
            cached = self._cached(page)  # by whoever held the lock
            if cached is not None:
                return cached
            values = self._fetch(page, range(page.stop - page.start))
            write_block(self._store.disk, page.name, pa.array(values, pa.large_binary()))
            return page.by_slot([values[place] for place in page.wanted])

    def _fetch(self, page: _Page, places: Sequence[int]) -> list[Payload]:
        ranges = [page.descriptors.range(page.start + place) for place in places]
        values = self._files.checked_values(self._column, ranges)
        runtime.count("block_misses")
        return values

    def prefetch(self, rows: np.ndarray) -> None:
        """Brings the pages of these rows into the cache, as far as the policy wants them there."""
        remote = []
        for block, places in self._descriptors.parts_to_prefetch(np.unique(rows).tolist()):
            remote += _one_of_each_page(block, places)
        missing = [page for page in self._pages(remote) if not self._store.disk.has(page.name)]
        missing = [page for page in missing if self._admits(page)]
        if missing:
            runtime.each(self._prefetch, missing, MAX_THREADS, "Fetching", len(missing))

    def _prefetch(self, page: _Page) -> None:
        if self._admits(page):  # unless the disk has filled up meanwhile
            self._load(page)


def _page_around(block: Block, place: int) -> tuple[int, int]:
    """A sparse block lacks the neighbours of its rows, so each is a page of its own."""
    if block.is_sparse:
        return place, place + 1
    bounds = block.view(_page_bounds)
    number = int(containing(bounds, place))
    return int(bounds[number]), int(bounds[number + 1])


def _one_of_each_page(block: Block, places: list[int]) -> list[RemoteValue]:
    blobs = block.view(Descriptors)
    if None not in blobs.paths:
        return []
    _, firsts = np.unique(containing(block.view(_page_bounds), places), return_index=True)
    return [RemoteValue(block, places[first], slot=0) for first in firsts if blobs.is_remote(places[first])]
