"""MP4 files that are made of another video's packets, without decoding."""

from __future__ import annotations

import tempfile
import weakref
from fractions import Fraction
from typing import IO, TYPE_CHECKING

import numpy as np

from ... import runtime
from .containers import Container
from .cuts import Cut, Packets
from .files import LocalVideo, VideoFile
from .pyav import require_av
from .unproved import Unproved, require

if TYPE_CHECKING:
    import av

_MP4_CODECS = ("av1", "h264", "hevc", "vp9")
_LEAD_TICKS = 1 << 17  # of the first stamp in a temporary MP4, so that no frame is shown before it is decoded


class Mp4Writer:
    """Frame n of its file is shown at `n / rate`, whatever the stamps were. All packets are encoded as `like` is.

    Only clean starts stay keyframes. `longest_seek` is the most frames that a player has to decode as a result.
    """

    def __init__(self, file: IO[bytes], like: Packets, rate: Fraction):
        self.frames = 0
        self.size = 0
        self.longest_seek = 0
        self.delay = like.delay
        self._last_start = 0
        self._has_lost_keyframe = False  # since the last start
        self._av = require_av()
        self._file = file
        self._frame_time = 1 / rate
        self._container = self._av.open(file, "w", format="mp4")
        self._stream = _stream_like(self._container, Container(like.file))
        self._stream.time_base = self._frame_time

    def add(self, source: Packets, packets: np.ndarray) -> None:
        """Their frames are consecutive, and follow those that it has."""
        if not len(packets):
            return
        numbers = source.numbers[packets]
        places = (numbers - numbers.min() + self.frames).tolist()
        for number, data, place in zip(packets.tolist(), source.read(packets), places, strict=True):
            runtime.check()
            is_start = self.frames == 0 or source.is_clean_start(number, data)
            if is_start:
                self._last_start = self.frames
                self._has_lost_keyframe = False
            elif self._has_lost_keyframe or source.track.is_key[number]:
                self.longest_seek = max(self.longest_seek, self.frames + 1 - self._last_start)
                self._has_lost_keyframe = True
            self._mux(data, place, is_start)

    def _mux(self, data: memoryview, place: int, is_keyframe: bool) -> None:
        packet = self._av.Packet(len(data))
        packet.update(data)
        packet.stream = self._stream
        packet.time_base = self._frame_time
        packet.is_keyframe = is_keyframe
        packet.pts = place
        packet.dts = self.frames - self.delay
        packet.duration = 1
        self._container.mux(packet)
        self.frames += 1
        self.size += len(data)

    def close(self) -> None:
        self._container.close()
        self._file.flush()


def _stream_like(output: av.container.OutputContainer, source: Container) -> av.VideoStream:
    return output.add_stream_from_template(source.track, True)


def write_cut(file: IO[bytes], cut: Cut, rate: Fraction) -> int:
    """Writes an MP4 of its own. Returns its `Mp4Writer.longest_seek`."""
    writer = Mp4Writer(file, cut.source, rate)
    try:
        writer.add(cut.source, cut.packets)
    finally:
        writer.close()
    return writer.longest_seek


def as_temporary_mp4(file: VideoFile) -> LocalVideo:
    """The packets of a video in another container. `Unproved` if they do not go into an MP4."""
    av = require_av()
    source = Container(file)
    require(source.codec_name in _MP4_CODECS)
    copy = tempfile.TemporaryFile()  # noqa: SIM115
    try:
        with source.reading(), av.open(copy, "w", format="mp4", options={"use_editlist": "0"}) as output:
            _copy_packets(source, output)
        copy.flush()
    except BaseException as error:
        copy.close()
        if isinstance(error, av.FFmpegError):
            raise Unproved from None
        raise
    video = LocalVideo(copy)
    weakref.finalize(video, copy.close)
    return video


def _copy_packets(source: Container, output: av.container.OutputContainer) -> None:
    """Only the order of the stamps counts, and some containers have none for decoding."""
    stream = _stream_like(output, source)
    first_stamp = 0
    for number, packet in enumerate(source.packets()):
        runtime.check()
        require(packet.pts is not None)
        if number == 0:
            first_stamp = packet.pts
        packet.stream = stream
        packet.dts = number
        packet.pts = packet.pts - first_stamp + _LEAD_TICKS
        output.mux(packet)
