"""`delta_timestamps` become frames by the fps. This refuses episodes in which those frames span other seconds."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ... import arguments
from ...errors import DataError
from ...plan import rates
from ...plan.frames import FrameIndex, Ranges, bounds_of, containing
from ...plan.spec import WindowSpec
from ...table.index.outlines import RowSource
from ...table.key_columns import TIMESTAMP
from ..arguments import DatasetArguments

_TIME_COLUMNS = (TIMESTAMP, "time_ns")  # the second is that of a table of bags
_EVEN_STEP = 0.002  # by how much of a frame a step may differ within one line
_STEADY_FRAMES = 1.5  # within which the jitter of one line stays, well below what is refused
_COARSEST_FRAMES = 0.5  # the step of a float that can still tell frames apart


@dataclass(frozen=True)
class EvenRuns:
    """An outline: the runs of rows whose times are a frame apart, each with its first `time` and its `last`.

    A null is a NaN, and so is a time that is too large for its type to tell frames apart.
    """

    column: str
    fps: float

    @property
    def columns(self) -> list[str]:
        return [self.column]

    @property
    def name(self) -> list[object]:
        return ["even runs", 2, self.column, self.fps]

    def __call__(self, batch: pa.RecordBatch, start: int, place: str) -> pa.Table:
        stored = batch[self.column]
        if pa.types.is_timestamp(stored.type):
            stored = stored.cast(pa.int64())
        times = stored.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        with np.errstate(invalid="ignore", over="ignore"):
            per_unit = self._frames_per_unit(times)
            if stored.type == pa.float32():
                is_coarse = np.spacing(np.abs(times).astype(np.float32)) * per_unit > _COARSEST_FRAMES
                times = np.where(is_coarse, np.nan, times)
            errors = np.diff(times) * per_unit - 1
            is_even = (np.abs(errors) <= _EVEN_STEP) | _is_only_jitter(errors)
        are_unknown = np.isnan(times[1:]) & np.isnan(times[:-1])
        is_first = np.ones(len(times), bool)
        is_first[1:] = ~(is_even | are_unknown)
        first = np.flatnonzero(is_first)
        length = np.diff(first, append=len(times))
        last = first + length - 1
        return pa.table({"time": times[first], "last": times[last], "row": start + first, "length": length})

    def _frames_per_unit(self, times: np.ndarray) -> float:
        steps = np.diff(times)
        steps = steps[np.isfinite(steps) & (steps >= 0)]
        usual = float(np.median(steps)) if len(steps) else 0.0
        if not usual:
            return self.fps
        return self.fps / rates.units_per_second(usual, 1 / self.fps)


def _is_only_jitter(errors: np.ndarray) -> np.ndarray:
    """For the error of each step, in frames: whether all from one leap to the next add up to little, at any point."""
    is_small = np.abs(errors) <= _STEADY_FRAMES
    offsets = np.concatenate([[0], np.cumsum(np.where(is_small, errors, 0))])
    starts = np.flatnonzero(np.concatenate([[True], ~is_small]))
    spreads = np.maximum.reduceat(offsets, starts) - np.minimum.reduceat(offsets, starts)
    is_steady: np.ndarray = spreads[np.cumsum(~is_small)] <= _STEADY_FRAMES
    return is_small & is_steady


@dataclass(frozen=True)
class RateCheck:
    column: str
    fps: float
    span: int  # the frames from the first to the last that is given in seconds

    @classmethod
    def of(
        cls, given: DatasetArguments, spec: WindowSpec, columns: Collection[str], type_of: Callable[[str], pa.DataType]
    ) -> RateCheck | None:
        """None if no seconds become frames, or if the rows have no times."""
        first, last = spec.reach_of(name for name in given.delta_timestamps or () if name not in spec.seconds)
        span = max(last, 0) - min(first, 0)
        column = next((name for name in (spec.time_key, *_TIME_COLUMNS) if name in columns), None)
        if not span or column is None:
            return None
        kind = type_of(column)
        if not (pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_timestamp(kind)):
            return None
        return cls(column, float(given.fps), span)

    def run(self, rows: RowSource, frames: FrameIndex) -> None:
        """Only the sequences that are not one even run need a look, so as a rule none does."""
        lines = rows.outline(EvenRuns(self.column, self.fps))
        line_times = lines["time"].to_numpy()
        lengths = np.asarray(lines["length"], np.int64)
        with np.errstate(invalid="ignore", over="ignore"):
            line_steps = (lines["last"].to_numpy() - line_times) / np.maximum(lengths - 1, 1)
        line_bounds = bounds_of(lengths)
        part_bounds, _ = frames.divided(line_bounds)
        sequences = Ranges(frames.sequence_bounds[:-1], frames.sequence_bounds[1:])
        is_uneven = containing(part_bounds, sequences.start) != containing(part_bounds, sequences.stop - 1)

        wrong: dict[int, np.ndarray] = {}  # the seconds since its first frame, by sequence
        for sequence in np.flatnonzero(is_uneven).tolist():
            own_rows = frames.rows(np.arange(sequences.start[sequence], sequences.stop[sequence]))
            line = containing(line_bounds, own_rows)
            times = line_times[line] + (own_rows - line_bounds[line]) * line_steps[line]
            elapsed = rates.elapsed_seconds(times, self.fps)
            if elapsed is None:  # those are no times
                continue
            if rates.contradict(elapsed, self.fps) or rates.miss_a_span(elapsed, self.fps, self.span):
                wrong[sequence] = elapsed
        if wrong:
            raise self._refusal(frames, wrong)

    def _refusal(self, frames: FrameIndex, wrong: dict[int, np.ndarray]) -> DataError:
        episodes = frames.episodes[np.unique(frames.sequence_episode[list(wrong)])].tolist()
        elapsed = next(iter(wrong.values()))
        return DataError(
            f"delta_timestamps counts {self.fps:g} frames a second, but {self.column!r} says otherwise in "
            f"{len(episodes):,} episodes: {arguments.listing(episodes, 12)}. The first has "
            f"{(len(elapsed) - 1) / elapsed[-1]:.4g} a second, and up to {np.diff(elapsed).max():.3g} s between two.",
            self.column,
            episodes[0],
            remedy=(
                "Leave those out with where= or episodes=, or put the frames on an even clock with `paimon-windows "
                f"copy TABLE TO --fps {self.fps:g}`. To count frames whatever their times, give frame_offsets, with "
                "which a checkpoint of these windows resumes too."
            ),
        )
