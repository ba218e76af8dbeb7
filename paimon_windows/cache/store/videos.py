"""The bytes of the encoded videos that a video-frame column points into. Of a remote one, only the pages needed."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from ... import runtime
from ...digests import digest
from ...plan.frames import Ranges
from ...table.blobs.descriptors import VIDEO_DESCRIPTOR_BYTES, Video
from ...table.blobs.reader import BlobReader
from ...table.blobs.remote import Range
from ...table.storage.names import local_path
from ..demands import Footprint
from ..policy import Tier, entry_name
from .blocks import BlockStore

PAGE_BYTES = 256 << 10
_REQUEST_PAGES = 16
_ENTRY_OVERHEAD = 1.02  # the disk that a page takes, over its bytes


class ByteSpan(NamedTuple):
    """Some bytes of a video."""

    video: Video
    start: int
    stop: int


class _PageRequest(NamedTuple):
    """Pages of a video that are fetched together."""

    video: Video
    pages: list[int]


class VideoFiles:
    def __init__(self, store: BlockStore, column: str):
        self.location = store.snapshot.location
        self._store = store
        self._column = column
        self._owner = store.owner(column, "pages")
        self._reader = BlobReader(store.snapshot)

    def footprints(self) -> list[Footprint]:
        store = self._store
        descriptors = store.footprint(self._column, Tier.SMALL, VIDEO_DESCRIPTOR_BYTES)
        if store.snapshot.is_local:
            return [descriptors]
        all_bytes = sum(each.split.side_bytes.get(self._column, 0) for each in store.splits)

        def measure(frames: Ranges) -> float:
            own_bytes = frames.total() * all_bytes / store.split_bounds[-1]
            partial_pages = len(frames.start) * PAGE_BYTES
            return _ENTRY_OVERHEAD * min(all_bytes, own_bytes + partial_pages)

        return [descriptors, Footprint(self._owner, Tier.BULK, measure)]

    def _name(self, video: Video, page: int) -> str:
        # Neighbouring pages share their ticket, so that they can be fetched in one request.
        request, place = divmod(page, _REQUEST_PAGES)
        return entry_name("page", self._owner, f"{digest(video, request)}-{place}")

    def read(self, video: Video, start: int, stop: int) -> bytes | memoryview:
        """Those bytes of a video."""
        stop = min(stop, video.length)
        if stop <= start:
            return b""
        if self._store.snapshot.is_local:
            return self.read_directly(_range(video, start, stop))

        pages = self._cached(video, _pages(start, stop))
        missing = [page for page in _pages(start, stop) if page not in pages]
        if not missing:
            runtime.count("block_hits")
            return _joined(pages, start, stop)
        with runtime.timing("fetch"):
            if not all(self._store.disk.admits(self._name(video, page)) for page in missing):
                runtime.count("block_misses")
                return self.read_directly(_range(video, start, stop))
            for request in _requests(video, missing):
                pages |= self._fetch(request)
        return _joined(pages, start, stop)

    def read_directly(self, part: Range) -> bytes:
        """Past the cache."""
        data = self._reader.read_one(part)
        if self._store.snapshot.is_local:  # the reader counts what it fetches
            runtime.count("bytes_read", len(data))
        return data

    def read_afresh(self, video: Video, start: int, stop: int) -> bytes:
        self._reader.forget(video.uri)
        if not self._store.snapshot.is_local:
            self._store.disk.remove(self._name(video, page) for page in _pages(start, stop))
        return self.read_directly(_range(video, start, stop))

    def has(self, spans: Iterable[ByteSpan]) -> bool:
        """Whether the cache has all those bytes of remote videos."""
        for video, start, stop in spans:
            if not all(self._store.disk.has(self._name(video, page)) for page in _pages(start, stop)):
                return False
        return True

    def _cached(self, video: Video, pages: Iterable[int]) -> dict[int, memoryview]:
        """Those of the pages that the cache has."""
        found = {}
        for page in pages:
            data = self._store.disk.read(self._name(video, page))
            if data is not None:
                found[page] = data
        return found

    def _fetch(self, request: _PageRequest) -> dict[int, memoryview]:
        video, pages = request
        disk = self._store.disk
        with disk.lock(digest(video, pages[0] // _REQUEST_PAGES)):
            found = self._cached(video, pages)  # by another worker, while this one waited
            missing = [page for page in pages if page not in found]
            ranges = [_range(video, page * PAGE_BYTES, min((page + 1) * PAGE_BYTES, video.length)) for page in missing]
            for page, data in zip(missing, self._reader.read(ranges), strict=True):
                disk.put(self._name(video, page), data)
                found[page] = memoryview(data)
            if missing:
                runtime.count("block_misses")
            return found

    def prefetch(self, spans: Iterable[ByteSpan]) -> None:
        """Brings those bytes of remote videos into the cache, as far as the policy wants them there."""
        wanted: dict[Video, set[int]] = {}
        for video, start, stop in spans:
            wanted.setdefault(video, set()).update(_pages(start, stop))
        requests = []
        for video, pages in wanted.items():
            lacking = [page for page in sorted(pages) if self._is_lacking(video, page)]
            requests += _requests(video, lacking)

        def fetch(request: _PageRequest) -> None:
            self._fetch(request)  # without its result, which would keep all pages in memory

        if requests:
            runtime.each(fetch, requests, self._store.snapshot.useful_threads, "Fetching", 0)

    def _is_lacking(self, video: Video, page: int) -> bool:
        name = self._name(video, page)
        return self._store.disk.admits(name) and not self._store.disk.has(name)


def _range(video: Video, start: int, stop: int) -> Range:
    return video.uri, video.offset + start, stop - start


def _pages(start: int, stop: int) -> range:
    return range(start // PAGE_BYTES, -(-stop // PAGE_BYTES))


def _joined(pages: dict[int, memoryview], start: int, stop: int) -> bytes | memoryview:
    """Those bytes of a video, out of its pages."""
    parts = []
    for page in _pages(start, stop):
        page_start = page * PAGE_BYTES
        parts.append(pages[page][max(0, start - page_start) : stop - page_start])
    return parts[0] if len(parts) == 1 else b"".join(parts)


def _requests(video: Video, pages: list[int]) -> list[_PageRequest]:
    neighbours: dict[int, list[int]] = {}
    for page in pages:
        neighbours.setdefault(page // _REQUEST_PAGES, []).append(page)
    return [_PageRequest(video, each) for each in neighbours.values()]


class CachedVideo:
    """The `StoredBytes` of a video, through the cache."""

    def __init__(self, files: VideoFiles, video: Video):
        self.video = video
        self.length = video.length
        self.is_remote = local_path(video.uri) is None
        self.location = files.location
        self._files = files

    def read(self, start: int, stop: int) -> bytes | memoryview:
        return self._files.read(self.video, start, stop)

    def peek(self, start: int, stop: int) -> bytes | memoryview:
        if self.is_remote and self._files.has([ByteSpan(self.video, start, stop)]):
            return self.read(start, stop)
        return self._files.read_directly(_range(self.video, start, stop))

    def read_afresh(self, start: int, stop: int) -> bytes:
        return self._files.read_afresh(self.video, start, stop)
