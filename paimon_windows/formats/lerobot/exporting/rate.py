"""Finds the frame rate in a table's times, and holds a stated rate against them."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ....plan.rates import contradict, drift, elapsed_seconds
from ....table import numbers
from ....table.key_columns import TIMESTAMP
from ....table.scan.ordering import EpisodeKey
from ...result import TIME

_TOLERANCE = 1e-4  # LeRobot's, in seconds
_NTSC = 1.001  # by which 29.97 fps falls short of 30
_USUAL_FPS = 30


class Drift(NamedTuple):
    """An episode whose frames move away from the times at which the stated rate puts them."""

    episode: EpisodeKey
    share: float  # how far at most, of the time that the episode took


def time_column(columns: Collection[str]) -> str | None:
    """The one that has the frames' times, which in a table of bags has another name."""
    return next((name for name in (TIMESTAMP, TIME) if name in columns), None)


class RateSurvey:
    def __init__(self, stated: float | None):
        self.is_even = True  # whether all times so far are seconds that keep to the rate
        self.drifts: list[Drift] = []
        self._stated = stated
        self._rate = stated
        self._intervals = 0
        self._seconds = 0.0

    @property
    def fps(self) -> float | None:
        """The stated rate, or else the one that all timestamps keep to."""
        if self.is_even:
            return self._rate
        return self._stated

    @property
    def mean_fps(self) -> float | None:
        """That of all episodes whose times are known."""
        if not self._intervals:
            return None
        return self._intervals / self._seconds

    def examine(self, episode: EpisodeKey, times: pa.Array | None, is_retimed: bool) -> None:
        """Takes those of one episode, if the table has any. One that was put on the clock has the right speed."""
        if times is None or times.null_count or not _can_be_times(times.type):
            self.is_even = False
            return
        if not pa.types.is_floating(times.type):
            self.is_even = False
        if len(times) == 1:
            return
        values, _ = numbers.to_numbers(times, ())
        if not is_retimed:
            self._examine_speed(episode, values)
        if self.is_even:
            self._rate = self._rate or _even_rate(values)
            self.is_even = self._rate is not None and _keep_to(values, self._rate)

    def _examine_speed(self, episode: EpisodeKey, times: np.ndarray) -> None:
        elapsed = elapsed_seconds(times, self._stated or _USUAL_FPS)
        if elapsed is None:
            return
        seconds = float(elapsed[-1])
        self._intervals += len(times) - 1
        self._seconds += seconds
        if self._stated is not None and contradict(elapsed, self._stated):
            self.drifts.append(Drift(episode, drift(elapsed, self._stated) / seconds))


def seconds_in(times: pa.Array, likely_fps: float) -> np.ndarray | None:
    """Since the first, or None if that column has no times that advance."""
    if times.null_count or not _can_be_times(times.type):
        return None
    values, _ = numbers.to_numbers(times, ())
    return elapsed_seconds(values, likely_fps)


def _can_be_times(kind: pa.DataType) -> bool:
    return numbers.is_scalar(kind) and numbers.number_dtype(kind) is not None and not pa.types.is_boolean(kind)


def _even_rate(times: np.ndarray) -> float | None:
    """A usual rate is preferred to the measured one, which has the timestamps' rounding in it."""
    seconds = float(times[-1]) - float(times[0])
    if not seconds > 0:
        return None
    measured = (len(times) - 1) / seconds
    for rate in (round(measured), round(measured * _NTSC) / _NTSC, measured):
        if rate and _keep_to(times, rate):
            return rate
    return None


def _keep_to(times: np.ndarray, fps: float) -> bool:
    rounding = float(np.spacing(np.abs(times).max()))
    elapsed = times.astype(np.float64) - float(times[0])
    errors = np.abs(elapsed - np.arange(len(times)) / fps)
    return bool((errors <= _TOLERANCE + 2 * rounding).all())
