"""A video's packets, cut by frame number, and MP4 files that are made of them without decoding."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import IO, Any

import numpy as np

from ... import runtime
from . import Unproved, VideoFile, require_av
from .containers import Container
from .mp4 import first_video_track
from .units import is_idr

_READ_BYTES = 8 << 20


@dataclass(frozen=True)
class Cut:
    """Packets that give `frames` and no others. Those hold the wanted ones, and perhaps spare ones at either end."""

    packets: np.ndarray
    frames: range


class Packets:
    """Those of an MP4, in the order of decoding. `Unproved` if they cannot be listed.

    `numbers` has the frame of each, going by the order of their stamps. That is a guess, which callers have to prove.
    Frames that an edit list hides come before 0, or after the last one.
    """

    def __init__(self, file: VideoFile):
        self.file = file
        self.track = track = first_video_track(file)
        ranks = np.argsort(np.argsort(track.stamps))
        if len(np.unique(track.stamps)) < len(ranks):
            raise Unproved
        self.numbers = ranks - ranks[track.is_shown].min()
        self.delay = int((np.arange(len(ranks)) - ranks).max())  # the most frames by which decoding lags behind
        if self.delay and track.codec not in ("h264", "hevc"):  # the only ones that reorder their packets
            raise Unproved
        # In an open group, some packets after the keyframe are shown before it. They need the group before.
        self._opens_group = self.numbers > np.minimum.accumulate(self.numbers[::-1])[::-1]

    def cut(self, wanted: range) -> Cut | None:
        """From the last keyframe that is not after the first frame, up to where no frame in between is left to come."""
        if not len(keyframes := np.flatnonzero(self.track.is_key & (self.numbers <= wanted.start))):
            return None
        start, low = int(keyframes[-1]), int(self.numbers[keyframes[-1]])
        packets = start + np.flatnonzero(self.numbers[start:] >= low)
        highest = np.maximum.accumulate(self.numbers[packets])
        can_end = (highest >= wanted[-1]) & (highest - low == np.arange(len(packets)))
        count = int(can_end.argmax()) + 1
        return Cut(packets[:count], range(low, low + count)) if can_end.any() else None

    def is_clean_start(self, packet: int, data: memoryview) -> bool:
        """Whether a player that seeks to this packet gets all frames from its time on. LeRobot counts on that."""
        track = self.track
        is_closed = track.is_key[packet] and not self._opens_group[packet]
        return bool(is_closed and (track.codec != "h264" or is_idr(track.codec, track.configuration, data)))

    def read(self, packets: np.ndarray) -> Iterator[memoryview]:
        starts, sizes = self.track.positions[packets], self.track.sizes[packets]
        last, low, data = int((starts + sizes).max(initial=0)), 0, memoryview(b"")
        for start, size in zip(starts.tolist(), sizes.tolist(), strict=True):
            if start < low or start + size > low + len(data):
                low, data = start, memoryview(self.file.read(start, max(start + size, min(last, start + _READ_BYTES))))
            yield data[start - low : start - low + size]


class Mp4Writer:
    """Frame n of its file is shown at `n / rate`, whatever the stamps were. All packets are encoded as `like` is.

    Only clean starts stay keyframes. `longest_seek` is the most frames that a player has to decode as a result.
    """

    def __init__(self, file: IO[bytes], like: Packets, rate: Fraction):
        self.frames = self.size = self.longest_seek = 0
        self._last_start, self._has_lost_keyframe = 0, False
        self.delay, self._step = like.delay, 1 / rate
        self._file, self._container = file, require_av().open(file, "w", format="mp4")
        self._stream = stream_like(self._container, Container(like.file))
        self._stream.time_base = self._step

    def add(self, source: Packets, packets: np.ndarray) -> None:
        """Their frames are consecutive, and follow those that it has."""
        av, numbers = require_av(), source.numbers[packets]
        places = (numbers - numbers.min(initial=2**62) + self.frames).tolist()
        for number, data, place in zip(packets.tolist(), source.read(packets), places, strict=True):
            runtime.check()
            if is_key := not self.frames or source.is_clean_start(number, data):
                self._last_start, self._has_lost_keyframe = self.frames, False
            elif self._has_lost_keyframe or source.track.is_key[number]:
                self.longest_seek = max(self.longest_seek, self.frames + 1 - self._last_start)
                self._has_lost_keyframe = True
            packet = av.Packet(len(data))
            packet.update(data)
            packet.stream, packet.time_base, packet.is_keyframe = self._stream, self._step, is_key
            packet.pts, packet.dts, packet.duration = place, self.frames - self.delay, 1
            self._container.mux(packet)
            self.frames, self.size = self.frames + 1, self.size + len(data)

    def close(self) -> None:
        self._container.close()
        self._file.flush()


def stream_like(output: Any, source: Container) -> Any:
    return output.add_stream_from_template(source.track, True)


def write_cut(file: IO[bytes], source: Packets, cut: Cut, rate: Fraction) -> None:
    writer = Mp4Writer(file, source, rate)
    try:
        writer.add(source, cut.packets)
    finally:
        writer.close()
