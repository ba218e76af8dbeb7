"""The frames of a video, by their numbers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import groupby

import numpy as np

from ..options import BadValue, Corrupt
from .checksums import ChecksumDecoder
from .encoded import EncodedVideo
from .files import VideoFile
from .frames import DecodedFrame
from .in_order import InOrderDecoder
from .index import ChecksumIndex, PacketIndex, VideoIndex
from .indexing import index_by_packets
from .packet_decoder import PacketDecoder
from .unproved import Unproved

VideoDecoder = PacketDecoder | ChecksumDecoder | InOrderDecoder


class VideoReader:
    """Belongs to one thread. It is cheap to make, so a caller with many videos may keep only their `decoder`s.

    Packets that were proved can still fail in the decoder. `index` then becomes None, and `fallback` gives a decoder
    that does without them. It is also what decodes a video that has no index.
    """

    def __init__(
        self,
        file: VideoFile,
        index: VideoIndex | None,
        fallback: Callable[[], ChecksumDecoder | InOrderDecoder],
        decoder: VideoDecoder | None = None,
    ):
        """`decoder` is that of an earlier reader: of this video, or of the packets of one with the same signature."""
        self.index = index
        self.decoder = decoder  # None while it is at work, and so after it has failed
        self._file = file
        self._fallback = fallback
        if isinstance(decoder, PacketDecoder) and isinstance(index, PacketIndex):
            decoder.turn_to(file, index)

    @classmethod
    def for_one_pass(cls, video: EncodedVideo) -> VideoReader:
        """For frames that are read once and in order. It does not decode the whole video only to index it."""
        return cls(video.file, index_by_packets(video), partial(InOrderDecoder, video))

    def pixels(self, wanted: list[int]) -> Iterator[tuple[int, np.ndarray | BadValue]]:
        """Each of the `wanted` frames, which are sorted and distinct, as `(H, W, C)`; or what is wrong with it."""
        pending = dict.fromkeys(wanted)
        try:
            for number, frame in self._decode(wanted):
                result = frame if isinstance(frame, Corrupt) else frame.pixels()
                del pending[number]
                yield number, result
        except BadValue as fault:
            for number in pending:
                yield number, fault

    def frames(self, numbers: Iterable[int]) -> Iterator[DecodedFrame]:
        """One for each number, or a `BadValue`. It is quickest if they ascend, also from one call to the next."""
        for number, repeats in groupby(numbers):
            ((_, frame),) = self._decode([number])
            if isinstance(frame, Corrupt):
                raise frame
            for _ in repeats:
                yield frame

    def _decode(self, wanted: list[int]) -> Iterator[tuple[int, DecodedFrame | Corrupt]]:
        decoder = self.decoder
        self.decoder = None
        pending = dict.fromkeys(wanted)
        try:
            if decoder is None:
                decoder = self._new_decoder()
            for number, frame in decoder.frames(wanted):
                del pending[number]
                yield number, frame
        except Unproved:
            self.index = None
            decoder = self._fallback()
            yield from decoder.frames(list(pending))
        self.decoder = decoder

    def _new_decoder(self) -> VideoDecoder:
        if isinstance(self.index, PacketIndex):
            return PacketDecoder(self._file, self.index)
        if isinstance(self.index, ChecksumIndex):
            return ChecksumDecoder(self._file, self.index)
        return self._fallback()
