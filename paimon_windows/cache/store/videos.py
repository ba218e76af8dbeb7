"""The bytes of the encoded videos that a video-frame column points into. Of a remote one, only the pages needed."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

from ... import runtime
from ...digests import digest
from ...plan.frames import Ranges
from ...table.blobs.descriptors import VIDEO_DESCRIPTOR_BYTES, Video
from ...table.blobs.local import LocalFiles
from ...table.blobs.remote import Range
from ...table.storage.location import local_path
from ..demands import Footprint
from ..policy import Tier, entry_name
from .blocks import BlockStore

PAGE_BYTES = 256 << 10
_REQUEST_PAGES = 16


class VideoFiles:
    def __init__(self, store: BlockStore, column: str):
        self._store = store
        self._column = column
        self._owner = store.owner(column, "pages")
        self.location = store.snapshot.location
        self._local = LocalFiles(self.location)

    def footprints(self) -> list[Footprint]:
        store = self._store
        descriptors = store.footprint(self._column, Tier.SMALL, VIDEO_DESCRIPTOR_BYTES)
        if store.snapshot.is_local:
            return [descriptors]
        size = sum(split.split.side_bytes.get(self._column, 0) for split in store.splits)

        def measure(frames: Ranges) -> float:
            return 1.02 * min(size, frames.total() * size / store.split_bounds[-1] + len(frames.start) * PAGE_BYTES)

        return [descriptors, Footprint(self._owner, Tier.BULK, measure)]

    def _name(self, video: Video, page: int) -> str:
        # Neighbouring pages share their ticket, so that they can be fetched in one request.
        return entry_name("page", self._owner, f"{digest(video, page // _REQUEST_PAGES)}-{page % _REQUEST_PAGES}")

    def read(self, video: Video, start: int, stop: int) -> bytes | memoryview:
        """Those bytes of a video."""
        uri, offset, length = video[:3]
        if (stop := min(stop, length)) <= start:
            return b""
        if self._store.snapshot.is_local:
            return self.read_directly((uri, offset + start, stop - start))
        pages = {page: self._cached(video, page) for page in _pages(start, stop)}
        if missing := [page for page, data in pages.items() if data is None]:
            with runtime.timing("fetch"):
                if not all(self._store.disk.admits(self._name(video, page)) for page in missing):
                    runtime.count("block_misses")
                    return self.read_directly((uri, offset + start, stop - start))
                for request in _requests(missing):
                    pages |= self._fetch(video, request)
        else:
            runtime.count("block_hits")
        parts = [
            data[max(0, start - page * PAGE_BYTES) : stop - page * PAGE_BYTES] for page, data in pages.items() if data
        ]
        return parts[0] if len(parts) == 1 else b"".join(parts)

    def read_directly(self, part: Range) -> bytes:
        """Past the cache."""
        if (path := local_path(part[0])) is None:
            return self._store.snapshot.read_ranges([part])[0]
        runtime.count("bytes_read", part[2])
        return self._local.read(path, *part[1:])

    def stored_index(self, video: Video) -> bytes:
        return self.read_directly((video.uri, video.index_offset, video.index_length)) if video.index_length else b""

    def read_afresh(self, video: Video, start: int, stop: int) -> bytes:
        if (path := local_path(video.uri)) is not None:
            self._local.forget(path)
        else:
            self._store.disk.remove(self._name(video, page) for page in _pages(start, stop))
        return self.read_directly((video.uri, video.offset + start, stop - start))

    def has(self, spans: Iterable[tuple[Video, int, int]]) -> bool:
        """Whether the cache has all those bytes of remote videos."""
        names = (self._name(video, page) for video, start, stop in spans for page in _pages(start, stop))
        return all(self._store.disk.has(name) for name in names)

    def _cached(self, video: Video, page: int) -> memoryview | None:
        return self._store.disk.read(self._name(video, page))

    def _fetch(self, video: Video, pages: list[int]) -> dict[int, memoryview]:
        (uri, offset, length), disk = video[:3], self._store.disk
        with disk.lock(digest(video, pages[0] // _REQUEST_PAGES)):
            found = {page: data for page in pages if (data := self._cached(video, page)) is not None}
            missing = [page for page in pages if page not in found]
            ranges = [
                (uri, offset + page * PAGE_BYTES, min(PAGE_BYTES, length - page * PAGE_BYTES)) for page in missing
            ]
            for page, value in zip(missing, self._store.snapshot.read_ranges(ranges), strict=True):
                disk.put(self._name(video, page), value)
                found[page] = memoryview(value)
            runtime.count("block_misses", bool(missing))
            return found

    def prefetch(self, spans: Iterable[tuple[Video, int, int]]) -> None:
        """Brings those bytes of remote videos into the cache, as far as the policy wants them there."""
        disk = self._store.disk
        wanted: dict[Video, set[int]] = {}
        for video, start, stop in spans:
            wanted.setdefault(video, set()).update(_pages(start, stop))
        requests = []
        for video, pages in wanted.items():
            names = {page: self._name(video, page) for page in sorted(pages)}
            missing = [page for page, name in names.items() if disk.admits(name) and not disk.has(name)]
            requests += [partial(self._fetch, video, request) for request in _requests(missing)]
        if requests:
            runtime.each(lambda fetch: bool(fetch()), requests, self._store.snapshot.useful_threads, "Fetching", 0)


def _pages(start: int, stop: int) -> range:
    return range(start // PAGE_BYTES, -(-stop // PAGE_BYTES))


def _requests(pages: list[int]) -> list[list[int]]:
    requests: dict[int, list[int]] = {}
    for page in pages:
        requests.setdefault(page // _REQUEST_PAGES, []).append(page)
    return list(requests.values())


class CachedVideo:
    """One video."""

    def __init__(self, files: VideoFiles, video: Video):
        self.length = video.length
        self.is_remote = local_path(video.uri) is None
        self.location = files.location
        self._files = files
        self.video = video

    def read(self, start: int, stop: int) -> bytes | memoryview:
        return self._files.read(self.video, start, stop)

    def peek(self, start: int, stop: int) -> bytes | memoryview:
        if self.is_remote and self._files.has([(self.video, start, stop)]):
            return self.read(start, stop)
        return self._files.read_directly((self.video.uri, self.video.offset + start, stop - start))

    def read_afresh(self, start: int, stop: int) -> bytes:
        return self._files.read_afresh(self.video, start, stop)
