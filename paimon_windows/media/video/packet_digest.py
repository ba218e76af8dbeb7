"""A digest of some frames of a video, for which nothing is decoded.

It stays the same when their packets move into another MP4, as LeRobot's do whenever an episode is added to a file.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
import xxhash

from ... import runtime
from ..options import BadValue
from .cuts import Cut, Packets
from .files import VideoFile
from .units import slices_of
from .unproved import Unproved

_READ_BYTES = 8 << 20


class PacketDigests:
    """Of one video. Tables keep these, so the encoding must never change."""

    def __init__(self, file: VideoFile):
        self._file = file

    def of(self, numbers: np.ndarray) -> bytes:
        """The frames may come in any order, and with repeats."""
        cut = None
        if self._packets is not None:
            cut = self._packets.cut(range(int(numbers.min()), int(numbers.max()) + 1))
        if cut is None:
            hasher = xxhash.xxh3_64(self._of_whole_file)
        else:
            hasher = _hashed(cut)
            numbers = numbers - cut.frames.start
        hasher.update(numbers.astype("<i8").tobytes())
        return hasher.digest()

    @cached_property
    def _packets(self) -> Packets | None:
        try:
            return Packets(self._file)
        except (Unproved, BadValue):
            return None

    @cached_property
    def _of_whole_file(self) -> bytes:
        hasher = xxhash.xxh3_64()
        for start in range(0, self._file.length, _READ_BYTES):
            runtime.check()
            hasher.update(self._file.read(start, start + _READ_BYTES))
        return hasher.digest()


def _hashed(cut: Cut) -> xxhash.xxh3_64:
    """Without the parameter sets, delimiters and the like, which some muxers add."""
    track = cut.source.track
    has_units = track.codec in ("h264", "hevc")
    hasher = xxhash.xxh3_64()
    for packet in cut.source.read(cut.packets):
        parts = [packet]
        if has_units:
            parts = slices_of(track.codec, track.configuration, packet) or parts
        for part in parts:
            hasher.update(part)
    return hasher
