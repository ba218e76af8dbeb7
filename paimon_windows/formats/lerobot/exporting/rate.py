"""Finds the frame rate in a table's timestamps, and whether they say any more than that rate does."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

_TOLERANCE = 1e-4  # LeRobot's, in seconds
_NTSC = 1.001  # by which 29.97 fps falls short of 30


class RateSurvey:
    def __init__(self, stated: float | None):
        self.is_even = True  # whether all timestamps so far keep to the rate
        self._stated = stated
        self._rate = stated

    @property
    def fps(self) -> float | None:
        """The stated rate, or else the one that all timestamps keep to."""
        if self.is_even:
            return self._rate
        return self._stated

    def examine(self, timestamps: pa.Array | None) -> None:
        """Takes those of one episode, if the table has any."""
        if timestamps is None or not pa.types.is_floating(timestamps.type) or timestamps.null_count:
            self.is_even = False
            return
        times = np.asarray(timestamps)
        if len(times) == 1:
            return
        if self._rate is None:
            self._rate = _even_rate(times)
        if self._rate is None or not _keep_to(times, self._rate):
            self.is_even = False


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
