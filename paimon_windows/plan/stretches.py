"""Stretches: the units in which decoded frames are cached. They line up with the stratified order's pieces."""

from __future__ import annotations

import numpy as np

from .frames import FrameIndex, Ranges, bounds_of, containing


class Stretches:
    """Cuts each sequence at every `length`-th frame from its episode's start, and numbers the parts."""

    def __init__(self, frames: FrameIndex, length: int):
        self._sequences = frames.sequence_bounds
        self._length = length
        # Where each sequence's first stretch would start if it were whole.
        self._origins = self._sequences[:-1] - (self._sequences[:-1] - frames.episode_starts) % length
        self._bounds = bounds_of(-((self._origins - self._sequences[1:]) // length))

    def locate(self, frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The stretch of each frame, and the frame's place in it."""
        sequence = containing(self._sequences, frames)
        number, place = np.divmod(frames - self._origins[sequence], self._length)
        return self._bounds[sequence] + number, np.minimum(place, frames - self._sequences[sequence])

    def frames(self, stretches: np.ndarray) -> Ranges:
        sequence = containing(self._bounds, stretches)
        start = self._origins[sequence] + (stretches - self._bounds[sequence]) * self._length
        first = self._sequences[sequence]
        stop = self._sequences[sequence + 1]
        return Ranges(np.maximum(start, first), np.minimum(start + self._length, stop))

    def touched(self, frames: Ranges) -> Ranges:
        """The stretches that hold any of those frames."""
        return Ranges(self.locate(frames.start)[0], self.locate(frames.stop - 1)[0] + 1).merged()

    def count_by_length(self, stretches: Ranges) -> np.ndarray:
        """How many of them have 0, 1, 2 ... frames. Only the first and the last of a sequence can be short."""
        _, parts = stretches.cut(self._bounds)
        start, stop = self.frames(np.union1d(parts.start, parts.stop - 1))
        counts = np.bincount(stop - start, minlength=self._length + 1)
        counts[-1] += stretches.total() - len(start)
        return counts
