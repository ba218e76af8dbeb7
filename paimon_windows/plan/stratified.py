"""The stratified order: a lane order in which each lane has the same windows in every epoch.

The table is cut into strata of about a lane each. They go on the tape in bit-reversed order, so any few neighbouring
slots, and so each rank, have strata from all over the table. Each epoch shuffles the pieces within a lane.

    table   |  0  |  1  |  2  |  3  |  4  |  5  |  6  |  7  |
    tape    |  0  |  4  |  2  |  6  |  1  |  5  |  3  |  7  |     the same for every epoch and seed
    ranks   |------- rank 0 --------|------- rank 1 --------|

Checkpoints hold positions in this order. Any change to its results needs a new entry in `ORDERS`, beside this one.
"""

from __future__ import annotations

import numpy as np

from .frames import Ranges, bounds_of, containing
from .order import Grid, LaneOrder, Pieces, lane_edges

_MOST_PARTS = 4  # that an episode is cut into
_LEAST_PART = 8  # windows


class StratifiedOrder(LaneOrder):
    """With `in_parts`, episodes open a quarter at a time, so that the same open frames are of four times as many."""

    def __init__(self, pieces: Pieces, grid: Grid, key: int, in_parts: bool):
        self._in_parts = in_parts
        super().__init__(_by_lane(pieces, grid), grid, key)

    def _arrangement(self, keys: np.ndarray) -> tuple[np.ndarray, int]:
        return np.arange(len(self._pieces.split_windows)), 0

    def _pieces_of(self, split: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        _, first, count = super()._pieces_of(split)
        parts = np.clip(count // _LEAST_PART, 1, _MOST_PARTS if self._in_parts else 1)
        part = Ranges(0 * parts, parts).members()
        first = first.repeat(parts)
        count = count.repeat(parts)
        parts = parts.repeat(parts)
        start = first + part * count // parts
        stop = first + (part + 1) * count // parts
        return start, start, stop - start


def _by_lane(pieces: Pieces, grid: Grid) -> Pieces:
    """The pieces as they lie on the tape, with lanes in the place of splits."""
    table = bounds_of(pieces.count)
    size = int(table[-1])
    cuts = _strata(table[pieces.split_bounds], min(grid.lanes, size))
    piece, parts = Ranges(cuts[:-1], cuts[1:]).take(_spread(len(cuts) - 1)).cut(table)
    first = pieces.first[piece] + parts.start - table[piece]
    tape = bounds_of(parts.stop - parts.start)
    if size <= grid.lanes:
        edges = np.arange(size + 1)
    else:
        edges = lane_edges(np.arange(grid.lanes + 1), size, grid)
    starts = np.union1d(tape, edges)
    part = containing(tape, starts[:-1])
    first = first[part] + starts[:-1] - tape[part]
    return Pieces(first, np.diff(starts), starts.searchsorted(edges), np.diff(edges), pieces.typical)


def _strata(split_edges: np.ndarray, lanes: int) -> np.ndarray:
    """Their bounds. A split that is small enough stays whole, so that only one rank has to fetch it."""
    size = int(split_edges[-1])
    marks = np.arange(lanes) * size // lanes
    split = containing(split_edges, marks)
    start = split_edges[split]
    stop = split_edges[split + 1]
    is_small = stop - start <= max(3 * size // (2 * lanes), min(4 * size // lanes, size // 12))
    nearer_edge = np.where(marks - start <= stop - marks, start, stop)
    return np.union1d(np.where(is_small, nearer_edge, marks), [size])


def _spread(count: int) -> np.ndarray:
    """`range(count)`, sorted by the numbers' bits read backwards."""
    numbers = np.arange(count)
    backwards = np.zeros(count, np.int64)
    for bit in range(count.bit_length()):
        backwards = 2 * backwards + (numbers >> bit) % 2
    return np.argsort(backwards)
