"""The bytes of a BLOB column. Local files are read in place; remote ones are fetched and cached a page at a time."""

from __future__ import annotations

import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from ..digests import digest
from ..plan.frames import bounds_of, containing
from ..table.location import local_path
from ..table.snapshot import Range
from .block import Block, as_index
from .blocks import BlockStore
from .context import ReadContext
from .files import OpenFile, OpenFiles
from .inline import Payload, payloads_in
from .resident import Resident

# A page is as many neighbouring rows as make up about this many bytes, and no more than so many rows.
PAGE_BYTES = 1 << 20
_PAGE_ROWS = 256


class Descriptors:
    """A block of a BLOB column: where each row's bytes are, and for video, which frame of them it is."""

    def __init__(self, array: pa.StructArray):
        uri = array.field("uri")
        self.uris: list[str] = uri.dictionary.to_pylist()  # "" for a null
        self.paths = [local_path(uri) for uri in self.uris]
        self.uri = np.asarray(uri.indices)
        self.offset, self.length, self.frame = (np.asarray(array.field(name)) for name in ("offset", "length", "frame"))

    def range(self, place: int) -> Range:
        return self.uris[self.uri[place]], int(self.offset[place]), int(self.length[place])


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


class BlobPayloads:
    def __init__(self, store: BlockStore, column: str):
        self._store = store
        self._column = column
        self._threads = store.snapshot.useful_threads
        self._files: OpenFiles[str, OpenFile] = OpenFiles()
        self._fetched: set[str] = set()
        self._ranges = Resident(store, (3,), np.dtype(np.int64))
        self._numbering = itertools.count(1)
        self._file_numbers: dict[str, int] = {}
        self._paths: dict[int, str] = {}

    def read(self, rows: list[int], context: ReadContext) -> list[Payload]:
        if rows and self._store.snapshot.is_local and self._ranges.fits:
            ranges, elsewhere = self._ranges.take(np.array(rows), self._local_ranges, context)
            if elsewhere is None or not elsewhere.any():
                context.count("bytes_read", int(ranges[:, 2].sum()))
                return [self._read_local(self._paths[file], offset, length) for file, offset, length in ranges.tolist()]
        payloads: list[Payload] = []
        remote: list[tuple[Block, int, int]] = []
        for block, places in self._store.parts(self._column, rows, context):
            blobs = block.view(Descriptors)
            for place in places:
                path = blobs.paths[blobs.uri[place]]
                if path is None:
                    remote.append((block, place, len(payloads)))
                payloads.append(self._read_local(path or "", blobs.offset[place], blobs.length[place]))
        if remote:
            for slot, payload in self._read_remote(remote, context).items():
                payloads[slot] = payload
        return payloads

    def _local_ranges(self, rows: list[int], context: ReadContext) -> tuple[np.ndarray, np.ndarray]:
        """Each row's file number, offset and length; and which rows point somewhere else than into a local file."""
        parts = []
        for block, places in self._store.parts(self._column, rows, context):
            blobs, chosen = block.view(Descriptors), as_index(places)
            files = [self._file_number(blobs.paths[uri]) for uri in blobs.uri[chosen].tolist()]
            parts.append(np.array([files, blobs.offset[chosen], blobs.length[chosen]]))
        ranges = np.concatenate(parts, axis=1).T
        return ranges, ranges[:, 0] < 0

    def _file_number(self, path: str | None) -> int:
        if path is None:
            return -1
        number = self._file_numbers.get(path) or self._file_numbers.setdefault(path, next(self._numbering))
        self._paths[number] = path
        return number

    def _read_local(self, path: str, offset: int, length: int) -> bytes | None:
        if not path:
            return None
        snapshot = self._store.snapshot
        try:
            file = self._files.get(path) or self._files.keep(path, OpenFile(os.open(path, os.O_RDONLY)))
            data = os.pread(file.descriptor, length if length >= 0 else os.path.getsize(path) - offset, offset)
        except OSError:
            with snapshot.location.access(f"read a BLOB from {path}"):
                raise
        if len(data) < length:
            raise snapshot.truncated(path, offset + length)
        return data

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

    def _read_remote(self, remote: Sequence[tuple[Block, int, int]], context: ReadContext) -> dict[int, Payload]:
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
        """Brings the pages of these rows into the cache, if the table is remote."""
        if self._store.snapshot.is_local:
            return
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
