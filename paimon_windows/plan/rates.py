"""Whether the times of an episode's frames keep to a frame rate."""

from __future__ import annotations

import math

import numpy as np

_JITTER_FRAMES = 2  # by which any frame may be early or late
_NOTICEABLE_DRIFT = 0.01  # of an episode's time


def elapsed_seconds(times: np.ndarray, likely_fps: float) -> np.ndarray | None:
    """Since the first, or None if they do not advance."""
    with np.errstate(invalid="ignore", over="ignore"):
        elapsed = (times - times[0]).astype(np.float64)
    if not (np.isfinite(elapsed).all() and elapsed[-1] > 0):
        return None
    return elapsed / units_per_second(elapsed[-1], (len(times) - 1) / likely_fps)


def units_per_second(duration: float, likely_seconds: float) -> int:
    """A table does not say whether times are in s, ms, us or ns. These lie so far apart that only one is likely."""
    thousands = round(math.log(duration, 1000) - math.log(likely_seconds, 1000))
    return int(1000 ** min(max(thousands, 0), 3))


def drift(elapsed: np.ndarray, fps: float) -> float:
    """The most seconds by which a frame is off the time at which `fps` puts it. `elapsed` counts from the first."""
    return float(np.abs(elapsed - np.arange(len(elapsed)) / fps).max())


def contradict(elapsed: np.ndarray, fps: float) -> bool:
    """Whether those seconds since the first frame show another rate, or a stall. Jitter and 29.97 for 30 do not."""
    if not np.isfinite(elapsed).all():
        return True
    jitter = _JITTER_FRAMES / fps
    has_other_rate = drift(elapsed, fps) > max(jitter, _NOTICEABLE_DRIFT * elapsed[-1])
    # One frame may be early, and the next one late.
    has_stall = (np.abs(np.diff(elapsed) - 1 / fps) > 2 * jitter).any()
    return bool(has_other_rate or has_stall)


def miss_a_span(elapsed: np.ndarray, fps: float, frames: int) -> bool:
    """Whether so many frames anywhere take other seconds than `fps` says. A long episode can hide a slow stretch."""
    frames = min(frames, len(elapsed) - 1)
    errors = np.abs(elapsed[frames:] - elapsed[:-frames] - frames / fps)
    return bool(errors.max() > max(2 * _JITTER_FRAMES, _NOTICEABLE_DRIFT * frames) / fps)
