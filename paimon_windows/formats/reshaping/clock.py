"""The arithmetic of even clocks. Times are int64 nanoseconds.

A tick is rounded up, and the time of a frame at a known rate down. So a frame that is due exactly at a tick is never
late for it.
"""

from __future__ import annotations

import math

import numpy as np

SECOND = 10**9
_SAME_RATE = 0.02  # by which a camera or a control loop may miss the rate that it was set to


def tick_count(times: np.ndarray, fps: float) -> int:
    """Of the ticks from the first of those times to the last."""
    rounding = 2  # nanoseconds, by which the last may seem too early for its tick
    return math.floor((int(times[-1] - times[0]) + rounding) * fps / SECOND) + 1


def ticks(times: np.ndarray, fps: float) -> np.ndarray:
    """The even clock from the first of those times to the last."""
    elapsed = np.arange(tick_count(times, fps)) * float(SECOND) / fps
    even: np.ndarray = times[0] + np.ceil(elapsed).astype(np.int64)
    return even


def latest_rows(times: np.ndarray, at: np.ndarray) -> np.ndarray:
    """For each of `at`, the place of the last of `times` that is not after it, or -1."""
    return times.searchsorted(at, "right") - 1


def times_at_rate(count: int, rate: float | None, fps: float | None) -> np.ndarray | None:
    """Of frames that were taken at that rate. None if either is unknown, or if they are at `fps` already."""
    if not rate or not fps or math.isclose(rate, fps, rel_tol=1e-5):
        return None
    return np.floor(np.arange(count) * float(SECOND) / rate).astype(np.int64)


def is_about_at(fps: float, seconds: np.ndarray) -> bool:
    """Whether frames at those rising times were meant to come at that rate, whatever their jitter and their gaps."""
    if len(seconds) < 2:
        return True
    steps = np.diff(seconds)
    return any(math.isclose(step * fps, 1, rel_tol=_SAME_RATE) for step in (steps.mean(), np.median(steps)))


def times_of_seconds(seconds: np.ndarray, rounding: float, fps: float) -> np.ndarray | None:
    """Of frames whose times were stored to within `rounding` seconds. None if each is at its own tick, or nearly."""
    elapsed = seconds.astype(np.float64) - float(seconds[0])
    if np.abs(elapsed * fps - np.arange(len(elapsed))).max() < 0.5:
        return None
    nearest_tick = np.rint(elapsed * fps) / fps
    is_at_tick = np.abs(elapsed - nearest_tick) <= min(rounding, 0.25 / fps)
    return np.floor(np.where(is_at_tick, nearest_tick, elapsed) * SECOND).astype(np.int64)
