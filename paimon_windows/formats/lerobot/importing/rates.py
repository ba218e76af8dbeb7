"""A folder has two words on its rate: the fps in its info, and its timestamps."""

from __future__ import annotations

import numpy as np

from ....writing.commits.table_info import is_same_fps
from ...reshaping.clock import even_times, times_at_rate, times_of_seconds

# Timestamps contradict an fps once they drift from it by this share, and by over so many steps.
_MOST_DRIFT = 0.02
_MOST_JITTER = 1.5
_ROUNDING = 1e-4  # LeRobot's tolerance, in seconds


def keep_to(fps: float, steps: int, seconds: float) -> bool:
    return abs(seconds * fps - steps) <= max(_MOST_JITTER, _MOST_DRIFT * steps)


def times_off_the_clock(timestamps: np.ndarray, stated: float, asked: float) -> np.ndarray | None:
    """An episode's times in nanoseconds, or None if its timestamps side with the fps that is asked for."""
    steps = len(timestamps) - 1
    seconds = float(timestamps[-1]) - float(timestamps[0])
    if is_same_fps(stated, asked):
        if keep_to(asked, steps, seconds):
            return None
        return even_times(len(timestamps), asked)  # which replace the timestamps that the user has decided against
    is_nearer_to_asked = abs(seconds * asked - steps) < abs(seconds * stated - steps)
    if is_nearer_to_asked and keep_to(asked, steps, seconds):
        return None
    are_times = seconds > 0 and (np.diff(timestamps) >= 0).all()
    if keep_to(stated, steps, seconds) or not are_times:
        return times_at_rate(len(timestamps), stated, asked)
    return times_of_seconds(timestamps, _ROUNDING + float(np.spacing(timestamps[-1])), asked)
