"""The episode index: which row holds each frame."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import DataError
from .spec import WindowSpec


def bounds_of(lengths: np.ndarray) -> np.ndarray:
    """Where items of these lengths start when laid end to end, followed by where the last one stops."""
    return np.concatenate([np.zeros(1, np.int64), np.cumsum(lengths, dtype=np.int64)])


def containing(bounds: np.ndarray, positions: Any) -> np.ndarray:
    """The item that each position lies in. Empty items contain nothing."""
    return bounds.searchsorted(positions, "right") - 1


@dataclass(frozen=True)
class Runs:
    """Stretches of neighbouring rows that hold consecutive frames of one episode. Four int64 arrays."""

    episode: np.ndarray  # an index into the sorted group keys
    frame: np.ndarray  # the order value of the first row
    row: np.ndarray  # the first row, counting through all splits
    length: np.ndarray

    def take(self, which: np.ndarray) -> Runs:
        return Runs(self.episode[which], self.frame[which], self.row[which], self.length[which])


class FrameIndex:
    """Numbers the frames by episode, then by order value, and finds their rows.

    A sequence is an unbroken stretch of an episode; unless `gaps="split"`, it is the whole episode.
    """

    def __init__(self, runs: Runs, episodes: np.ndarray, split_bounds: np.ndarray, spec: WindowSpec):
        self.episodes = episodes
        self.split_bounds = split_bounds
        self._spec = spec
        steps = np.diff(runs.episode)
        if ((steps < 0) | ((steps == 0) & (np.diff(runs.frame) < 0))).any():
            runs = runs.take(np.lexsort((runs.frame, runs.episode)))
        self.run_bounds = bounds_of(runs.length)
        self.run_row = runs.row
        breaks = self._breaks(runs)
        self.is_stored_whole = bool(breaks.all())  # each sequence is one run, and the two share their arrays
        starts = slice(None) if self.is_stored_whole else np.concatenate([[True], breaks])
        self.sequence_bounds = (
            self.run_bounds if self.is_stored_whole else np.append(self.run_bounds[:-1][starts], len(self))
        )
        self.sequence_episode = runs.episode[starts]
        self.sequence_frame = runs.frame[starts]

    def __len__(self) -> int:
        return int(self.run_bounds[-1])

    def _breaks(self, runs: Runs) -> np.ndarray:
        """Whether each run after the first starts a new sequence."""
        same = runs.episode[1:] == runs.episode[:-1]
        if self._spec.group_key is None:
            return ~same
        following, expected = runs.frame[1:], (runs.frame + runs.length)[:-1]
        if (twice := same & (following < expected)).any():
            at = int(twice.argmax())
            raise self.error(
                self._spec.order_key,
                runs.episode[at],
                following[at],
                "this frame is stored more than once. Remove the duplicate rows, or select one copy with where=.",
            )
        gap = same & (following > expected)
        if self._spec.gaps == "error" and gap.any():
            at = int(gap.argmax())
            raise self.error(
                self._spec.order_key,
                runs.episode[at],
                expected[at],
                f"there is a gap, as frame {expected[at] - 1} is followed by frame {following[at]}. "
                'Pass gaps="split" to treat each unbroken stretch as its own sequence.',
            )
        return ~same | gap

    def rows(self, frames: np.ndarray) -> np.ndarray:
        run = containing(self.run_bounds, frames)
        return self.run_row[run] + (frames - self.run_bounds[run])

    def stored_rows(self, step: int) -> Iterator[np.ndarray]:
        """The rows of all frames, `step` at a time and in storage order, which reads each split once."""
        by_row = np.argsort(self.run_row)
        bounds = bounds_of(np.diff(self.run_bounds)[by_row])
        for start in range(0, len(self), step):
            places = np.arange(start, min(start + step, len(self)))
            run = containing(bounds, places)
            yield self.run_row[by_row[run]] + places - bounds[run]

    def splits(self, frames: np.ndarray) -> np.ndarray:
        return containing(self.split_bounds, self.rows(frames))

    def error(self, column: str | None, episode: Any, frame: Any, problem: str) -> DataError:
        if self._spec.group_key is None:
            return DataError(f"Column {column!r}, row {frame}: {problem}", column, None, int(frame))
        group = self.episodes[episode : episode + 1].tolist()[0]
        place = f"{self._spec.group_key}={group!r}, {self._spec.order_key}={frame}"
        return DataError(f"Column {column!r} at {place}: {problem}", column, group, int(frame))

    def row_error(self, column: str, row: int, problem: str) -> DataError:
        """An error that names the episode and frame held by `row`."""
        run = int(((self.run_row <= row) & (row < self.run_row + np.diff(self.run_bounds))).argmax())
        frame = self.run_bounds[run] + row - self.run_row[run]
        sequence = containing(self.sequence_bounds, frame)
        order = self.sequence_frame[sequence] + frame - self.sequence_bounds[sequence]
        return self.error(column, self.sequence_episode[sequence], order, problem)
