"""Decodes a container from where it is, and tells which frames are damaged. This is what defines a frame's number."""

from __future__ import annotations

from collections.abc import Iterator
from enum import StrEnum
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

from ... import runtime
from .containers import Container
from .pyav import require_av
from .references import References

if TYPE_CHECKING:
    import av

NO_STAMP = -(2**63)
_MOST_DELAY = 64  # how many packets a keyframe's frame may come after its own


class Losses(StrEnum):
    """What becomes of the pictures of HEVC that are predicted from one that is lost."""

    DAMAGED = "damaged"  # they count, and have no pixels. Those before the first whole picture do not count
    KEPT = "kept"  # they count, and are what FFmpeg makes of them
    DROPPED = "dropped"  # they do not count


class PlayedFrame(NamedTuple):
    frame: av.VideoFrame | None  # None in place of a damaged one. Its `pts` is the number of its packet
    seek_stamp: int  # by which to seek to it, or NO_STAMP if it is no keyframe


_FAILED_PACKET = PlayedFrame(None, NO_STAMP)


class _LostPictures:
    """Tells which frames need a picture that is lost, on every FFmpeg alike."""

    def __init__(self, container: Container, losses: Losses):
        self.has_any = False
        self._losses = losses
        self._is_hevc = container.codec_name == "hevc"
        self._references = None
        if self._is_hevc and losses != Losses.KEPT:
            self._references = References(container.codec.extradata or b"")
        self._lacking: set[int] = set()  # packet numbers
        self._has_whole_frame = False

    def note(self, packet: av.Packet, number: int) -> None:
        if self._references is not None and self._references.lacks_one(memoryview(packet)):
            self._lacking.add(number)

    def fate_of(self, frame: av.VideoFrame, number: int) -> Losses:
        """`number` is that of its packet. A whole frame is kept."""
        needs_lost_one = self._references is not None and (number in self._lacking or frame.is_corrupt)
        if not needs_lost_one:
            self._has_whole_frame = True
            return Losses.KEPT
        self._lacking.discard(number)
        self.has_any = True
        return self._losses if self._has_whole_frame else Losses.DROPPED

    def is_otherwise_corrupt(self, frame: av.VideoFrame) -> bool:
        """In HEVC the flag means nothing else, and earlier FFmpegs never set it."""
        return bool(frame.is_corrupt) and not self._is_hevc


class _Damage:
    """Lasts from a fault up to the next keyframe after it. All numbers are those of packets."""

    def __init__(self) -> None:
        self.latest_fault = -1
        self.failed: set[int] = set()  # those that have raised an error, and given no frame so far
        self._first_spoilt = 0

    def note_fault(self, number: int, first_spoilt: int) -> None:
        if self.latest_fault < 0:
            self._first_spoilt = first_spoilt
        self.latest_fault = max(self.latest_fault, number)

    def spoils(self, number: int) -> bool:
        return self.latest_fault >= 0 and number >= self._first_spoilt

    def end(self) -> list[PlayedFrame]:
        """Returns what stands in for the frames of the packets that have failed."""
        stand_ins = [_FAILED_PACKET for _ in self.failed]
        self.latest_fault = -1
        self.failed = set()
        return stand_ins


class Playback:
    """Iterates over what decoding gives from here on. Frames are damaged from a fault up to the next keyframe after it.

    A packet that fails keeps its place, unless no frame has come before it: then the video was only cut there.
    """

    def __init__(self, container: Container, losses: Losses):
        self._container = container
        self._lost = _LostPictures(container, losses)
        self._damage = _Damage()
        self._seek_stamps: dict[int, int] = {}  # of the latest keyframes, by the number of their packet
        self._latest_keyframe = 0
        self._has_begun = False
        av = require_av()
        self._ffmpeg_error = av.FFmpegError
        # As MPEG-TS does.
        self._seeks_by_decoding_time = bool(container.av.format.flags & av.format.Flags.ts_discont.value)

    @property
    def has_losses(self) -> bool:
        """Whether `losses` has made a difference so far."""
        return self._lost.has_any

    def __iter__(self) -> Iterator[PlayedFrame]:
        draining = [None]
        for number, packet in enumerate(chain(self._container.packets(), draining)):
            runtime.check()
            for frame in self._decode(packet, number):
                yield from self._outputs_for(frame, number if frame.pts is None else frame.pts)
        yield from self._damage.end()

    def _decode(self, packet: av.Packet | None, number: int) -> list[av.VideoFrame]:
        if packet is not None:
            self._note(packet, number)
            packet.pts = number  # comes back on its frame
        try:
            frames: list[av.VideoFrame] = self._container.codec.decode(packet)
        except self._ffmpeg_error:
            frames = []
            if self._has_begun and packet is not None and not packet.is_discard:
                self._damage.note_fault(number, first_spoilt=self._latest_keyframe)
                self._damage.failed.add(number)
        self._container.raise_failure()
        return frames

    def _note(self, packet: av.Packet, number: int) -> None:
        self._lost.note(packet, number)
        if packet.is_keyframe:
            stamp = packet.pts
            if stamp is None or self._seeks_by_decoding_time:
                stamp = packet.dts
            self._seek_stamps[number] = NO_STAMP if stamp is None else stamp
            self._latest_keyframe = number
            self._has_begun = True
        self._seek_stamps.pop(number - _MOST_DELAY, None)

    def _outputs_for(self, frame: av.VideoFrame, packet: int) -> Iterator[PlayedFrame]:
        fate = self._lost.fate_of(frame, packet)
        if fate == Losses.DROPPED:
            return
        self._has_begun = True
        damage = self._damage
        damage.failed.discard(packet)

        seek_stamp = NO_STAMP
        if frame.key_frame and packet in self._seek_stamps:
            seek_stamp = self._seek_stamps[packet]
            if packet > damage.latest_fault:
                yield from damage.end()

        is_corrupt = self._lost.is_otherwise_corrupt(frame)
        if is_corrupt:
            damage.note_fault(packet, first_spoilt=0)
        if is_corrupt or fate == Losses.DAMAGED or damage.spoils(packet):
            yield PlayedFrame(None, seek_stamp)
        else:
            yield PlayedFrame(frame, seek_stamp)
