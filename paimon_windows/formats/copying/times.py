"""The times of a table's frames, as the reshaping step needs them."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np
import pyarrow as pa

from ...errors import ArgumentError
from ...table.key_columns import TIMESTAMP
from ...table.scan.episodes import Rows, Selection, values_of
from ...writing.commits.table_info import is_same_fps
from ..lerobot.exporting.retiming import Retimer
from ..reshaping.clock import even_times
from ..result import TIME


class FrameTimes:
    """Of one selection. With a `recorded_fps`, neither its fps nor its timestamps count.

    Attributes:
        fps: That of the clock to put the frames on, unless an import of bags has done so.
        columns: Those that it needs.
    """

    def __init__(
        self,
        selection: Selection,
        asked_fps: float | None,
        recorded_fps: float | None,
        skip: Collection[str],
        is_of_bags: bool,
    ):
        self.recorded_fps = recorded_fps
        self._is_of_bags = is_of_bags
        own_fps = selection.tables.metadata.fps
        self.fps = asked_fps or recorded_fps
        if is_of_bags and own_fps and is_same_fps(own_fps, asked_fps):
            self.fps = None

        has_timestamps = TIMESTAMP in selection.types and TIMESTAMP not in skip
        self.columns: list[str] = []
        self._retimer = None
        if recorded_fps:
            _require_replaceable(selection, has_timestamps, is_of_bags)
            return
        if is_of_bags:
            self.columns = [TIME]
        elif self.fps and has_timestamps:
            self.columns = [TIMESTAMP]
        if self.fps:
            self._retimer = Retimer(selection, self.fps, next(iter(self.columns), None))

    def of(self, count: int, rows: Rows) -> np.ndarray | None:
        """In nanoseconds. None if the frames are to stay as they are, and no topic is read at them."""
        if self.recorded_fps:
            return even_times(count, self.recorded_fps)
        times = None
        if self._retimer is not None:
            times = self._retimer.times(count, rows)
        if times is None and self._is_of_bags:
            return np.asarray(values_of(rows, TIME))
        return times

    def are_off_the_clock(self, count: int, rows: Rows) -> bool:
        if self.recorded_fps:
            return self.fps != self.recorded_fps
        return self.fps is not None and self.of(count, rows) is not None


def _require_replaceable(selection: Selection, has_timestamps: bool, is_of_bags: bool) -> None:
    location = selection.snapshot.location
    if is_of_bags:
        raise ArgumentError(
            f"{location} has bags, whose topics go by the frames' times, so those cannot be replaced.",
            remedy="Leave out --recorded-fps (recorded_fps=). --fps (fps=) goes by those times.",
        )
    if has_timestamps and not pa.types.is_floating(selection.types[TIMESTAMP]):
        raise ArgumentError(
            f"{TIMESTAMP!r} of {location} has no seconds, so --recorded-fps (recorded_fps=) cannot correct it.",
            remedy=f"Leave it out with --skip {TIMESTAMP} (skip=).",
        )
