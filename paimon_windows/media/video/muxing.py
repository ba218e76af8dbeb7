"""MP4 files that are made of another video's packets, without decoding."""

from __future__ import annotations

import struct
import tempfile
import weakref
from collections.abc import Sequence
from fractions import Fraction
from typing import IO, TYPE_CHECKING

from ... import runtime
from .bits import parameter_sets
from .containers import Container
from .cuts import Cut, Packets
from .files import LocalVideo, VideoFile
from .frames import matrix_for
from .mp4 import Mp4Track, matrix_position
from .pyav import require_av
from .units import read_head
from .unproved import Unproved, require

if TYPE_CHECKING:
    import av

_MP4_CODECS = ("av1", "h264", "hevc", "vp9")
_LEAD_TICKS = 1 << 17  # of the first stamp in a temporary MP4, so that no frame is shown before it is decoded


class Mp4Writer:
    """Frame n of its file is shown at `n / rate`, whatever the stamps were. Its description is that of `like`.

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

    def add(self, cut: Cut, states_settings: bool = False) -> None:
        """Where the cuts' settings differ, each `states_settings` at every start, since a player may seek to any."""
        source = cut.source
        packets = cut.packets
        places = (source.numbers[packets] - cut.frames.start + self.frames).tolist()
        for number, data, place in zip(packets.tolist(), source.read(packets), places, strict=True):
            runtime.check()
            is_first = number == packets[0]
            is_start = is_first or source.is_clean_start(number, data)
            if is_start and states_settings:
                data = _with_parameter_sets(source.track, data)
            if is_first and self.frames:
                is_start = source.is_seekable_kind(data)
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


def _with_parameter_sets(track: Mp4Track, packet: memoryview) -> memoryview:
    """The keyframes of AV1 and VP9 always have their settings."""
    if not track.configuration or read_head(track.codec, track.configuration, packet).parameters:
        return packet
    units = [len(unit).to_bytes(4) + unit for unit in parameter_sets(track.codec, track.configuration)]
    return memoryview(b"".join([*units, packet]))


def _stream_like(output: av.container.OutputContainer, source: Container) -> av.VideoStream:
    return output.add_stream_from_template(source.track, True)


def write_cut(file: IO[bytes], cut: Cut, rate: Fraction) -> int:
    """Writes an MP4 of its own. Returns its `Mp4Writer.longest_seek`."""
    writer = Mp4Writer(file, cut.source, rate)
    try:
        writer.add(cut)
    finally:
        writer.close()
    return writer.longest_seek


def write_splice(file: IO[bytes], cuts: Sequence[Cut], like: Packets, rate: Fraction) -> int:
    """As `write_cut`, for cuts with one codec and different settings. None lags further behind than `like`."""
    writer = Mp4Writer(file, like, rate)
    try:
        for cut in cuts:
            writer.add(cut, states_settings=True)
    finally:
        writer.close()
    return writer.longest_seek


def write_orientation(file: IO[bytes], orientation: int) -> None:
    """Into a finished MP4 of a single track."""
    file.flush()
    file.seek(matrix_position(LocalVideo(file)))
    file.write(struct.pack(">9i", *matrix_for(orientation)))
    file.flush()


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
