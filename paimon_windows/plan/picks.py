"""What an epoch holds: a row of picks, each of which stands for a window.

Picks lie in the order of their windows, so an order can shuffle them just as it would the windows themselves.
Checkpoints hold positions among them, so the results here must never change.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod

import numpy as np

from .frames import Ranges, containing
from .hashing import derive, hashes, permute, uniform
from .order import Order, Pieces
from .windows import WindowIndex

_UNSHUFFLED_PHASE = (math.sqrt(5) - 1) / 2  # far from any simple fraction, where rounding would decide


class Picks(ABC):
    """`key` is the epoch's, or None if it is not shuffled."""

    size: int
    copies: int  # more than any window's picks

    @abstractmethod
    def pieces(self, key: int | None) -> Pieces:
        """Of picks."""

    @abstractmethod
    def windows(self, picks: np.ndarray, key: int | None) -> tuple[np.ndarray, np.ndarray]:
        """Each pick's window, and a number below `copies` that no other pick of that window has."""

    def window_ranges(self, picks: Ranges, key: int | None) -> Ranges:
        return Ranges(self.windows(picks.start, key)[0], self.windows(picks.stop - 1, key)[0] + 1)

    @abstractmethod
    def in_order(self) -> SortedPicks:
        """Picks by the same rule that lie in the order of their windows within each episode too."""


class SortedPicks(Picks):
    @abstractmethod
    def before(self, windows: np.ndarray, key: int | None) -> np.ndarray:
        """How many picks stand for earlier windows than each of those."""

    def in_order(self) -> SortedPicks:
        return self


class Weighted(SortedPicks):
    """The windows are laid on a line, each as long as it is expected to come, and a comb of teeth 1 apart is put on it.

    So each comes the floor or the ceiling of that. The windows between neighbouring `bounds` have the same weight.
    """

    def __init__(self, index: WindowIndex, bounds: np.ndarray, weights: np.ndarray):
        counts = np.diff(bounds)
        kept = (weights > 0) & (counts > 0)
        self._first = bounds[:-1][kept]
        self._counts = counts[kept]
        shares = weights[kept] / weights[kept].max()
        self.size = len(index)
        # Summed one by one, since the grouping of NumPy's sum() may change.
        self._expected = shares * (self.size / np.cumsum(shares * self._counts)[-1])
        self._line = np.append(0, np.cumsum(self._expected * self._counts)[:-1])
        self.copies = math.ceil(self._expected.max()) + 1
        self._index = index

    def _phase(self, key: int | None) -> float:
        if key is None:
            return _UNSHUFFLED_PHASE
        return float(uniform(hashes(key, 0), 0)[0])

    def before(self, windows: np.ndarray, key: int | None) -> np.ndarray:
        part = np.maximum(containing(self._first, windows), 0)
        line = self._line[part] + np.clip(windows - self._first[part], 0, self._counts[part]) * self._expected[part]
        return np.minimum(np.ceil(line - self._phase(key)).astype(np.int64), self.size)

    def pieces(self, key: int | None) -> Pieces:
        starts = self._index.piece_bounds()[:-1]
        bounds = np.append(self.before(starts, key), self.size)
        has_picks = np.diff(bounds) > 0
        return Pieces.of(bounds[np.append(has_picks, True)], self._index.homes(starts[has_picks]))

    def windows(self, picks: np.ndarray, key: int | None) -> tuple[np.ndarray, np.ndarray]:
        teeth = picks + self._phase(key)
        part = containing(self._line, teeth)
        within = np.minimum((teeth - self._line[part]) // self._expected[part], self._counts[part] - 1)
        return self._first[part] + within.astype(np.int64), picks % self.copies


class PerEpisode(Picks):
    """So many windows of each episode that has any."""

    def __init__(self, index: WindowIndex, count: int):
        self._bounds = np.unique(index.episode_bounds())
        self._count = count
        self._index = index
        self.size = count * (len(self._bounds) - 1)
        self.copies = -(-count // int(np.diff(self._bounds).min()))

    def pieces(self, key: int | None) -> Pieces:
        return Pieces.of(np.arange(len(self._bounds)) * self._count, self._index.homes(self._bounds[:-1]))

    def windows(self, picks: np.ndarray, key: int | None) -> tuple[np.ndarray, np.ndarray]:
        episode, number = np.divmod(picks, self._count)
        first = self._bounds[episode]
        size = self._bounds[episode + 1] - first
        if key is None:
            return first + (2 * number + 1) * size // (2 * self._count), number % self.copies
        copy, number = np.divmod(number, size)
        return first + permute(number, size, hashes(hashes(derive(key), episode), copy)), copy

    def window_ranges(self, picks: Ranges, key: int | None) -> Ranges:
        if key is None:
            return super().window_ranges(picks, key)
        return Ranges(self._bounds[picks.start // self._count], self._bounds[(picks.stop - 1) // self._count + 1])

    def in_order(self) -> SortedPicks:
        return SpacedPerEpisode(self._index, self._count)


class SpacedPerEpisode(SortedPicks, PerEpisode):
    """An episode's picks are evenly spaced, from a start that is drawn afresh. So each window is as likely to come."""

    def _comb(self, episode: np.ndarray, key: int | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each episode's first window, its number of windows, and its start in `count`-ths of a window."""
        size = self._bounds[episode + 1] - self._bounds[episode]
        return self._bounds[episode], size, (hashes(key or 0, episode) % size.astype(np.uint64)).astype(np.int64)

    def windows(self, picks: np.ndarray, key: int | None) -> tuple[np.ndarray, np.ndarray]:
        episode, number = np.divmod(picks, self._count)
        first, size, phase = self._comb(episode, key)
        return first + (number * size + phase) // self._count, number % self.copies

    def before(self, windows: np.ndarray, key: int | None) -> np.ndarray:
        episode = containing(self._bounds[:-1], windows)
        first, size, phase = self._comb(episode, key)
        return episode * self._count - (phase - (windows - first) * self._count) // size

    def window_ranges(self, picks: Ranges, key: int | None) -> Ranges:
        return Picks.window_ranges(self, picks, key)


class PickedOrder(Order):
    """An order of picks as one of windows. A window's copies are `period` apart, so that each gets its own draws."""

    def __init__(self, order: Order, picks: Picks, key: int | None, period: int):
        self.size = order.size
        self._order = order
        self._picks = picks
        self._key = key
        self._period = period

    def windows(self, positions: np.ndarray) -> np.ndarray:
        windows, copies = self._picks.windows(self._order.windows(positions), self._key)
        return windows + copies * self._period

    def open_windows(self, positions: np.ndarray) -> Ranges:
        return self._picks.window_ranges(self._order.open_windows(positions), self._key)
