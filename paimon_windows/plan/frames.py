"""The episode index: which row holds each frame."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..errors import DataError
from .spec import WindowSpec

# So many frames from an episode's start, and each multiple of it, is a keyframe for all the usual lengths of a group.
PIECE_FRAMES = 30


def bounds_of(lengths: np.ndarray) -> np.ndarray:
    """Where items of these lengths start when laid end to end, followed by where the last one stops."""
    return np.concatenate([np.zeros(1, np.int64), np.cumsum(lengths, dtype=np.int64)])


def containing(bounds: np.ndarray, positions: Any) -> np.ndarray:
    """The item that each position lies in. Empty items contain nothing."""
    return bounds.searchsorted(positions, "right") - 1


class Ranges(NamedTuple):
    """Several ranges of integers, none empty."""

    start: np.ndarray
    stop: np.ndarray

    def merged(self) -> Ranges:
        """The same integers, in sorted ranges that do not touch."""
        order = np.argsort(self.start)
        start = self.start[order]
        stop = np.maximum.accumulate(self.stop[order])
        is_first = np.ones(len(start), bool)
        is_first[1:] = start[1:] > stop[:-1]
        return Ranges(start[is_first], stop[np.roll(is_first, -1)])

    def cut(self, bounds: np.ndarray) -> tuple[np.ndarray, Ranges]:
        """Their parts within the items of those `bounds`, and the item of each part."""
        first = containing(bounds, self.start)
        last = containing(bounds, self.stop - 1)
        item = Ranges(first, last + 1).members()
        counts = last + 1 - first
        start = np.maximum(self.start.repeat(counts), bounds[item])
        stop = np.minimum(self.stop.repeat(counts), bounds[item + 1])
        return item[stop > start], Ranges(start[stop > start], stop[stop > start])

    def take(self, which: np.ndarray) -> Ranges:
        return Ranges(self.start[which], self.stop[which])

    def members(self) -> np.ndarray:
        bounds = bounds_of(self.stop - self.start)
        return np.arange(bounds[-1]) + (self.start - bounds[:-1]).repeat(self.stop - self.start)

    def holds(self, values: np.ndarray) -> np.ndarray:
        """Whether each value lies in one of the ranges, which are merged."""
        return self.start.searchsorted(values, "right") > self.stop.searchsorted(values, "right")

    def total(self) -> int:
        return int((self.stop - self.start).sum())

    @classmethod
    def joined(cls, parts: Sequence[Ranges]) -> Ranges:
        empty = np.arange(0)  # so that no parts at all still give integers
        starts = np.concatenate([empty, *(part.start for part in parts)])
        stops = np.concatenate([empty, *(part.stop for part in parts)])
        return cls(starts, stops)


@dataclass(frozen=True)
class Runs:
    """Stretches of neighbouring rows that hold consecutive frames of one episode. Four int64 arrays."""

    episode: np.ndarray  # an index into the sorted group keys
    frame: np.ndarray  # the order value of the first row
    row: np.ndarray  # the first row, counting through all splits
    length: np.ndarray

    def take(self, which: np.ndarray) -> Runs:
        return Runs(self.episode[which], self.frame[which], self.row[which], self.length[which])

    @property
    def rows(self) -> Ranges:
        return Ranges(self.row, self.row + self.length)


class FrameIndex:
    """Numbers the frames by episode, then by order value, and finds their rows.

    A sequence is an unbroken stretch of an episode; unless `gaps="split"`, it is the whole episode.
    """

    def __init__(
        self, runs: Runs, episodes: np.ndarray, split_bounds: np.ndarray, spec: WindowSpec, is_filtered: bool = False
    ):
        self.episodes = episodes
        self.split_bounds = split_bounds
        self._spec = spec
        self._is_filtered = is_filtered  # by where=
        steps = np.diff(runs.episode)
        if ((steps < 0) | ((steps == 0) & (np.diff(runs.frame) < 0))).any():
            runs = runs.take(np.lexsort((runs.frame, runs.episode)))
        self.run_bounds = bounds_of(runs.length)
        self.run_row = runs.row
        breaks = self._breaks(runs)
        self.is_stored_whole = bool(breaks.all())  # each sequence is one run, and the two share their arrays
        if self.is_stored_whole:
            self.sequence_bounds = self.run_bounds
            self.sequence_episode = runs.episode
            self.sequence_frame = runs.frame
        else:
            starts = np.concatenate([[True], breaks])
            self.sequence_bounds = np.append(self.run_bounds[:-1][starts], len(self))
            self.sequence_episode = runs.episode[starts]
            self.sequence_frame = runs.frame[starts]

    def __len__(self) -> int:
        return int(self.run_bounds[-1])

    def _breaks(self, runs: Runs) -> np.ndarray:
        """Whether each run after the first starts a new sequence."""
        same = runs.episode[1:] == runs.episode[:-1]
        if self._spec.group_key is None:
            return ~same
        following = runs.frame[1:]
        expected = (runs.frame + runs.length)[:-1]
        twice = same & (following < expected)
        if twice.any():
            at = int(twice.argmax())
            raise self.error(
                self._spec.order_key,
                runs.episode[at],
                following[at],
                "this frame is stored more than once.",
                remedy="Remove the duplicate rows, or select one copy with where=.",
            )
        gap = same & (following > expected)
        if self._spec.gaps == "error" and gap.any():
            at = int(gap.argmax())
            key = self._spec.order_key
            remedy = f"If it holds times, pass order_key=None and time_key={key!r}, with its time_unit."
            leaves_windows = gap.sum() < 0.9 * (len(self) - len(self.episodes)) or gap.sum() < 3
            if leaves_windows:
                remedy = f'Pass gaps="split" to treat each unbroken stretch as its own sequence. {remedy}'
            if self._is_filtered:
                remedy = (
                    "If where= has removed the frames between, give the filter as anchors= instead, which chooses "
                    f"windows and removes no frame. Or else: {remedy}"
                )
            raise self.error(
                key,
                runs.episode[at],
                expected[at],
                f"there is a gap, as frame {expected[at] - 1} is followed by frame {following[at]}.",
                remedy=remedy,
            )
        return ~same | gap

    @cached_property
    def episode_starts(self) -> np.ndarray:
        """For each sequence, the number that its episode's first frame would have if the episode had no gaps."""
        first = self.sequence_episode.searchsorted(self.sequence_episode)
        return self.sequence_bounds[:-1] - (self.sequence_frame - self.sequence_frame[first])

    def places_in_pieces(self, frames: np.ndarray) -> np.ndarray:
        """How far each frame lies behind a multiple of `PIECE_FRAMES` in its episode."""
        return (frames - self.episode_starts[containing(self.sequence_bounds, frames)]) % PIECE_FRAMES

    def episode_lengths(self) -> np.ndarray:
        return np.bincount(self.sequence_episode, np.diff(self.sequence_bounds)).astype(np.int64)

    def divided(self, row_bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Cuts the frames wherever their rows pass one of those bounds: the parts' bounds, and the item of each."""
        items, rows = Ranges(self.run_row, self.run_row + np.diff(self.run_bounds)).cut(row_bounds)
        return bounds_of(rows.stop - rows.start), items

    def rows(self, frames: np.ndarray) -> np.ndarray:
        run = containing(self.run_bounds, frames)
        return self.run_row[run] + (frames - self.run_bounds[run])

    def row_ranges(self, frames: Ranges) -> Ranges:
        run, parts = frames.cut(self.run_bounds)
        shift = self.run_row[run] - self.run_bounds[run]
        return Ranges(parts.start + shift, parts.stop + shift)

    @cached_property
    def _runs_by_row(self) -> tuple[np.ndarray, np.ndarray]:
        runs = np.argsort(self.run_row)
        return runs, self.run_row[runs]

    def frames_at(self, rows: np.ndarray) -> np.ndarray:
        """The frame that each row holds, or -1 for a row that is not selected."""
        runs, first_rows = self._runs_by_row
        run = runs[containing(first_rows, rows)]
        frames = self.run_bounds[run] + (rows - self.run_row[run])
        return np.where((rows >= self.run_row[run]) & (frames < self.run_bounds[run + 1]), frames, -1)

    def stored_rows(self, step: int) -> Iterator[np.ndarray]:
        """The rows of all frames, `step` at a time and in storage order, which reads each split once."""
        by_row, _ = self._runs_by_row
        bounds = bounds_of(np.diff(self.run_bounds)[by_row])
        for start in range(0, len(self), step):
            places = np.arange(start, min(start + step, len(self)))
            run = containing(bounds, places)
            yield self.run_row[by_row[run]] + places - bounds[run]

    def splits(self, frames: np.ndarray) -> np.ndarray:
        return containing(self.split_bounds, self.rows(frames))

    def error(self, column: str | None, episode: Any, frame: Any, problem: str, *, remedy: str = "") -> DataError:
        if self._spec.group_key is None:
            return DataError(f"Column {column!r}, row {frame}: {problem}", column, None, int(frame), remedy=remedy)
        group = self.episodes[episode : episode + 1].tolist()[0]
        order = f"frame {frame}"
        if self._spec.order_key:
            order = f"{self._spec.order_key}={frame}"
        place = f"{self._spec.group_key}={group!r}, {order}"
        return DataError(f"Column {column!r} at {place}: {problem}", column, group, int(frame), remedy=remedy)

    def row_error(self, column: str, row: int, problem: str, *, remedy: str = "") -> DataError:
        """An error that names the episode and frame held by `row`."""
        (frame,) = self.frames_at(np.array([row]))
        sequence = containing(self.sequence_bounds, frame)
        order = self.sequence_frame[sequence] + frame - self.sequence_bounds[sequence]
        return self.error(column, self.sequence_episode[sequence], order, problem, remedy=remedy)
