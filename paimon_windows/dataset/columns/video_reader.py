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
from ...table.blobs.video_checksums import checked

# About what a decoder holds.
_DECODER_BYTES = 1 << 20
_DECODER_BYTES_A_PIXEL = 24

_Purpose = str | Video  # what a decoder can be used for: the packets that have a signature, or one video


class ColumnVideos:
    """Belongs to one process, and is shared by its threads."""

    def __init__(self, store: BlockStore, column: str):
        self.files = VideoFiles(store, column)
        self.indexes = VideoIndexes(store, self.files)
        self._idle: Holder[tuple[_Purpose, int], VideoDecoder] = Holder(DECODERS)

    def pixels(self, video: Video, index: VideoIndex, wanted: list[int]) -> Iterator[tuple[int, np.ndarray | BadValue]]:
        """Each of the `wanted` frames, which are sorted and distinct, as `(H, W, C)`; or what is wrong with it."""
        file = checked(CachedVideo(self.files, video), index.crcs)

        def fallback() -> ChecksumDecoder:
            assert isinstance(index, PacketIndex)
            return ChecksumDecoder(file, self.indexes.by_checksums(video, index))

        reader = VideoReader(file, index, fallback, self._take_idle(_purpose(video, index)))
        yield from reader.pixels(wanted)
        if reader.decoder is not None:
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
