"""The lane order: a permutation of an epoch's windows that is computed a few positions at a time.

Splits are shuffled, and so are the episodes in each. Their windows, laid end to end, are the tape. The tape is
rotated and cut into equal lanes, one for each slot of the global batch. A lane is read pool by pool, and each pool
in a uniformly random order. Neighbouring slots thus read neighbouring splits, whichever rank owns them.

    tape    | split 7: ep 41, ep 40, ep 43 | split 2: ep 12, ep 15 | split 9: ...
    lanes   |--------- lane 0 ---------|--------- lane 1 ---------|--- ...
    pools   |- pool 0 -|- 1 -|-- 2 ----|-- 0 ---|- 1 -|--- 2 -----|

A position becomes a lane and a depth in it. The depth is shuffled within its pool, and that place of the tape is
a window.

Checkpoints hold positions in this order. Any change to its results needs a new entry in `ORDERS`, beside this one.
"""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from .frames import Ranges, bounds_of, containing
from .hashing import derive, hashes, permute

OPEN_EPISODES = 512
_SPLITS, _EPISODES, _ROTATION, _STAGGER, _POOLS = range(5)


class Order(ABC):
    size: int

    @abstractmethod
    def windows(self, positions: np.ndarray) -> np.ndarray:
        """The window at each position of the epoch."""

    @abstractmethod
    def open_windows(self, positions: np.ndarray) -> Ranges:
        """The windows of the pools that those positions lie in: all that may come soon, or have come lately."""

    def slot_windows(self, start: int, stop: int) -> tuple[Ranges, np.ndarray] | None:
        """What those slots get in the epoch's full lines, if that is known without going through them.

        It is the ranges, in the order in which they open, less the windows beside them, which go to the last line.
        """
        return None


@dataclass(frozen=True)
class Grid:
    """Positions come in lines of `width`, and each line is divided among `lanes` as evenly as it can be."""

    width: int
    lanes: int


@dataclass(frozen=True)
class Pieces:
    """Ranges of consecutive windows, sorted by their split. Splits are numbered by their first window."""

    first: np.ndarray
    count: np.ndarray
    split_bounds: np.ndarray  # into the pieces
    split_windows: np.ndarray
    typical: int  # the length of the piece around an average window

    @classmethod
    def of(cls, bounds: np.ndarray, splits: np.ndarray) -> Pieces:
        """From the pieces' bounds in the window numbering, and any integer label of each one's split."""
        labels = np.full(splits.max() + 1, len(splits))
        np.minimum.at(labels, splits, np.arange(len(splits)))
        by_split = np.argsort(labels[splits], kind="stable")
        count = np.diff(bounds)[by_split]
        starts = np.flatnonzero(np.diff(splits[by_split], prepend=-1))
        lengths, repeats = np.unique(count, return_counts=True)
        squares = sum(length * length * n for length, n in zip(lengths.tolist(), repeats.tolist(), strict=True))
        typical = -(-squares // int(bounds[-1]))
        return cls(bounds[by_split], count, np.append(starts, len(count)), np.add.reduceat(count, starts), typical)


@dataclass(frozen=True)
class _TapePart:
    """The part of the tape that some splits make up."""

    has_split: np.ndarray
    tape_start: np.ndarray
    first_window: np.ndarray


class LaneOrder(Order):
    """One epoch over `pieces`. With `key=None` nothing is shuffled, and the tape is the windows in index order."""

    def __init__(self, pieces: Pieces, grid: Grid, key: int | None):
        self.size = int(pieces.split_windows.sum())
        self._pieces = pieces
        self._grid = grid
        self._keys: np.ndarray | None = None
        if key is not None:
            self._keys = hashes(key, np.arange(5))
            self._splits, self._rotation = self._arrangement(self._keys)
            self._tape_bounds = bounds_of(pieces.split_windows[self._splits])
            self._part: _TapePart | None = None

    def _arrangement(self, keys: np.ndarray) -> tuple[np.ndarray, int]:
        """The splits in their order on the tape, and by how much that is rotated."""
        count = len(self._pieces.split_windows)
        return np.argsort(hashes(keys[_SPLITS], np.arange(count))), int(keys[_ROTATION]) % self.size

    def _pieces_of(self, split: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A number, the first window and the count of each piece."""
        pieces = np.arange(*self._pieces.split_bounds[split : split + 2])
        return pieces, self._pieces.first[pieces], self._pieces.count[pieces]

    def windows(self, positions: np.ndarray) -> np.ndarray:
        lane, depth, span = self._in_lanes(positions)
        if self._keys is None:
            return span.start + depth
        pool, within = self._in_pools(lane, depth, span.stop - span.start, self._keys)
        keys = hashes(hashes(self._keys[_POOLS], lane), pool)
        depth = within.start + permute(depth - within.start, within.stop - within.start, keys)
        tape = (span.start + depth + self._rotation) % self.size
        part = self._tape_with(containing(self._tape_bounds, tape), self._keys)
        piece = containing(part.tape_start, tape)
        return part.first_window[piece] + (tape - part.tape_start[piece])

    def open_windows(self, positions: np.ndarray) -> Ranges:
        lane, depth, span = self._in_lanes(positions)
        if self._keys is None:
            return Ranges(span.start + depth, span.start + depth + 1).merged()
        _, within = self._in_pools(lane, depth, span.stop - span.start, self._keys)
        return self._windows_on(Ranges(within.start + span.start, within.stop + span.start).merged())[0]

    def slot_windows(self, start: int, stop: int) -> tuple[Ranges, np.ndarray] | None:
        width = self._grid.width
        lanes = self._grid.lanes
        low, high = (-(-slot * lanes // width) for slot in (start, stop))
        are_whole_lanes = (low * width // lanes, high * width // lanes) == (start, stop)
        if not are_whole_lanes or self.size < width or low == high:
            return None
        edges = lane_edges(np.arange(low, high + 1), self.size, self._grid)
        tail = self.size % width
        windows, tape = self._windows_on(Ranges(edges[:-1], edges[1:]))
        last_line = self.size - tail + np.arange(low * tail // lanes, high * tail // lanes)
        by_depth = np.argsort(tape - edges[containing(edges, tape)], kind="stable")
        if len(last_line):
            last_line = self.windows(last_line)
        return windows.take(by_depth), last_line

    def _windows_on(self, tape: Ranges) -> tuple[Ranges, np.ndarray]:
        """The windows on those parts of the tape, and where on it each range starts. Both count before the rotation."""
        if self._keys is None:
            return tape, tape.start
        laps, tape = Ranges(tape.start + self._rotation, tape.stop + self._rotation).cut(np.arange(3) * self.size)
        tape = Ranges(tape.start - laps * self.size, tape.stop - laps * self.size)
        part = self._tape_with(tape.cut(self._tape_bounds)[0], self._keys)
        piece, tape = tape.cut(np.append(part.tape_start, self.size))
        shift = part.first_window[piece] - part.tape_start[piece]
        return Ranges(tape.start + shift, tape.stop + shift), (tape.start - self._rotation) % self.size

    def _in_lanes(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray, Ranges]:
        """Each position's lane, its depth in that lane, and the lane's span of the tape before the rotation."""
        width = self._grid.width
        lanes = self._grid.lanes
        full_lines, tail = divmod(self.size, width)
        line, slot = np.divmod(positions, width)
        line_size = np.where(line < full_lines, width, tail)
        lane = ((slot + 1) * lanes - 1) // line_size
        slots_in_lane = (lane + 1) * width // lanes - lane * width // lanes
        depth = line * slots_in_lane + slot - lane * line_size // lanes
        span = Ranges(lane_edges(lane, self.size, self._grid), lane_edges(lane + 1, self.size, self._grid))
        return lane, depth, span

    def _in_pools(
        self, lane: np.ndarray, depth: np.ndarray, size: np.ndarray, keys: np.ndarray
    ) -> tuple[np.ndarray, Ranges]:
        """The pool at each depth, and the depths that it spans.

        A lane's first and last pool take up the slack, so none is short and lanes turn over at different steps.
        """
        pool_size = -(-OPEN_EPISODES // self._grid.lanes) * self._pieces.typical
        phase = (hashes(keys[_STAGGER], lane) % np.uint64(pool_size)).astype(np.int64)
        last = np.maximum((size - phase) // pool_size - 1, 0)
        pool = np.clip((depth - phase) // pool_size, 0, last)
        start = np.where(pool == 0, 0, phase + pool * pool_size)
        return pool, Ranges(start, np.where(pool == last, size, phase + (pool + 1) * pool_size))

    def _tape_with(self, places: np.ndarray, keys: np.ndarray) -> _TapePart:
        """Lays out the splits at these places of the tape, unless the latest part has them all."""
        part = self._part
        if part is None or not part.has_split[places].all():
            has_split = np.zeros(len(self._splits), bool)
            has_split[places] = True
            starts = []
            firsts = []
            for place in np.flatnonzero(has_split).tolist():
                numbers, first, count = self._pieces_of(self._splits[place])
                shuffled = np.argsort(hashes(keys[_EPISODES], numbers))
                starts.append(self._tape_bounds[place] + bounds_of(count[shuffled])[:-1])
                firsts.append(first[shuffled])
            part = self._part = _TapePart(has_split, np.concatenate(starts), np.concatenate(firsts))
        return part


def lane_edges(lanes: np.ndarray, size: int, grid: Grid) -> np.ndarray:
    """Where those lanes start on a tape of that size."""
    full_lines, tail = divmod(size, grid.width)
    return full_lines * (lanes * grid.width // grid.lanes) + lanes * tail // grid.lanes


@functools.lru_cache(8)
def epoch_key(seed: int, epoch: int) -> int:
    return derive(1, seed, epoch)
