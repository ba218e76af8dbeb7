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


def step_seconds(outline: EpisodeShapes, timestamps: Array | None) -> np.ndarray | None:
    """From the first step, or None unless that array has rising floats."""
    if timestamps is None or timestamps.dtype.kind != "f" or not timestamps.has_one_value_per_row:
        return None
    times = timestamps.read(outline.rows.start, outline.rows.stop).reshape(-1).astype(np.float64)
    if len(times) != outline.length or not (np.diff(times) > 0).all():
        return None
    from_first: np.ndarray = times - times[0]
    return from_first


def times_at_another_rate(seconds: np.ndarray | None, fps: float) -> np.ndarray | None:
    """In nanoseconds. None unless they plainly show another rate than that."""
    if seconds is None or is_about_at(fps, seconds):
        return None
    if not _LEAST_RATE <= (len(seconds) - 1) / seconds[-1] <= _MOST_RATE:
        return None
    return times_of_seconds(seconds, _ROUNDING, fps)
