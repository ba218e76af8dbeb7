"""The times of a table's frames, as the reshaping step needs them."""

from __future__ import annotations

import numpy as np

from ...table.key_columns import TIMESTAMP
from ...table.scan.episodes import Rows, Selection, values_of
from ...writing.commits.table_info import is_same_fps
from ..lerobot.exporting.retiming import Retimer
from ..result import TIME


class FrameTimes:
    """Of one selection.

    Attributes:
        fps: That of the clock to put the frames on, unless an import of bags has done so.
        columns: Those that it needs.
    """

    def __init__(self, selection: Selection, asked_fps: float | None, is_of_bags: bool):
        self._is_of_bags = is_of_bags
        own_fps = selection.tables.metadata.fps
        self.fps = asked_fps
        if is_of_bags and own_fps and is_same_fps(own_fps, asked_fps):
            self.fps = None

        self.columns: list[str] = []
        if is_of_bags:
            self.columns = [TIME]
        elif self.fps and TIMESTAMP in selection.types:
            self.columns = [TIMESTAMP]
        self._retimer = None
        if self.fps:
            self._retimer = Retimer(selection, self.fps, next(iter(self.columns), None))

    def of(self, count: int, rows: Rows) -> np.ndarray | None:
        """In nanoseconds. None if the frames are to stay where they are, and no topic is read at them."""
        times = None
        if self._retimer is not None:
            times = self._retimer.times(count, rows)
        if times is None and self._is_of_bags:
            return np.asarray(values_of(rows, TIME))
        return times

    def are_off_the_clock(self, count: int, rows: Rows) -> bool:
        return self.fps is not None and self.of(count, rows) is not None
