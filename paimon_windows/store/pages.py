"""Remote BLOBs, fetched and cached a page of neighbouring rows at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from ..digests import digest
from ..plan.frames import bounds_of, containing
from .block import Block
from .blocks import BlockStore
from .context import ReadContext
from .descriptors import Descriptors
from .inline import Payload, payloads_in

# A page is as many neighbouring rows as make up about this many bytes, and no more than so many rows.
PAGE_BYTES = 1 << 20
_PAGE_ROWS = 256


def _page_bounds(array: pa.StructArray) -> np.ndarray:
    lengths = np.asarray(array.field("length"))
    sizes = np.where(lengths < 0, PAGE_BYTES // 8, np.maximum(lengths, PAGE_BYTES // _PAGE_ROWS))
    return np.append(np.flatnonzero(np.diff(bounds_of(sizes)[:-1] // PAGE_BYTES, prepend=-1)), len(sizes))


@dataclass
class _Page:
    name: str  # empty if the page is not to be cached
    descriptors: Descriptors
    start: int
    stop: int
    wanted: dict[int, int] = field(default_factory=dict)  # from a place in the page to a slot of the result


class Pages:
    def __init__(self, store: BlockStore, column: str):
        self._store = store
        self._column = column
        self._threads = store.snapshot.useful_threads
        self._fetched: set[str] = set()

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
        return digest(self._store.splits[split].split.key, self._column, row - self._store.split_bounds[split], count)

    def read(self, remote: Sequence[tuple[Block, int, int]], context: ReadContext) -> dict[int, Payload]:
        """The bytes at each block and place of `remote`, under the slot that comes with them."""
        payloads: dict[int, Payload] = {}
        missing = []
        for page in self._pages(remote):
            if (cached := self._cached(page)) is None:
                missing.append(page)
            else:
                context.count("block_hits")
                payloads |= cached
        if missing:
            for loaded in context.each(
                self._load, missing, self._threads, "Fetching", sum(len(p.wanted) for p in missing)
            ):
                payloads |= loaded
        return payloads

    def _cached(self, page: _Page) -> dict[int, Payload] | None:
        block = self._store.mapped.get(f"page-{page.name}", 0) if page.name else None
        if block is None:
            return None
        return dict(zip(page.wanted.values(), payloads_in(block, list(page.wanted)), strict=True))

    def _load(self, page: _Page, context: ReadContext) -> dict[int, Payload]:
        folder = self._store.folder
        context.advance(len(page.wanted))
        if page.name and folder.budget and page.name not in self._fetched:
            with folder.lock("page", page.name, context):
                if (cached := self._cached(page)) is not None:
                    return cached
                values = self._fetch(page, range(page.stop - page.start), context)
                self._store.mapped.put(f"page-{page.name}", pa.array(values, pa.large_binary()))
                self._fetched.add(page.name)
                return {slot: values[place] for place, slot in page.wanted.items()}
        if (cached := self._cached(page)) is not None:
            return cached
        # A page that did not stay in the cache would not stay a second time, so only the wanted rows are fetched.
        if page.name in self._fetched:
            self._store.note_loss()
        return dict(zip(page.wanted.values(), self._fetch(page, list(page.wanted), context), strict=True))

    def _fetch(self, page: _Page, places: Sequence[int], context: ReadContext) -> list[bytes | None]:
        context.check()
        ranges = [page.descriptors.range(page.start + place) for place in places]
        fetched = iter(self._store.snapshot.read_ranges([each for each in ranges if each[0]]))
        values = [next(fetched) if uri else None for uri, _, _ in ranges]
        context.count("block_misses")
        context.count("bytes_fetched", sum(len(value) for value in values if value))
        return values

    def prefetch(self, rows: np.ndarray, context: ReadContext) -> None:
        """Brings the pages of these rows into the cache."""
        remote = []
        for block, places in self._store.parts(self._column, np.unique(rows).tolist(), context):
            blobs = block.view(Descriptors)
            if None in blobs.paths and block.rows is None:
                _, firsts = np.unique(containing(block.view(_page_bounds), places), return_index=True)
                remote += [(block, places[at], 0) for at in firsts if blobs.paths[blobs.uri[places[at]]] is None]
        folder = self._store.folder
        pages = [p for p in self._pages(remote) if p.name not in self._fetched and not folder.has(f"page-{p.name}")]
        if pages:
            context.each(self._warm, pages, self._threads, "Fetching", len(pages))

    def _warm(self, page: _Page, context: ReadContext) -> None:
        if not self._store.is_tight:
            self._load(page, context)
