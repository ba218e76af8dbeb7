"""Puts a table's frames on an even clock, where `fps=` asks for another rate than they have."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ....plan.rates import contradict
from ....table.scan.episodes import Episode, Rows, Selection, values_of
from ....writing.recording import Chunk, Findings, Recording
from ...reshaping.clock import times_at_rate, times_of_seconds
from ...reshaping.episodes import InputEpisode, InputTiming
from ...reshaping.options import Reshaping
from ...reshaping.step import Reshaper
from ...result import TIME
from .rate import seconds_in

_ROUNDING = 2e-4  # seconds, as of a float32 after half an hour
_PLACE = "place"
_COUNTERS_STEPS = (1, 1e-3)  # of a column that only counts the frames, if it is taken for seconds or for milliseconds


class Retimed(NamedTuple):
    places: np.ndarray  # for each tick, that of its frame in the episode
    nanoseconds: pa.Array


class Retimer:
    """For one pass through the episodes. `time_column` has the frames' times, if any has."""

    def __init__(self, selection: Selection, fps: float, time_column: str | None):
        self._fps = fps
        self._table_fps = selection.tables.metadata.fps
        self._time_column = time_column
        recording = Recording(str(selection.snapshot.location), pa.schema({_PLACE: pa.int64(), TIME: pa.int64()}))
        self._reshaper = Reshaper(Reshaping(fps=fps), recording, InputTiming(nanoseconds_column=TIME))
        self.tally = self._reshaper.tally

    def retimed(self, episode: Episode, rows: Rows) -> Retimed | None:
        """None if its frames are on that clock already, or if nothing says otherwise."""
        times = self.times(len(episode.frames), rows)
        if times is None:
            return None
        chunk = Chunk({_PLACE: pa.array(np.arange(len(times))), TIME: pa.array(times)}, {})
        own = InputEpisode(0, f"Episode {episode.key!r}", [chunk], times)
        table = pa.concat_tables(pa.table(values) for values, _ in self._reshaper.chunks(own))
        return Retimed(table[_PLACE].to_numpy(), table[TIME].combine_chunks())

    def times(self, count: int, rows: Rows) -> np.ndarray | None:
        """Those of an episode's frames in nanoseconds, unless they are on that clock already."""
        is_of_bags = self._time_column == TIME
        seconds = None
        if self._time_column is not None:
            seconds = seconds_in(values_of(rows, self._time_column), self._table_fps or self._fps)
        if seconds is not None and self._table_fps and not _overrule(seconds, self._table_fps):
            seconds = None
        if seconds is None:
            times = times_at_rate(count, self._table_fps, self._fps)
        else:
            times = times_of_seconds(seconds, _ROUNDING, self._fps)
        if times is None or not is_of_bags:
            return times
        # Topics are read at the ticks, which must therefore be on their clock.
        own = values_of(rows, TIME)
        if own.null_count or own.type != pa.int64():
            return times
        if seconds is None:
            return times + own[0].as_py()
        return np.asarray(own)

    def finish(self) -> None:
        """It warns of drop-outs."""
        self._reshaper.finish(Findings())


def _overrule(seconds: np.ndarray, table_fps: float) -> bool:
    """Whether those times show that the frames were not taken at the rate that the table states."""
    steps = np.diff(seconds)
    counts_frames = any(np.allclose(steps, step, rtol=1e-9, atol=0) for step in _COUNTERS_STEPS)
    return not counts_frames and contradict(seconds, table_fps)
