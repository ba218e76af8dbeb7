"""Some frames of a video as a video of their own: its packets where that is exact, and else encoded without loss."""

from __future__ import annotations

import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from itertools import chain
from typing import IO, NamedTuple

import numpy as np

from ..pixels import UPRIGHT
from . import lossless
from .containers import Container
from .cuts import Cut, Packets
from .encoded import EncodedVideo
from .files import LocalVideo
from .frames import Converter, DecodedFrame, checksum
from .index import PacketIndex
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

    def exact_cut(self, numbers: Sequence[int], may_have_spares: bool, onlooker: Onlooker = NOBODY) -> Cut | None:
        """Packets that decode to exactly those frames, or with `may_have_spares` to some more at either end."""
        wanted = range(numbers[0], numbers[0] + len(numbers))
        if list(numbers) != list(wanted):
            return None
        cut = self._cut(wanted)
        if cut is None or (cut.frames != wanted and not may_have_spares):
            return None

        if self._starts_cleanly(cut):
            cut = replace(cut, signature=self._signature(cut))
            self._decode_some(wanted, onlooker)
            if self.reader.index is not None:  # else the packets have just failed
                return cut
        if self._gives_same_frames(cut, wanted, onlooker):
            return cut
        self._packets = None  # to try each later cut, too, would decode the video from its start each time
        return None

    def playable_cut(self, wanted: range, codecs: Collection[str]) -> Cut | None:
        """For a player of those codecs. It decodes nothing, and goes by the stored keyframes or else by the headers."""
        if self._packets is None or self._packets.track.codec not in codecs:
            return None
        if not self._are_packets_in_order:
            return None
        return self._cut(wanted)

    @cached_property
    def _packets(self) -> Packets | None:
        """None if they do not go into an MP4."""
        with suppress(Unproved):
            return Packets(self.video.file)
        with suppress(Unproved):
            return Packets(as_temporary_mp4(self.video.file))
        return None

    def _cut(self, wanted: range) -> Cut | None:
        # Some players ignore a rotation, and others a mirror. Only turned pixels are upright in all.
        if self.video.orientation != UPRIGHT or self._packets is None:
            return None
        cut = self._packets.cut(wanted)
        if cut is None or self._lacks_a_picture(cut):
            return None
        return cut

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

    def _decode_some(self, wanted: range, onlooker: Onlooker) -> None:
        """The first frame tries out the start. Keyframes, which are cheap, stand in for the others of a sample."""
        index = self.reader.index
        assert index is not None
        numbers = [wanted[place] for place in onlooker.sample(len(wanted))]
        if len(numbers) < len(wanted):
            keyframes = {index.frames_of(index.group_of(number)).start for number in numbers}
            numbers = sorted({max(wanted.start, keyframe) for keyframe in keyframes})
        places = [number - wanted.start for number in numbers]
        for _ in onlooker.watch(self.reader.frames(numbers), places, len(wanted)):
            pass

    def _gives_same_frames(self, cut: Cut, wanted: range, onlooker: Onlooker) -> bool:
        """Decodes the cut on its own, and holds its frames and their times against the video's."""
        originals = onlooker.watch(self.reader.frames(wanted), range(len(wanted)), len(wanted))
        converter = Converter()
        with tempfile.TemporaryFile() as file, suppress(require_av().FFmpegError):
            write_cut(file, cut, _ANY_RATE)
            copy = Container(LocalVideo(file))
            count = 0
            for frame in copy.av.decode(copy.track):
                if frame.pts is None or frame.pts * frame.time_base * _ANY_RATE != count:
                    return False
                is_wanted = cut.frames.start + count in wanted
                if is_wanted and checksum(converter.pixels(frame)) != checksum(next(originals).pixels()):
                    return False
                count += 1
            return count == len(cut.frames)
        return False


def _first_packet(cut: Cut) -> memoryview:
    return next(cut.source.read(cut.packets[:1]))


class Shot(NamedTuple):
    """Some frames of one video, in any order and perhaps with repeats."""

    cutter: Cutter
    numbers: list[int]


class WrittenClip(NamedTuple):
    is_encoded: bool
    longest_seek: int  # as `Mp4Writer` has it


def write_clip(file: IO[bytes], shots: Sequence[Shot], rate: Fraction, onlooker: Onlooker = NOBODY) -> WrittenClip:
    """Writes an MP4 that has exactly the frames of those shots, upright and at that rate."""
    is_one_video = len(shots) == 1
    if is_one_video:
        cut = shots[0].cutter.exact_cut(shots[0].numbers, may_have_spares=False, onlooker=onlooker)
        if cut is not None:
            return WrittenClip(is_encoded=False, longest_seek=write_cut(file, cut, rate))
    length = sum(len(shot.numbers) for shot in shots)
    frames = chain.from_iterable(shot.cutter.reader.frames(shot.numbers) for shot in shots)
    lossless.encode(file, onlooker.watch(frames, range(length), length), rate, is_one_video)
    return WrittenClip(is_encoded=True, longest_seek=0)
