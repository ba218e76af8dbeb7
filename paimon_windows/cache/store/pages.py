"""Remote BLOBs, fetched and cached a page of neighbouring rows at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from ... import runtime
from ...digests import digest
from ...plan.frames import Ranges, bounds_of, containing
from ...table.blobs.descriptors import Descriptors
from ...table.blobs.records import Records
from ...table.snapshot import MAX_THREADS
from ..demands import Footprint
from ..ledger import BLOCK_BYTES
from ..policy import Tier, entry_name
from .block import Block, write_block
from .blocks import BlockStore
from .inline import Payload, payloads_in

# A page is as many neighbouring rows as make up about this many bytes, and no more than so many rows.
PAGE_BYTES = 1 << 20
_PAGE_ROWS = 256


def _sizes(lengths: np.ndarray) -> np.ndarray:
    """A value that reaches to the end of its file has no known length."""
    return np.where(lengths < 0, PAGE_BYTES // 8, lengths)


def _page_bounds(array: pa.StructArray) -> np.ndarray:
    sizes = np.maximum(_sizes(np.asarray(array.field("length"))), PAGE_BYTES // _PAGE_ROWS)
    return np.append(np.flatnonzero(np.diff(bounds_of(sizes)[:-1] // PAGE_BYTES, prepend=-1)), len(sizes))


@dataclass
class _Page:
    name: str  # empty if the page is not to be cached
    descriptors: Descriptors
    start: int
    stop: int
    wanted: dict[int, int] = field(default_factory=dict)  # from a place in the page to a slot of the result


class Pages:
    def __init__(self, store: BlockStore, column: str, records: Records):
        self._store = store
        self._column = column
        self._records = records
        self._owner = store.owner(column, "pages")

    def footprint(self) -> Footprint:
        blobs = self._store.sample(self._column).view(Descriptors)
        is_remote = np.array([path is None for path in blobs.paths])[blobs.uri]
        row_bytes = float(np.mean(_sizes(blobs.length) * is_remote))
        page_rows = min(_PAGE_ROWS, PAGE_BYTES / max(row_bytes, 1))

        def measure(frames: Ranges) -> float:
            rows = min(frames.total() + len(frames.start) * page_rows, self._store.split_bounds[-1])
            return rows * (row_bytes + 8 + BLOCK_BYTES / page_rows)

        return Footprint(self._owner, Tier.BULK, measure)

    def _pages(self, remote: Sequence[tuple[Block, int, int]]) -> list[_Page]:
        pages: dict[tuple[int, int], _Page] = {}
        for block, place, slot in remote:
            start, stop = place, place + 1
            if block.rows is None:
                bounds = block.view(_page_bounds)
                number = int(containing(bounds, place))
                start, stop = bounds[number : number + 2].tolist()
            if (id(block), start) not in pages:
                name = self._page_name(block.start + start, stop - start) if block.rows is None else ""
                pages[id(block), start] = _Page(name, block.view(Descriptors), start, stop)
            pages[id(block), start].wanted[place - start] = slot
        return list(pages.values())

    def _page_name(self, row: int, count: int) -> str:
        (split,) = self._store.by_split([row])
        key = digest(self._store.splits[split].split.key, row - self._store.split_bounds[split], count)
        return entry_name("page", self._owner, key)

    def read(self, remote: Sequence[tuple[Block, int, int]]) -> dict[int, Payload]:
        """The bytes at each block and place of `remote`, under the slot that comes with them."""
        payloads: dict[int, Payload] = {}
        missing = []
        for page in self._pages(remote):
            if (cached := self._cached(page)) is None:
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
        block = self._store.mapped.get(page.name, 0) if page.name else None
        if block is None:
            return None
        return dict(zip(page.wanted.values(), payloads_in(block, list(page.wanted)), strict=True))

    def _admits(self, page: _Page) -> bool:
        return bool(page.name) and self._store.disk.admits(page.name)

    def _load(self, page: _Page) -> dict[int, Payload]:
        runtime.advance(len(page.wanted))
        if not self._admits(page):
            return dict(zip(page.wanted.values(), self._fetch(page, list(page.wanted)), strict=True))
        with self._store.disk.lock(page.name):
            if (cached := self._cached(page)) is not None:
                return cached
            values = self._fetch(page, range(page.stop - page.start))
            write_block(self._store.disk, page.name, pa.array(values, pa.large_binary()))
            return {slot: values[place] for place, slot in page.wanted.items()}

    def _fetch(self, page: _Page, places: Sequence[int]) -> list[Payload]:
        ranges = [page.descriptors.range(page.start + place) for place in places]
        records = [self._records.around(each) for each in ranges if each[0]]
        fetched = map(self._records.value, records, self._store.snapshot.read_ranges(records))
        runtime.count("block_misses")
        return [next(fetched) if uri else None for uri, _, _ in ranges]

    def prefetch(self, rows: np.ndarray) -> None:
        """Brings the pages of these rows into the cache, as far as the policy wants them there."""
        remote = []
        for block, places in self._store.cached_parts(self._column, np.unique(rows).tolist()):
            blobs = block.view(Descriptors)
            if None in blobs.paths:
                _, firsts = np.unique(containing(block.view(_page_bounds), places), return_index=True)
                remote += [(block, places[at], 0) for at in firsts if blobs.paths[blobs.uri[places[at]]] is None]

        def fetch(page: _Page) -> None:
            if self._admits(page):
                self._load(page)

        pages = [page for page in self._pages(remote) if not self._store.disk.has(page.name)]
        if pages := [page for page in pages if self._admits(page)]:
            runtime.each(fetch, pages, MAX_THREADS, "Fetching", len(pages))
