"""Finds the packets of a video that give exactly some of its frames, and proves that they do."""

from __future__ import annotations

import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from typing import IO

import numpy as np

from ..pixels import UPRIGHT
from .containers import Container
from .cuts import Cut, Packets
from .encoded import EncodedVideo
from .files import LocalVideo
from .frames import Converter, DecodedFrame, checksum
from .index import PacketIndex
from .indexing import index_by_checksums
from .muxing import as_temporary_mp4, write_cut
from .packet_proofs import require_a_frame_for_each_packet
from .packets import thinned
from .pyav import require_av
from .reader import VideoReader
from .references import References
from .units import is_idr
from .unproved import Unproved

_ANY_RATE = Fraction(30)  # of the MP4 in which a cut is tried out


class Onlooker:
    """Sees the frames that are decoded for a clip, so that they need not be decoded again. This one wants none."""

    def sample(self, length: int) -> list[int]:
        """The places of the frames that it wants to see of a clip whose packets are copied. The first is 0."""
        return [0]

    def watch(self, frames: Iterator[DecodedFrame], places: Sequence[int], length: int) -> Iterator[DecodedFrame]:
        """Passes on the frames at those places of a clip. A later call for the same clip starts over."""
        return frames


NOBODY = Onlooker()


class Cutter:
    """Belongs to one video, and to one thread. It is quickest if each cut comes after the one before."""

    def __init__(self, video: EncodedVideo):
        self.video = video

    @cached_property
    def reader(self) -> VideoReader:
        return VideoReader.for_one_pass(self.video)

    @cached_property
    def frame_count(self) -> int:
        """A video without an index of its packets is decoded for it."""
        index = self.reader.index
        if index is None:
            return len(index_by_checksums(self.video))
        return len(index)

    @property
    def has_open_groups(self) -> bool:
        return self._packets is not None and self._packets.has_open_groups

    def is_inside_group(self, frame: int) -> bool:
        """Whether there is such a frame, and it needs earlier ones."""
        packets = self._packets
        return packets is not None and bool(((packets.numbers == frame) & ~packets.track.is_key).any())

    def is_all(self, wanted: range) -> bool:
        """Whether the video has no other frame, not even one that its edit list hides."""
        if wanted.start > 0:
            return False
        packets = self._packets
        if packets is not None and (packets.track.hides_packets or len(packets.numbers) > len(wanted)):
            return False
        return len(wanted) == self.frame_count

    def exact_cut(self, wanted: range, onlooker: Onlooker = NOBODY) -> Cut | None:
        """Packets that decode to exactly those frames, and hold no other."""
        cut = self._within(wanted)
        if cut is None or cut.frames != wanted:
            return None
        return self._proved(cut, onlooker)

    def longest_cut(self, wanted: range) -> Cut | None:
        """The same, for all of those frames but some at either end, which need frames that are not wanted."""
        cut = self._within(wanted)
        if cut is None:
            return None
        return self._proved(cut, NOBODY)

    def show(self, wanted: range, onlooker: Onlooker) -> None:
        """Decodes what the onlooker wants to see. Keyframes, which are cheap, stand in for the others of a sample."""
        index = self.reader.index
        numbers = [wanted[place] for place in onlooker.sample(len(wanted))]
        if index is not None and len(numbers) < len(wanted):
            keyframes = {index.frames_of(index.group_of(number)).start for number in numbers}
            numbers = sorted({max(wanted.start, keyframe) for keyframe in keyframes})
        places = [number - wanted.start for number in numbers]
        for _ in onlooker.watch(self.reader.frames(numbers), places, len(wanted)):
            pass

    def is_shown_by(self, file: IO[bytes], frames: Sequence[int], rate: Fraction, onlooker: Onlooker = NOBODY) -> bool:
        """Decodes that video, and holds its frames against those of this one, and their times against the rate."""
        originals = onlooker.watch(self.reader.frames(frames), range(len(frames)), len(frames))
        return shows_exactly(file, originals, len(frames), rate)

    def playable_cut(self, wanted: range, codecs: Collection[str]) -> Cut | None:
        """For a player of those codecs. It decodes nothing, and goes by the stored keyframes or else by the headers."""
        if self._packets is None or self._packets.track.codec not in codecs:
            return None
        if not self._are_packets_in_order or self.video.orientation != UPRIGHT:
            return None
        return self._if_complete(self._packets.cut(wanted))

    @cached_property
    def _packets(self) -> Packets | None:
        """None if they do not go into an MP4."""
        with suppress(Unproved):
            return Packets(self.video.file)
        with suppress(Unproved):
            return Packets(as_temporary_mp4(self.video.file))
        return None

    def _within(self, wanted: range) -> Cut | None:
        if self._packets is None:
            return None
        return self._if_complete(self._packets.within(wanted))

    def _if_complete(self, cut: Cut | None) -> Cut | None:
        if cut is None or self._lacks_a_picture(cut):
            return None
        return cut

    def _proved(self, cut: Cut, onlooker: Onlooker) -> Cut | None:
        if self._starts_cleanly(cut):
            cut = replace(cut, signature=self._signature(cut))
            self.show(cut.frames, onlooker)  # whose first frame tries out the start
            if self.reader.index is not None:  # else the packets have just failed
                return cut
        with tempfile.TemporaryFile() as file, suppress(require_av().FFmpegError):
            write_cut(file, cut, _ANY_RATE)
            if self.is_shown_by(file, cut.frames, _ANY_RATE, onlooker):
                return cut
        self._packets = None  # to try each later cut, too, would decode the video from its start each time
        return None

    def _lacks_a_picture(self, cut: Cut) -> bool:
        """Whether its packets need a lost one, so that another FFmpeg would make other frames of them."""
        track = cut.source.track
        was_surveyed_whole = self.video.crcs is not None and self.video.keyframes is not None
        if was_surveyed_whole or track.codec != "hevc":
            return False
        return any(map(References(track.configuration).lacks_one, cut.source.read(cut.packets)))

    @cached_property
    def _are_packets_in_order(self) -> bool:
        """Whether each is one frame, in the order of their stamps. Without stored keyframes, this reads them all."""
        packets = self._packets
        assert packets is not None
        if self.video.keyframes is not None:
            listed = thinned(packets.numbers[packets.track.is_key & packets.track.is_shown])
            return np.array_equal(self.video.keyframes[:, 0], listed)
        try:
            require_a_frame_for_each_packet(packets.file, packets.track)
        except Unproved:
            return False
        return True

    def _starts_cleanly(self, cut: Cut) -> bool:
        """Whether the index shows that the cut decodes on its own."""
        index = self.reader.index
        if not isinstance(index, PacketIndex):
            return False
        stream = index.stream
        if not stream.has_units:
            return True
        # Only the video's first packet may have told the decoder what it has to know.
        head = stream.head_of(_first_packet(cut))
        has_parameters = bool(head.parameters) or stream.parameters == b""
        return head.is_entry and has_parameters and head.old_encoder == stream.old_encoder

    def _signature(self, cut: Cut) -> str | None:
        """Of a cut that starts cleanly."""
        index = self.reader.index
        assert isinstance(index, PacketIndex)
        stream = index.stream
        if stream.has_units and not is_idr(stream.codec, stream.extradata, _first_packet(cut)):
            return None
        return stream.signature


def shows_exactly(file: IO[bytes], originals: Iterator[DecodedFrame], length: int, rate: Fraction) -> bool:
    """Whether that video decodes to those frames and no others, at that rate."""
    converter = Converter()
    with suppress(require_av().FFmpegError):
        copy = Container(LocalVideo(file))
        count = 0
        for frame in copy.av.decode(copy.track):
            if count == length or frame.pts is None or round(frame.pts * frame.time_base * rate) != count:
                return False
            if checksum(converter.pixels(frame)) != checksum(next(originals).pixels()):
                return False
            count += 1
        return count == length
    return False


def _first_packet(cut: Cut) -> memoryview:
    return next(cut.source.read(cut.packets[:1]))
