"""Takes observations a part at a time, and keeps their moments and a sample for their quantiles."""

from __future__ import annotations

import io
from collections.abc import Sequence

import numpy as np

from ...plan.hashing import hashes
from .moments import Moments

# The sample is cut back to its size once it is this many times as large, since each cut copies all of it.
_MOST_GROWTH = 1.25


class Sample:
    """A uniform sample of at most `size` observations. A single part is kept whole, as it is in memory already.

    Each observation draws a ticket, which depends only on `key` and its place, and those with the lowest are kept.
    """

    def __init__(self, size: int, key: int = 0):
        self.offered = 0  # how many observations it was drawn from
        self._size = size
        self._key = key
        self._tickets: list[np.ndarray] = []
        self._parts: list[np.ndarray] = []
        self._held = 0
        self._losing_ticket: np.uint64 | None = None  # none from this one on can still get in

    def add(self, observations: np.ndarray) -> None:
        """They lie along the first axis, and must not be changed afterwards."""
        places = np.arange(self.offered, self.offered + len(observations))
        self.add_drawn(hashes(self._key, places), observations, len(observations))

    def add_drawn(self, tickets: np.ndarray, observations: np.ndarray, offered: int) -> None:
        """Takes in what a sample with another key has `drawn` from so many observations."""
        if self._losing_ticket is not None:
            has_chance = tickets < self._losing_ticket
            tickets = tickets[has_chance]
            observations = observations[has_chance]
        self._tickets.append(tickets)
        self._parts.append(observations)
        self._held += len(tickets)
        self.offered += offered
        if self._held > _MOST_GROWTH * self._size:
            self._cut_back()

    def drawn(self) -> tuple[np.ndarray, np.ndarray]:
        """The tickets, and their observations."""
        self._cut_back()
        return self._tickets[0], self._parts[0]

    @property
    def values(self) -> np.ndarray:
        return self.drawn()[1]

    def _cut_back(self) -> None:
        if len(self._parts) == 1:
            return
        tickets = np.concatenate(self._tickets)
        observations = np.concatenate(self._parts)
        self._parts.clear()  # before the next copy is made
        if len(tickets) > self._size:
            lowest = np.argpartition(tickets, self._size)[: self._size]
            tickets = tickets[lowest]
            observations = observations[lowest]
            self._losing_ticket = tickets.max()
        self._tickets = [tickets]
        self._parts = [observations]
        self._held = len(tickets)


class Accumulator:
    """Its `moments` are those of all observations, and its `sample` has all of them if they are few enough."""

    def __init__(self, sample_size: int, key: int = 0):
        self.frames = 0
        self.moments: Moments | None = None  # None until there is an observation
        self.sample = Sample(sample_size, key)

    def add(self, observations: np.ndarray, frames: int) -> None:
        """Those of so many frames, along the first axis. A frame may have many, as of its pixels, or none."""
        self.frames += frames
        if observations.size:
            self.add_moments(Moments.of(observations))
            self.sample.add(observations)

    def add_moments(self, moments: Moments) -> None:
        if self.moments is None:
            self.moments = moments
        else:
            self.moments = self.moments.joined(moments)

    def to_bytes(self) -> bytes:
        """For the cache, and for `add_bytes`. There must be an observation."""
        moments = self.moments
        assert moments is not None
        tickets, sample = self.sample.drawn()
        sink = io.BytesIO()
        np.savez(
            sink,
            frames=self.frames,
            count=moments.count,
            mean=moments.centre,
            squares=moments.squares,
            low=moments.low,
            high=moments.high,
            tickets=tickets,
            sample=sample,
        )
        return sink.getvalue()

    def add_bytes(self, saved: bytes) -> None:
        """Takes in all that another accumulator had, whose key was its own."""
        arrays = np.load(io.BytesIO(saved))
        count = int(arrays["count"])
        self.frames += int(arrays["frames"])
        self.add_moments(Moments(count, arrays["mean"], arrays["squares"], arrays["low"], arrays["high"]))
        self.sample.add_drawn(arrays["tickets"], arrays["sample"], count)


def quantiles(observations: np.ndarray, levels: Sequence[float] | np.ndarray) -> np.ndarray:
    """Along the first axis, in float64, and interpolated linearly. The result's first axis is that of `levels`."""
    with np.errstate(invalid="ignore", over="ignore"):
        return np.asarray(np.quantile(np.asarray(observations, np.float64), levels, axis=0))
