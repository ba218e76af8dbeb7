"""Finds a second in which a camera's picture stands still while the robot moves, and decodes few frames for it.

Only pictures decide. Three things say where to look:

- The sizes of the frames, which collapse when a picture repeats.
- Pictures from all through the episode, as far as keyframes make them cheap. They also find a freeze under noise.
- The quietest second of each episode, where the sizes are only somewhat lower. Those are looked at last, the quietest
  first, while they cost little beside decoding everything.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .footage import Footage
from .likeness import are_alike
from .stillness import runs_of

_MOVING_SHARE = 0.7  # of the second's frames
_COLLAPSED = 0.12  # of the usual bytes of a second
_QUIET = 0.85
_USUAL = 0.9  # the quantile of those, as the camera may be frozen most of the time
_KEYFRAMES_TO_A_SAMPLE = 8
_LEAD_FRAMES = 8  # in which a codec goes on refining a picture that has frozen, so that the sizes collapse late
_PICTURES_KEPT = 16


class Suspicion(NamedTuple):
    """A second of some footage whose frames are smaller than usual."""

    ratio: float  # of its bytes to the usual
    cost: int  # the most frames that it takes to decode it
    rows: range  # of the episode: the second, and some frames before it
    start: int  # of the second, among those


class FreezeSearch:
    """`is_moving` tells for each step from one of the episode's frames to the next whether the robot moves."""

    def __init__(self, footage: Footage, is_moving: np.ndarray, fps: float):
        self._footage = footage
        self._steps = max(math.floor(fps + 1e-6), 1)  # from the first frame to the last of over a second
        own_steps = is_moving[footage.rows.start : footage.rows.stop - 1]
        # For each place at which a second could start.
        self._is_eligible = _sums(own_steps, self._steps) >= _MOVING_SHARE * self._steps
        self._has_long_groups = footage.keyframe_interval > _KEYFRAMES_TO_A_SAMPLE / 2
        self._picture = lru_cache(_PICTURES_KEPT)(footage.picture)
        self.suspicion: Suspicion | None = None

    def finds_one(self) -> bool:
        """If it does not, it may leave a `suspicion`."""
        if not self._is_eligible.any():
            return False
        if self._footage.news is None:
            return self._finds_one_in_order()
        if any(map(self.stands_still_around, self._starts_by_sizes(self._footage.news))):
            return True
        return any(map(self._stands_still_from, self._starts_by_samples()))

    def _starts_by_sizes(self, news: np.ndarray) -> Iterator[int]:
        is_known = ~np.isnan(news[1:])
        counts = _sums(is_known, self._steps)
        means = _sums(np.nan_to_num(news[1:]), self._steps) / np.maximum(counts, 1)
        is_candidate = self._is_eligible & (counts > 0)
        if not is_candidate.any():
            return
        usual = float(np.quantile(means[is_candidate], _USUAL))
        has_collapsed = is_candidate & (means <= max(_COLLAPSED * usual, self._footage.repeat_bytes))
        for run in runs_of(has_collapsed):
            yield self._best_start(np.array(run), means)

        quiet = np.flatnonzero(is_candidate & ~has_collapsed & (means <= _QUIET * usual))
        if len(quiet) and self._has_long_groups:
            start = self._best_start(quiet, means)
            cost = int(self._footage.costs[start]) + self._steps + 1
            lead = min(start, _LEAD_FRAMES)
            rows = self._footage.rows[start - lead : start + self._steps + 1]
            self.suspicion = Suspicion(means[start] / usual, cost, rows, lead)

    def _best_start(self, starts: np.ndarray, means: np.ndarray) -> int:
        """The one with the fewest bytes, and of equals the cheapest to decode."""
        order = np.lexsort((self._footage.costs[starts], means[starts]))
        return int(starts[order[0]])

    def _starts_by_samples(self) -> Iterator[int]:
        for earlier, later in pairwise(self._samples()):
            if not self._is_eligible[max(earlier - self._steps, 0) : later].any():
                continue
            if not self._are_alike(earlier, later):
                continue
            first = self._first_alike(earlier, later)
            eligible = np.flatnonzero(self._is_eligible[first:later])
            if len(eligible):
                yield first + int(eligible[0])
        if self._has_long_groups:
            yield self._last_cheap_start()

    def _samples(self) -> list[int]:
        """Places half a second apart, or else several keyframes. Each is the cheapest of its stretch."""
        costs = self._footage.costs
        stride = max(self._steps // 2, round(_KEYFRAMES_TO_A_SAMPLE * self._footage.keyframe_interval))
        return [start + int(costs[start : start + stride].argmin()) for start in range(0, len(costs), stride)]

    def _first_alike(self, earlier: int, later: int) -> int:
        """Where the picture of those two places begins, as far as that matters for a second that holds them both."""
        low = max(later - self._steps, 0)
        high = earlier
        while low < high:
            middle = (low + high) // 2
            if self._are_alike(middle, earlier):
                high = middle
            else:
                low = middle + 1
        return high

    def _last_cheap_start(self) -> int:
        """A camera that has failed stays frozen, perhaps all along, and then its sizes never collapse."""
        starts = np.flatnonzero(self._is_eligible)[::-1]
        return int(starts[self._footage.costs[starts].argmin()])

    def _finds_one_in_order(self) -> bool:
        stride = math.ceil(self._steps / 4)
        for start in range(0, len(self._footage.rows) - 4 * stride, stride):
            later = range(start + stride, start + 4 * stride + 1, stride)
            if self._is_eligible[start] and all(self._are_alike(start, place) for place in later):
                return True
        return False

    def stands_still_around(self, start: int) -> bool:
        """The second with the fewest bytes may begin after the freeze does, and so reach past its end."""
        earliest = max(start - _LEAD_FRAMES, 0)
        if self._has_long_groups:  # in which to go back means to decode all over again
            for place in range(earliest, start):
                self._picture(place)
        if not self._are_alike(start, start + 1):
            return False
        first = start
        while first > earliest and self._is_eligible[first - 1] and self._are_alike(first - 1, start + 1):
            first -= 1
        return self._stands_still_from(first)

    def _stands_still_from(self, start: int) -> bool:
        """The first look is at a frame close by, since it usually is the last."""
        offsets = {min(2, self._steps), *(math.ceil(self._steps * quarter / 4) for quarter in (1, 2, 3, 4))}
        return all(self._are_alike(start, start + offset) for offset in sorted(offsets))

    def _are_alike(self, one: int, other: int) -> bool:
        first = self._picture(one)
        second = self._picture(other)
        if first is None or second is None or first.shape != second.shape:
            return False
        return are_alike(first, second, self._footage.is_video)


def _sums(values: np.ndarray, length: int) -> np.ndarray:
    """Of each window of that length."""
    totals = np.concatenate([[0], np.cumsum(values)])
    return np.asarray(totals[length:] - totals[:-length])
