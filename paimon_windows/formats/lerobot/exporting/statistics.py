"""LeRobot's statistics of a feature: of each episode, and of all of them in bounded memory."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ....table.statistics.accumulator import Accumulator
from ....table.statistics.entries import entry_of, quantiles_entry
from ....table.statistics.moments import Moments

_KEPT_NUMBERS = 1 << 22  # of a feature. Its quantiles are exact up to there, and otherwise those of a random sample
_KEPT_PIXELS = 1 << 18
_MOST_COMPONENTS = 4096  # of a larger array, only those of the last axis are told apart


class DatasetStatistics:
    """Of all features of a dataset that will have so many frames. Each `add_` returns the entry of its episode."""

    def __init__(self, frames: int):
        self._frames = frames
        self._totals: dict[str, Accumulator] = {}
        self._random = np.random.default_rng(0)

    def add_numbers(self, feature: str, values: np.ndarray) -> dict[str, Any]:
        """`values` has a row for each frame that is not null. An episode without any gets zeros."""
        frames = len(values)
        if math.prod(values.shape[1:]) > _MOST_COMPONENTS:
            values = values.reshape(-1, values.shape[-1])
        total = self._total(feature, _KEPT_NUMBERS // math.prod(values.shape[1:]))
        if frames == 0:
            zeros = np.zeros((1, *values.shape[1:]))
            return _entry(Moments.of(zeros), zeros) | {"count": [0]}
        moments = Moments.of(values).standing_for(frames)
        total.add_moments(moments)
        total.sample.add(values)
        return _entry(moments, values)

    def add_pixels(self, camera: str, pixels: np.ndarray, frames: int) -> dict[str, Any]:
        """The pixels are those of a few pictures. They weigh as much as all of the episode's frames."""
        moments = Moments.of(pixels).standing_for(frames)
        total = self._total(camera, _KEPT_PIXELS)
        total.add_moments(moments)
        share = math.ceil(_KEPT_PIXELS * frames / self._frames)
        total.sample.add(pixels[self._random.choice(len(pixels), share)])
        return _entry(moments, pixels)

    def entries(self) -> dict[str, Any]:
        """As `meta/stats.json` has them."""
        entries = {}
        for feature, total in self._totals.items():
            assert total.moments is not None  # a column with nothing but nulls is no feature
            entries[feature] = _entry(total.moments, total.sample.values)
        return entries

    def _total(self, feature: str, sample_size: int) -> Accumulator:
        if feature not in self._totals:
            self._totals[feature] = Accumulator(max(1, sample_size))
        return self._totals[feature]


def _entry(moments: Moments, sample: np.ndarray) -> dict[str, Any]:
    return entry_of(moments) | quantiles_entry(sample)
