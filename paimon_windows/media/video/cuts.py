"""An MP4's packets, and which of them give some of its frames. Nothing here is proved: `cutter.py` does that."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from .files import VideoFile, read_spans
from .mp4 import first_video_track
from .units import is_idr
from .unproved import require

_READ_BYTES = 8 << 20


@dataclass(frozen=True)
class Cut:
    """Packets that give `frames` and no others. Those hold the wanted ones, and perhaps spare ones at either end."""

    source: Packets
    packets: np.ndarray
    frames: range
    signature: str | None = None  # if it has one, it may follow any cut with the same in one file


class Packets:
    """Those of an MP4, in the order of decoding. `Unproved` if they cannot be listed.

    `numbers` has the frame of each, going by the order of their stamps. Frames that an edit list hides come before 0,
    or after the last one.
    """

    def __init__(self, file: VideoFile):
        track = first_video_track(file)
        self.file = file
        self.track = track
        require(len(np.unique(track.stamps)) == len(track.stamps))
        ranks = np.argsort(np.argsort(track.stamps))
        self.numbers = ranks - ranks[track.is_shown].min()
        self.delay = int((np.arange(len(ranks)) - ranks).max())  # the most frames by which decoding lags behind
        require(self.delay == 0 or track.codec in ("h264", "hevc"))  # the only ones that reorder their packets
        # In an open group, some packets after the keyframe are shown before it. They need the group before.
        lowest_from_here = np.minimum.accumulate(self.numbers[::-1])[::-1]
        self._opens_group = self.numbers > lowest_from_here

    def cut(self, wanted: range) -> Cut | None:
        """From the last keyframe that is not after the first frame, up to where no frame in between is left to come."""
        keyframes = np.flatnonzero(self.track.is_key & (self.numbers <= wanted.start))
        if not len(keyframes):
            return None
        first_packet = int(keyframes[-1])
        first_frame = int(self.numbers[first_packet])
        packets = first_packet + np.flatnonzero(self.numbers[first_packet:] >= first_frame)

        highest_so_far = np.maximum.accumulate(self.numbers[packets])
        has_no_gap = highest_so_far - first_frame == np.arange(len(packets))
        can_end = has_no_gap & (highest_so_far >= wanted[-1])
        if not can_end.any():
            return None
        count = int(can_end.argmax()) + 1
        return Cut(self, packets[:count], range(first_frame, first_frame + count))

    def is_clean_start(self, packet: int, data: memoryview) -> bool:
        """Whether a player that seeks to this packet gets all frames from its time on. LeRobot counts on that."""
        track = self.track
        if not track.is_key[packet] or self._opens_group[packet]:
            return False
        return track.codec != "h264" or is_idr(track.codec, track.configuration, data)

    def read(self, packets: np.ndarray) -> Iterator[memoryview]:
        return read_spans(self.file, self.track.positions[packets], self.track.sizes[packets], _READ_BYTES)
