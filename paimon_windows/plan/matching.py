"""Finds the samples of a stream that belong to given times.

    samples   o o o o o o o o o o o o o o o o o o o o o      in the table, and in order of time for each key
    sparse    |           |           |           |   |      every few hundredth, and each key's last: in memory

The sparse times say between which two samples a time lies. Only the times in between are then read from the table.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .frames import Ranges
from .times import Clock

SPARSE_STEP = 256
MATCHES = ("previous", "nearest", "linear")
_AROUND_GUESS = np.arange(-1, 3)
_EVENLY = np.linspace(0, 1, 25)

# Takes frames of the stream to their times, in nanoseconds.
Times = Callable[[np.ndarray], np.ndarray]


class Neighbours(NamedTuple):
    """The last sample at or before each time, and the one after it. Beyond a key's ends, both are that end's."""

    earlier: np.ndarray
    later: np.ndarray
    earlier_time: np.ndarray
    later_time: np.ndarray


class SparseTimes:
    """The times of some of a stream's frames, sorted, with each key's first and last among them."""

    def __init__(self, keys: np.ndarray, frames: np.ndarray, times: np.ndarray):
        self._frames = frames
        self.times = times
        self._key_bounds = keys.searchsorted(np.arange(keys[-1] + 2))
        # A key and the rank of a time make one integer, so that one search finds both.
        self._sorted_times = np.sort(times)
        self._width = len(times) + 1
        self._codes = keys * self._width + self._sorted_times.searchsorted(times, "right")

    @property
    def first_times(self) -> np.ndarray:
        """Of each key."""
        return self.times[self._key_bounds[:-1]]

    @property
    def last_times(self) -> np.ndarray:
        return self.times[self._key_bounds[1:] - 1]

    def _around(self, keys: np.ndarray, times: np.ndarray) -> Neighbours:
        after = self._codes.searchsorted(keys * self._width + self._sorted_times.searchsorted(times, "right"), "right")
        low = np.maximum(after - 1, self._key_bounds[keys])
        high = np.minimum(after, self._key_bounds[keys + 1] - 1)
        return Neighbours(self._frames[low], self._frames[high], self.times[low], self.times[high])

    def frames_between(self, keys: np.ndarray, earliest: np.ndarray, latest: np.ndarray) -> Ranges:
        """All frames that a search for any time in those spans may read."""
        return Ranges(self._around(keys, earliest).earlier, self._around(keys, latest).later + 1)

    def search(self, keys: np.ndarray, times: np.ndarray, read: Times) -> Neighbours:
        found = self._around(keys, times)
        is_first_try = True
        while True:
            pending = np.flatnonzero(found.later - found.earlier > 1)
            if not len(pending):
                return found
            low, high, low_time, high_time = (each[pending] for each in found)
            wanted = times[pending]
            if is_first_try:  # on a steady clock, this is all it takes
                guess = low + ((wanted - low_time) / (high_time - low_time) * (high - low)).astype(np.int64)
                probes = np.minimum(np.maximum(guess + _AROUND_GUESS[:, None], low), high)
            else:
                probes = low + (_EVENLY[:, None] * (high - low)).astype(np.int64)
            probed = read(probes.ravel()).reshape(probes.shape)
            frames = np.vstack([low, probes, high])
            known = np.vstack([low_time, probed, high_time])
            at = (probed <= wanted).sum(axis=0) * len(pending) + np.arange(len(pending))
            found.earlier[pending] = frames.take(at)
            found.later[pending] = frames.take(at + len(pending))
            found.earlier_time[pending] = known.take(at)
            found.later_time[pending] = known.take(at + len(pending))
            is_first_try = False


class Matched(NamedTuple):
    """The frame for each time. For "linear", the value lies `blend` of the way from there to the next frame."""

    frames: np.ndarray
    is_pad: np.ndarray
    blend: np.ndarray | None = None
    is_blank: np.ndarray | None = None  # the padding whose frame must not be shown


@dataclass(frozen=True)
class Matcher:
    """A float stands for every time that rounds to it, and two times are equal if they may be. Integers are exact."""

    sparse_times: SparseTimes
    anchor_clock: Clock
    stream_clock: Clock
    match: str
    limits: np.ndarray  # for each key, the nanoseconds beyond which a sample is too far away
    offset: int = 0  # the nanoseconds that put the stream's times on the anchors' clock

    def matches(self, keys: np.ndarray, anchor_times: np.ndarray, seconds: np.ndarray, read: Times) -> Matched:
        """One for each key, stored time of an anchor, and offset from that."""
        target, slack = self._targets(anchor_times, seconds)
        found = self.sparse_times.search(keys, target + slack, read)
        behind = target - found.earlier_time
        ahead = found.later_time - target
        has_earlier = behind >= -slack
        has_later = ahead > slack
        limit = self.limits[keys]
        is_found = has_earlier & (behind - slack <= limit)
        if self.match == "previous":
            if has_earlier.all():
                return Matched(found.earlier, ~is_found)
            # A history that reaches back beyond the first sample repeats it, once the anchor has seen it.
            now, blur = self._targets(anchor_times, np.zeros(len(keys)))
            return Matched(found.earlier, ~is_found, is_blank=~has_earlier & (found.earlier_time > now + blur))
        takes_later = has_later & (ahead < behind - 2 * slack)
        nearest = np.where(takes_later, found.later, found.earlier)
        if self.match == "nearest":
            distance = np.abs(np.where(takes_later, ahead, behind))
            return Matched(nearest, distance - slack > limit)
        is_between = is_found & (behind > slack) & has_later & (ahead - slack <= limit)
        is_found = is_between | (has_earlier & (behind <= slack))
        blend = np.divide(behind, behind + ahead, out=np.zeros(len(keys)), where=is_between)
        return Matched(np.where(is_found, found.earlier, nearest), ~is_found, blend)

    def _targets(self, anchor_times: np.ndarray, seconds: np.ndarray) -> tuple[np.ndarray, np.ndarray | int]:
        """The wanted times in the stream's nanoseconds, and by how many a sample may miss each and be the one meant."""
        anchors = self.anchor_clock
        stream = self.stream_clock
        whole, rest = anchors.parts(anchor_times)
        rest = rest + seconds * 1e9 + 0.5
        shift = np.floor(rest)
        target = whole + shift.astype(np.int64) - self.offset
        if not (anchors.is_float or stream.is_float):
            return target, 0
        blur = anchors.blur(target + self.offset - seconds * 1e9) + stream.blur(target) + np.spacing(np.abs(rest))
        if anchors.dtype == stream.dtype and not self.offset:  # then equal times were stored as equal floats
            blur = np.where(seconds == 0, 0, blur)
        return target, (np.floor(rest + blur) - shift).astype(np.int64)
