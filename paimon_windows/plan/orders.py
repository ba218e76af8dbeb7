"""The registry of orders. A checkpoint names its order by its number here, so no entry is ever changed or removed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from .frames import Ranges
from .hashing import derive, permute
from .order import Grid, LaneOrder, Order, Pieces
from .picks import PickedOrder, Picks
from .staggered import StaggeredOrder
from .stratified import StratifiedOrder
from .windows import WindowIndex


@dataclass(frozen=True)
class Population:
    """What an epoch of one dataset is drawn from."""

    index: WindowIndex
    picks: Picks | None  # None for every window once
    shares_decodes: bool  # whether neighbouring windows gain from being open together
    lead: int = 0  # the smallest offset of any binary column
    share: float = 1  # of a mixture's windows

    @property
    def size(self) -> int:
        if self.picks is None:
            return len(self.index)
        return self.picks.size

    def pieces(self, key: int | None) -> Pieces:
        if self.picks is None:
            return self.index.pieces
        return self.picks.pieces(key)

    def short_piece_starts(self, key: int, within: Ranges) -> np.ndarray:
        if self.picks is None:
            return self.index.short_piece_starts(within, self.lead)
        picks = self.picks.in_order()
        return picks.before(self.index.short_piece_starts(picks.window_ranges(within, key), self.lead), key)


class UniformOrder(Order):
    """One permutation of everything."""

    def __init__(self, size: int, key: int):
        self.size = size
        self._key = derive(key, size)

    def windows(self, positions: np.ndarray) -> np.ndarray:
        return permute(positions, self.size, self._key)

    def open_windows(self, positions: np.ndarray) -> Ranges:
        return Ranges(np.array([0]), np.array([self.size]))


@dataclass(frozen=True)
class OrderKind:
    shuffles: tuple[bool | str, ...]  # the values of shuffle= that it serves. A shuffled state has the last
    build: Callable[[Population, Grid, Any], Order]
    in_pieces: bool = False  # whether it opens short pieces of episodes, and not whole ones
    is_steady: bool = False  # whether a rank reads the same part of the table in every epoch

    def order(self, population: Population, period: int, grid: Grid, key: int | None) -> Order:
        """Copies of a window have multiples of `period` added."""
        if self.in_pieces and population.picks is not None:
            population = replace(population, picks=population.picks.in_order())
        order = self.build(population, grid, key)
        if population.picks is None:
            return order
        return PickedOrder(order, population.picks, key, period)


def _staggered(each: Population, grid: Grid, key: int) -> Order:
    return StaggeredOrder(each.pieces(key), grid, key, partial(each.short_piece_starts, key), each.share)


def _stratified_by_episode(each: Population, grid: Grid, key: int) -> Order:
    return StratifiedOrder(each.pieces(key), grid, key, not each.shares_decodes)


ORDERS = {
    1: OrderKind((False, True), lambda each, grid, key: LaneOrder(each.pieces(key), grid, key)),
    2: OrderKind(("stratified",), _stratified_by_episode, is_steady=True),
    3: OrderKind(("uniform",), lambda each, grid, key: UniformOrder(each.size, key)),
    4: OrderKind((True, "stratified"), _staggered, in_pieces=True, is_steady=True),
}
SHUFFLES = (True, False, "stratified", "uniform")


def newest_order(shuffle: bool | str) -> int:
    """The one that a new run takes."""
    return max(version for version, kind in ORDERS.items() if shuffle in kind.shuffles)
