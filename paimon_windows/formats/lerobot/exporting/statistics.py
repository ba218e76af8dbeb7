"""LeRobot's statistics of a feature: of each episode, and of all of them in bounded memory."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ....table.statistics.accumulator import Accumulator
from ....table.statistics.entries import Entry, entry_of, quantiles_entry
from ....table.statistics.moments import Moments

_KEPT_NUMBERS = 1 << 22  # of a feature. Its quantiles are exact up to there, and otherwise those of a random sample
_KEPT_PIXELS = 1 << 18
_MOST_COMPONENTS = 4096  # in format 2.1. Of a larger array, only those of the last axis are told apart


class DatasetStatistics:
    """Of all features of a dataset that will have so many frames. It takes one episode after the other.

    Those of an array are for each place on its last axis, as in LeRobot since format 3.0. Before, each of its numbers
    had its own. LeRobot's tools can join only statistics of one shape.
    """

    def __init__(self, frames: int, format: str):
        self._frames = frames
        self._most_components = _MOST_COMPONENTS if format == "2.1" else 0
        self._episode: dict[str, Accumulator] = {}  # of its numbers so far
        self._entries: dict[str, Entry] = {}  # of the episode
        self._totals: dict[str, Accumulator] = {}
        self._random = np.random.default_rng(0)

    def add_numbers(self, feature: str, values: np.ndarray) -> None:
        """Of the episode or a part of it, with a row for each frame that is not null. One without any gets zeros."""
        frames = len(values)
        if math.prod(values.shape[1:]) > self._most_components:
            values = values.reshape(-1, values.shape[-1])
        if frames == 0:
            zeros = np.zeros((1, *values.shape[1:]))
            self._entries[feature] = _entry(Moments.of(zeros), zeros) | {"count": [0]}
            return
        moments = Moments.of(values).standing_for(frames)
        for accumulators in (self._episode, self._totals):
            accumulator = _accumulator(accumulators, feature, _KEPT_NUMBERS // math.prod(values.shape[1:]))
            accumulator.add_moments(moments)
            accumulator.sample.add(values)

    def add_pixels(self, camera: str, pixels: np.ndarray, frames: int) -> None:
        """The pixels are those of a few pictures. They weigh as much as all of the episode's frames."""
        moments = Moments.of(pixels).standing_for(frames)
        total = _accumulator(self._totals, camera, _KEPT_PIXELS)
        total.add_moments(moments)
        share = math.ceil(_KEPT_PIXELS * frames / self._frames)
        total.sample.add(pixels[self._random.choice(len(pixels), share)])
        self._entries[camera] = _entry(moments, pixels)

    def end_episode(self) -> dict[str, Entry]:
        """Its entries, by feature."""
        entries = self._entries | _entries_of(self._episode)
        self._episode = {}
        self._entries = {}
        return dict(sorted(entries.items()))

    def entries(self) -> dict[str, Entry]:
        """As `meta/stats.json` has them."""
        return _entries_of(self._totals)


def _accumulator(accumulators: dict[str, Accumulator], feature: str, sample_size: int) -> Accumulator:
    if feature not in accumulators:
        accumulators[feature] = Accumulator(max(1, sample_size))
    return accumulators[feature]


def _entries_of(accumulators: Mapping[str, Accumulator]) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    for feature, accumulator in accumulators.items():
        assert accumulator.moments is not None
        entries[feature] = _entry(accumulator.moments, accumulator.sample.values)
    return entries


def _entry(moments: Moments, sample: np.ndarray) -> dict[str, Any]:
    return entry_of(moments) | quantiles_entry(sample)
