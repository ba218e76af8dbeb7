"""Reads the videos of one column through the cache, with decoders that are kept between batches."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ...cache.store.blocks import BlockStore
from ...cache.store.video_indexes import VideoIndexes
from ...cache.store.videos import CachedVideo, VideoFiles
from ...media.options import BadValue
from ...media.video.checksums import ChecksumDecoder
from ...media.video.index import PacketIndex, VideoIndex
from ...media.video.reader import VideoDecoder, VideoReader
from ...runtime.allowances import DECODERS, Holder
from ...table.blobs.descriptors import Video
from ...table.blobs.reader import BlobReader
from ...table.blobs.video_checksums import BLOCK_BYTES, StoredBytes, checked
from ...table.blobs.videos import UncachedVideo
from .in_order import Handover

# About what a decoder holds.
_DECODER_BYTES = 1 << 20
_DECODER_BYTES_A_PIXEL = 24
_MOST_AHEAD_BYTES = 4 << 20

NumberedPixels = Iterator[tuple[int, np.ndarray | BadValue]]
_Purpose = str | Video  # what a decoder can be used for: the packets that have a signature, or one video


class _VideoReadAhead(UncachedVideo):
    def __init__(self, files: BlobReader, video: Video, ahead: int):
        super().__init__(files, video)
        if self.is_remote:
            self._ahead = ahead


class ColumnVideos:
    """Belongs to one process, and is shared by its threads."""

    def __init__(self, store: BlockStore, column: str):
        self.files = VideoFiles(store, column)
        self.indexes = VideoIndexes(store, self.files)
        self._blobs = BlobReader(store.snapshot)
        self._idle: Holder[tuple[_Purpose, int], VideoDecoder] = Holder(DECODERS)

    def read_ahead(self, video: Video, length: int) -> StoredBytes:
        """The video, for a read of about so many bytes in order. Of a remote one, they are fetched together."""
        return _VideoReadAhead(self._blobs, video, min(length + 2 * BLOCK_BYTES, _MOST_AHEAD_BYTES))

    def pixels(
        self,
        video: Video,
        index: VideoIndex,
        wanted: list[int],
        stored: StoredBytes | None = None,
        takes_over: Handover | None = None,
        hands_on: Handover | None = None,
    ) -> NumberedPixels:
        """Each of the `wanted` frames, which are sorted and distinct, as `(H, W, C)`; or what is wrong with it.

        By default its bytes come through the cache, and its decoder from the idle ones, to which it goes back.
        """
        file = checked(stored or CachedVideo(self.files, video), index.crcs)

        def fallback() -> ChecksumDecoder:
            assert isinstance(index, PacketIndex)
            return ChecksumDecoder(file, self.indexes.by_checksums(video, index))

        decoder = None
        if takes_over is not None:
            decoder = takes_over.take(video)
        reader = VideoReader(file, index, fallback, decoder or self._take_idle(_purpose(video, index)))
        yield from reader.pixels(wanted)
        if reader.decoder is None:
            return
        if hands_on is not None:
            hands_on.give(video, reader.decoder)
        else:
            key = (_purpose(video, reader.index), id(reader.decoder))
            self._idle.keep(key, reader.decoder, _DECODER_BYTES + _DECODER_BYTES_A_PIXEL * index.pixels)

    def _take_idle(self, purpose: _Purpose) -> VideoDecoder | None:
        """The one that was used last, which may be in the right place already."""
        for key in reversed(list(self._idle.values)):
            if key[0] == purpose:
                decoder = self._idle.forget(key)
                if decoder is not None:  # else another thread has just taken it
                    return decoder
        return None


def _purpose(video: Video, index: VideoIndex | None) -> _Purpose:
    if isinstance(index, PacketIndex):
        return index.stream.signature
    return video
