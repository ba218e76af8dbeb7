"""The arithmetic of even clocks. Times are int64 nanoseconds.

A tick is rounded up, and the time of a frame at a known rate down. So a frame that is due exactly at a tick is never
late for it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

SECOND = 10**9
_SAME_RATE = 0.02  # by which a camera or a control loop may miss the rate that it was set to
_WHOLE_RATIO = 0.05  # by which the ratio of two rates may miss a whole number
_PHASES = 61  # that are tried. A prime, so that they differ also within the period of a faster camera


def tick_count(times: np.ndarray, fps: float) -> int:
    """Of the ticks from the first of those times to the last."""
    rounding = 2  # nanoseconds, by which the last may seem too early for its tick
    return math.floor((int(times[-1] - times[0]) + rounding) * fps / SECOND) + 1


def ticks(times: np.ndarray, fps: float, cameras: Sequence[np.ndarray] = ()) -> np.ndarray:
    """The even clock from within a period of the first of those times to the last.

    Ticks that fall among a camera's jittering times would get now the picture before, and now the one after. So the
    clock starts at the earliest phase at which those frames, and the pictures of the further `cameras`, come most
    evenly.
    """
    elapsed = np.arange(tick_count(times, fps)) * float(SECOND) / fps
    even: np.ndarray = times[0] + np.ceil(elapsed).astype(np.int64)
    if len(even) == 1:
        return even
    in_step = [(each, ratio) for each in (times, *cameras) if (ratio := whole_ratio(each, fps))]

    def unevenness(delay: int) -> int:
        return sum(_unevenness(each, even + delay, ratio) for each, ratio in in_step)

    if not unevenness(0):
        return even
    delay = min((int(phase * SECOND / fps / _PHASES) for phase in range(_PHASES)), key=unevenness)
    delayed: np.ndarray = even + delay
    return delayed[delayed <= max(times[-1], even[-1])]


def usual_rate(times: np.ndarray) -> float | None:
    """That of most of those times, which a drop-out does not change."""
    if len(times) < 2:
        return None
    gaps = np.diff(times)
    usual = gaps[gaps <= 1.5 * np.quantile(gaps, 0.75)]
    return SECOND / max(float(usual.mean()), 1.0)


def whole_ratio(times: np.ndarray, fps: float) -> float | None:
    """How many of those times there are to a frame, if that is about 1, 2, 3 and so on, or about 1/2, 1/3 and so on."""
    rate = usual_rate(times)
    if rate is None:
        return None
    factor = max(rate / fps, fps / rate)
    if abs(factor - round(factor)) > _WHOLE_RATIO:
        return None
    if rate < fps:
        return 1 / round(factor)
    return round(factor)


def _unevenness(times: np.ndarray, even: np.ndarray, ratio: float) -> int:
    """By how many places in all the steps of the slower of the two, among the faster, miss their usual length."""
    if ratio >= 1:
        within = even[(even >= times[0]) & (even <= times[-1])]
        return int(np.abs(np.diff(latest_rows(times, within)) - round(ratio)).sum())
    within = times[(times >= even[0]) & (times <= even[-1])]
    return int(np.abs(np.diff(even.searchsorted(within)) - round(1 / ratio)).sum())


def skips_and_repeats(times: np.ndarray, at: np.ndarray) -> tuple[int, int]:
    """How many of `times` the frames at `at` pass over, and how many frames get the same as the frame before."""
    steps = np.diff(latest_rows(times, at))
    return int((steps - 1).clip(0).sum()), int((steps == 0).sum())


def latest_rows(times: np.ndarray, at: np.ndarray) -> np.ndarray:
    """For each of `at`, the place of the last of `times` that is not after it, or -1."""
    return times.searchsorted(at, "right") - 1


def times_at_rate(count: int, rate: float | None, fps: float | None) -> np.ndarray | None:
    """Of frames that were taken at that rate. None if either is unknown, or if they are at `fps` already."""
    if not rate or not fps or math.isclose(rate, fps, rel_tol=1e-5):
        return None
    return even_times(count, rate)


def even_times(count: int, rate: float) -> np.ndarray:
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
