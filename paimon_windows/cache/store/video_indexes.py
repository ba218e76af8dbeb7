"""The index of each video of a column. It is made once on a node, and kept in the cache and in memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from ... import runtime
from ...digests import digest
from ...media.options import BadValue, Corrupt
from ...media.video.index import INDEX_VERSION, ChecksumIndex, PacketIndex, VideoIndex, pack_index, unpack_index
from ...media.video.indexing import index_again, index_video
from ...media.video.pyav import require_av
from ...runtime.allowances import INDEXES, Holder
from ...table.blobs.descriptors import Video
from ...table.blobs.video_checksums import checked
from ...table.blobs.videos import open_video
from ..policy import entry_name
from .blocks import BlockStore
from .videos import CachedVideo, VideoFiles

_FAULT_BYTES = 4096  # about what one takes in memory
_COUNTED_WHILE_INDEXING = ("bytes_fetched", "block_misses")


class VideoIndexes:
    """Belongs to one process, and is shared by its threads."""

    def __init__(self, store: BlockStore, files: VideoFiles):
        self._disk = store.disk
        self._snapshot = store.snapshot
        self._files = files
        self._in_memory: Holder[Video, VideoIndex | BadValue] = Holder(INDEXES)
        self._miscounted: set[Video] = set()

    def of(self, videos: Iterable[Video]) -> dict[Video, VideoIndex | BadValue]:
        """Each one's index, or what is wrong with it."""
        found = {}
        missing = []
        for video in videos:
            known = self._known(video)
            if known is None:
                missing.append(video)
            else:
                found[video] = known
        if missing:
            built = runtime.each(self._build, missing, self._snapshot.useful_threads, "Indexing videos", 0)
            found.update(zip(missing, built, strict=True))
        return found

    def by_checksums(self, video: Video, failed: PacketIndex) -> ChecksumIndex:
        """Replaces the index of a video whose packets have failed in the decoder."""
        with self._disk.lock(self._name(video)):
            known = self._known(video)
            if isinstance(known, ChecksumIndex):  # another thread was quicker
                return known
            if video not in self._miscounted:
                with _decodes_uncounted():
                    index = index_again(checked(CachedVideo(self._files, video), failed.crcs), failed)
                if index is not None:
                    self._keep(video, index)
                    return index
                self._miscounted.add(video)
        raise Corrupt("the video is damaged in the group of pictures that holds this frame")

    def _name(self, video: Video) -> str:
        return entry_name("index", "video", digest(video, INDEX_VERSION, require_av().__version__))

    def _known(self, video: Video) -> VideoIndex | BadValue | None:
        if not video.uri:
            return Corrupt("the value is null")
        known = self._in_memory.get(video)
        if known is not None:
            return known
        packed = self._disk.read(self._name(video))
        if packed is None:
            return None
        index = unpack_index(packed)
        return self._in_memory.keep(video, index, index.nbytes)

    def _build(self, video: Video) -> VideoIndex | BadValue:
        with self._disk.lock(self._name(video)):
            known = self._known(video)
            if known is not None:  # another worker or rank was quicker
                return known
            try:
                with _decodes_uncounted():
                    encoded = open_video(self._snapshot, CachedVideo(self._files, video), self._files.read_directly)
                    index = index_video(encoded)
            except BadValue as fault:
                return self._in_memory.keep(video, fault.with_traceback(None), _FAULT_BYTES)
            self._keep(video, index)
            return index

    def _keep(self, video: Video, index: VideoIndex) -> None:
        # With checksums, damage was there before the video was stored. Any other would outlast the file's repair.
        may_be_repaired = isinstance(index, ChecksumIndex) and index.is_damaged and index.crcs is None
        if not may_be_repaired:
            self._disk.put(self._name(video), pack_index(index))
        self._in_memory.keep(video, index, index.nbytes)


@contextmanager
def _decodes_uncounted() -> Iterator[None]:
    """What is decoded for an index is no frame of a batch, but what is fetched for it counts."""
    counters = runtime.Counters()
    try:
        with runtime.Activity(runtime.current_activity(), counters).entered():
            yield
    finally:
        fetches = [(name, count) for name, count in counters.counts if name in _COUNTED_WHILE_INDEXING]
        runtime.add(runtime.Counters(fetches))
