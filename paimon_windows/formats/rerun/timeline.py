"""The one timeline, on which the episodes follow each other."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import rerun as rr

STEP = "step"
TIME = "time"


class EpisodeTimeline(NamedTuple):
    """The part of a recording that one episode takes up. Without an fps it has only steps, and no times."""

    recording: rr.RecordingStream
    first_step: int
    fps: float | None

    def send(self, path: str, places: Sequence[int] | np.ndarray, columns: Iterable[rr.ComponentColumn]) -> None:
        """`columns` have a value for the frame at each of those places in the episode."""
        steps = self.first_step + np.asarray(places, np.int64)
        indexes = [rr.TimeColumn(STEP, sequence=steps)]
        if self.fps:
            indexes.append(rr.TimeColumn(TIME, duration=_durations(steps, self.fps)))
        self.recording.send_columns(path, indexes, columns, strict=True)

    def log(self, path: str, place: int, archetype: rr.AsComponents) -> None:
        step = self.first_step + place
        self.recording.set_time(STEP, sequence=step)
        if self.fps:
            (duration,) = _durations(np.array([step]), self.fps)
            self.recording.set_time(TIME, duration=duration)
        self.recording.log(path, archetype, strict=True)

    def clear(self, path: str, place: int) -> None:
        """From that place on, what was logged there before is not shown."""
        self.log(path, place, rr.Clear(recursive=False))


def _durations(steps: np.ndarray, fps: float) -> np.ndarray:
    nanoseconds = np.round(steps * 1e9 / fps).astype(np.int64)
    return nanoseconds.astype("timedelta64[ns]")
