"""Decides whether `fps=` states the rate of an episode's steps, or asks for another than they have."""

from __future__ import annotations

import numpy as np

from ..reshaping.clock import is_about_at, times_of_seconds
from .layout import EpisodeShapes
from .tree import Array

# Only these rates show that a column of floats counts seconds, and not steps or milliseconds.
_LEAST_RATE = 1.5
_MOST_RATE = 5000
_ROUNDING = 1e-4  # seconds
_UNIX_SECONDS = (1e9, 4e9)  # the years from 2001 to 2096


def step_seconds(outline: EpisodeShapes, timestamps: Array | None) -> np.ndarray | None:
    """From the first step, or None unless that array has rising floats, or Unix times in a finer unit than seconds."""
    if timestamps is None or timestamps.dtype.kind not in "fiu" or not timestamps.has_one_value_per_row:
        return None
    times = timestamps.read(outline.rows.start, outline.rows.stop).reshape(-1)
    if len(times) != outline.length or not (times[1:] > times[:-1]).all():
        return None
    unit = _fine_unit(float(times[0]))
    if unit is None and times.dtype.kind != "f":
        return None
    if times.dtype.kind == "f":
        times = times.astype(np.float64)
    from_first: np.ndarray = (times - times[0]) / (unit or 1)
    return from_first


def _fine_unit(time: float) -> int | None:
    """How many make a second, if it is a Unix time in milliseconds, microseconds or nanoseconds."""
    earliest, latest = _UNIX_SECONDS
    return next((unit for unit in (10**3, 10**6, 10**9) if earliest <= time / unit <= latest), None)


def times_at_another_rate(seconds: np.ndarray | None, fps: float) -> np.ndarray | None:
    """In nanoseconds. None unless they plainly show another rate than that."""
    if seconds is None or is_about_at(fps, seconds):
        return None
    if not _LEAST_RATE <= (len(seconds) - 1) / seconds[-1] <= _MOST_RATE:
        return None
    return times_of_seconds(seconds, _ROUNDING, fps)
