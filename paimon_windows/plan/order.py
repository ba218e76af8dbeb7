"""The order of an epoch: a permutation of the windows that is computed a few positions at a time.

Splits are shuffled, and so are the episodes in each. Their windows, laid end to end, are the tape. The tape is
rotated and cut into equal lanes, one for each slot of the global batch. A lane is read pool by pool, and each pool
in a uniformly random order. Neighbouring slots thus read neighbouring splits, whichever rank owns them.

Checkpoints hold positions in this order. Any change to its results needs a new `ORDER_VERSION`, with the old one kept.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from .frames import bounds_of, containing
from .hashing import derive, hashes, permute

ORDER_VERSION = 1
OPEN_EPISODES = 512
_SPLITS, _EPISODES, _ROTATION, _STAGGER, _POOLS = range(5)


class Order(Protocol):
    size: int

    def windows(self, positions: np.ndarray) -> np.ndarray:
        """The window at each position of the epoch."""


@dataclass(frozen=True)
class Layout:
    """Positions come in rows of `width`, and each row is divided among `lanes` as evenly as it can be."""

    width: int
    lanes: int


@dataclass(frozen=True)
class Pieces:
    """Stretches of consecutive windows, sorted by their split. Splits are numbered by their first window."""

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
class _Stretch:
    """The part of the tape that some splits make up."""

    has_split: np.ndarray
    tape_start: np.ndarray
    first_window: np.ndarray


class LaneOrder:
    """One epoch over `pieces`. With `key=None` nothing is shuffled, and the tape is the windows in index order."""

    def __init__(self, pieces: Pieces, layout: Layout, key: int | None):
        self.size = int(pieces.split_windows.sum())
        self._pieces = pieces
        self._layout = layout
        self._keys = None if key is None else hashes(key, np.arange(5))
        if self._keys is not None:
            self._splits = np.argsort(hashes(self._keys[_SPLITS], np.arange(len(pieces.split_windows))))
            self._tape_bounds = bounds_of(pieces.split_windows[self._splits])
            self._stretch: _Stretch | None = None

    def windows(self, positions: np.ndarray) -> np.ndarray:
        width, lanes = self._layout.width, self._layout.lanes
        full_rows, tail = divmod(self.size, width)
        row, slot = np.divmod(positions, width)
        row_size = np.where(row < full_rows, width, tail)
        lane = ((slot + 1) * lanes - 1) // row_size
        depth = row * ((lane + 1) * width // lanes - lane * width // lanes) + slot - lane * row_size // lanes
        start, stop = (full_rows * (edge * width // lanes) + edge * tail // lanes for edge in (lane, lane + 1))
        if self._keys is None:
            return start + depth
        rotation = int(self._keys[_ROTATION]) % self.size
        tape = (start + self._shuffle_in_pools(lane, depth, stop - start, self._keys) + rotation) % self.size
        stretch = self._stretch_with(containing(self._tape_bounds, tape), self._keys)
        piece = containing(stretch.tape_start, tape)
        return stretch.first_window[piece] + (tape - stretch.tape_start[piece])

    def _shuffle_in_pools(self, lane: np.ndarray, depth: np.ndarray, size: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """A lane's first and last pool take up the slack, so none is short and lanes turn over at different steps."""
        pool_size = -(-OPEN_EPISODES // self._layout.lanes) * self._pieces.typical
        phase = (hashes(keys[_STAGGER], lane) % np.uint64(pool_size)).astype(np.int64)
        last = np.maximum((size - phase) // pool_size - 1, 0)
        pool = np.clip((depth - phase) // pool_size, 0, last)
        start = np.where(pool == 0, 0, phase + pool * pool_size)
        stop = np.where(pool == last, size, phase + (pool + 1) * pool_size)
        return start + permute(depth - start, stop - start, hashes(hashes(keys[_POOLS], lane), pool))

    def _stretch_with(self, places: np.ndarray, keys: np.ndarray) -> _Stretch:
        """Lays out the splits at these places of the tape, unless the latest layout has them all."""
        stretch = self._stretch
        if stretch is None or not stretch.has_split[places].all():
            has_split = np.zeros(len(self._splits), bool)
            has_split[places] = True
            starts, firsts = [], []
            for place in np.flatnonzero(has_split).tolist():
                split = self._splits[place]
                pieces = np.arange(*self._pieces.split_bounds[split : split + 2])
                pieces = pieces[np.argsort(hashes(keys[_EPISODES], pieces))]
                starts.append(self._tape_bounds[place] + bounds_of(self._pieces.count[pieces])[:-1])
                firsts.append(self._pieces.first[pieces])
            stretch = self._stretch = _Stretch(has_split, np.concatenate(starts), np.concatenate(firsts))
        return stretch


def epoch_key(seed: int, epoch: int) -> int:
    return derive(ORDER_VERSION, seed, epoch)
