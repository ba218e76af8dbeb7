"""The one timeline, on which the episodes follow each other."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import rerun as rr

STEP, TIME = "step", "time"


class Stretch(NamedTuple):
    """The part of a recording that an episode takes up, from its first step. Without an fps it has only steps."""

    stream: Any
    start: int
    fps: float | None

    def send(self, path: str, places: Any, columns: Any) -> None:
        """`columns` have a value for the frame at each of those places in the episode."""
        steps = self.start + np.asarray(places, np.int64)
        times = [rr.TimeColumn(TIME, duration=_duration(steps, self.fps))] if self.fps else []
        self.stream.send_columns(path, [rr.TimeColumn(STEP, sequence=steps), *times], columns, strict=True)

    def log(self, path: str, place: int, archetype: Any) -> None:
        self.stream.set_time(STEP, sequence=self.start + place)
        if self.fps:
            self.stream.set_time(TIME, duration=_duration(self.start + place, self.fps))
        self.stream.log(path, archetype, strict=True)


def _duration(steps: Any, fps: float) -> Any:
    return np.round(np.asarray(steps) * 1e9 / fps).astype(np.int64).astype("timedelta64[ns]")[()]
