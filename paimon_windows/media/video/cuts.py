"""An MP4's packets, and which of them give some of its frames. Nothing here is proved: `cutter.py` does that."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from .files import VideoFile, read_spans
from .hidden_frames import settled_count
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
        first_frame, packets, stops = self._from_keyframe(int(keyframes[-1]))
        stops = stops[stops >= wanted.stop]
        if not len(stops):
            return None
        return Cut(self, packets[: stops[0] - first_frame], range(first_frame, int(stops[0])))

    def within(self, wanted: range) -> Cut | None:
        """The longest cut that holds no picture but those of wanted frames, not even one that it does not show."""
        is_wanted = (self.numbers >= wanted.start) & (self.numbers < wanted.stop)
        keyframes = np.flatnonzero(self.track.is_key & is_wanted)
        if not len(keyframes):
            return None
        first_frame, packets, stops = self._from_keyframe(int(keyframes[0]))
        packets = packets[: stops[stops <= wanted.stop][-1] - first_frame]
        packets = packets[: len(packets) - self._unsettled_count(packets)]
        if not len(packets):
            return None
        return Cut(self, packets, range(first_frame, first_frame + len(packets)))

    def _from_keyframe(self, keyframe: int) -> tuple[int, np.ndarray, np.ndarray]:
        """Its frame, the packets of that and all later frames, and each frame before which those can end."""
        first_frame = int(self.numbers[keyframe])
        packets = keyframe + np.flatnonzero(self.numbers[keyframe:] >= first_frame)
        highest_so_far = np.maximum.accumulate(self.numbers[packets])
        has_no_gap = highest_so_far - first_frame == np.arange(len(packets))
        return first_frame, packets, highest_so_far[has_no_gap] + 1

    def _unsettled_count(self, packets: np.ndarray) -> int:
        """How many of the last ones must go, so that the others hold no picture of a later frame."""
        is_key = self.track.is_key
        following = packets[-1] + 1
        if self.track.codec not in ("av1", "vp9") or following == len(is_key) or is_key[following]:
            return 0
        last_group = packets[np.flatnonzero(is_key[packets])[-1] :]
        return len(last_group) - settled_count(self.track.codec, self.read(last_group))

    @property
    def has_open_groups(self) -> bool:
        return bool((self._opens_group & self.track.is_key).any())

    def is_clean_start(self, packet: int, data: memoryview) -> bool:
        """Whether a player that seeks to this packet gets all frames from its time on. LeRobot counts on that."""
        if not self.track.is_key[packet] or self._opens_group[packet]:
            return False
        return self.is_seekable_kind(data)

    def is_seekable_kind(self, data: memoryview) -> bool:
        """Of a keyframe. In H.264 only an IDR is: after a seek to another, FFmpeg 5 may drop the file's last frames."""
        track = self.track
        return track.codec != "h264" or is_idr(track.codec, track.configuration, data)

    def read(self, packets: np.ndarray) -> Iterator[memoryview]:
        return read_spans(self.file, self.track.positions[packets], self.track.sizes[packets], _READ_BYTES)
