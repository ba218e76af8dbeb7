"""The order of an epoch over several datasets with weights. Checkpoints hold positions in it, so it never changes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from .dealing import deal, draws_before, position_of
from .frames import Ranges, bounds_of
from .hashing import derive
from .order import Grid, Order

# The product of two positions must fit in int64.
MAX_EPOCH_LENGTH = 3_000_000_000


@dataclass(frozen=True)
class Ingredient:
    """A member: its windows, the draws of a round through it, and what makes the order of a round."""

    windows: int
    size: int
    copies: int  # more than a round has of any one window
    order: Callable[[Grid, int | None], Order]


class MixedOrder(Order):
    """Deals the positions to the members. Each keeps an order of its own, and starts a new round when that ends.

    Windows are numbered through all members. One that comes again in the epoch has a multiple of that total added, so
    that it gets fresh augmentation.
    """

    def __init__(self, members: Sequence[Ingredient], quotas: Sequence[int], grid: Grid, key: int | None):
        self.size = sum(quotas)
        self._members = members
        self._quotas = list(quotas)
        self._width = grid.width
        self._key = key
        self._sizes = np.array([member.size for member in members])
        self._bounds = bounds_of(np.array([member.windows for member in members]))
        self._lanes = np.ones(len(quotas), np.int64)
        if key is not None:
            self._lanes = np.array([max(1, quota * grid.width // self.size) for quota in quotas])
        self._latest: dict[int, tuple[int, Order]] = {}

    def windows(self, positions: np.ndarray) -> np.ndarray:
        result = np.empty_like(positions)
        for member, round_, chosen, places in self._by_round(positions):
            first = self._bounds[member] + round_ * self._members[member].copies * self._bounds[-1]
            result[chosen] = first + self._order(round_, member).windows(places)
        return result

    def open_windows(self, positions: np.ndarray) -> Ranges:
        """Without the addition for repeats."""
        parts = []
        for member, round_, _, places in self._by_round(positions):
            start, stop = self._order(round_, member).open_windows(places)
            parts.append(Ranges(start + self._bounds[member], stop + self._bounds[member]))
        return Ranges.joined(parts)

    def _by_round(self, positions: np.ndarray) -> Iterator[tuple[int, int, np.ndarray, np.ndarray]]:
        """For each member and each of its rounds: which positions fall to it, and their places in the round."""
        if self._key is None:
            members, draws = deal(positions, self._quotas)
        else:
            members, draws = self._by_lane(positions)
        rounds, places = np.divmod(draws, self._sizes[members])
        labels = rounds * len(self._members) + members
        for label in np.unique(labels).tolist():
            chosen = labels == label
            yield label % len(self._members), label // len(self._members), chosen, places[chosen]

    def _order(self, round_: int, member: int) -> Order:
        latest = self._latest.get(member)
        if latest is None or latest[0] != round_:
            lanes = int(self._lanes[member])
            key = None
            if self._key is not None:
                key = derive(self._key, member, round_)
            latest = round_, self._members[member].order(Grid(lanes, lanes), key)
            self._latest[member] = latest
        return latest[1]

    def _by_lane(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `deal`, once each line is sorted by how far across its member's lanes a draw lies.

        That keeps each of a member's lanes near one slot, and so on one rank. Only the draws around the wanted slots
        are worked out, so that a rank's work does not grow with the line.
        """
        lines, (start, stop) = self._runs(positions)
        line_starts = np.minimum(lines * self._width, self.size)
        line_stops = np.minimum((lines + 1) * self._width, self.size)
        drawn = Ranges(draws_before(line_starts, self._quotas), draws_before(line_stops, self._quotas))
        low = self._lanes_below(drawn, start - lines * self._width, 0)
        high = self._lanes_below(drawn, stop - 1 - lines * self._width, 1)
        runs, members, draws = self._draws_in(drawn, Ranges(low, high))
        across = (draws % self._sizes[members] % self._lanes[members] + 0.5) / self._lanes[members]
        by_slot = np.lexsort((position_of(members, draws, self._quotas), across, runs))
        passed = (self._count(drawn.stop, low) - self._count(drawn.start, low)).sum(axis=1)
        shift = runs.searchsorted(np.arange(len(lines))) - passed - lines * self._width
        chosen = by_slot[positions + shift[start.searchsorted(positions, "right") - 1]]
        return members[chosen], draws[chosen]

    def _runs(self, positions: np.ndarray) -> tuple[np.ndarray, Ranges]:
        """The positions as ranges, none of which leaves its line, and the line of each."""
        distinct = np.unique(positions)
        is_first = np.append(True, (np.diff(distinct) > 1) | (distinct[1:] % self._width == 0))
        return distinct[is_first] // self._width, Ranges(distinct[is_first], distinct[np.roll(is_first, -1)] + 1)

    def _count(self, draws: np.ndarray, lanes: np.ndarray) -> np.ndarray:
        """How many of each member's first so many draws lie in its first so many lanes."""

        def in_round(places: np.ndarray) -> np.ndarray:
            return places // self._lanes * lanes + np.minimum(places % self._lanes, lanes)

        return draws // self._sizes * in_round(self._sizes) + in_round(draws % self._sizes)

    def _lanes_below(self, drawn: Ranges, slots: np.ndarray, beyond: int) -> np.ndarray:
        """By bisection: each member's lanes that come before a line's slot, or with `beyond`, those that reach it."""
        bits = min(self._width, self.size).bit_length()

        def lanes_before(mark: np.ndarray) -> np.ndarray:  # those whose middle lies below mark / 2**bits
            return (2 * mark[:, None] * self._lanes + (1 << bits) - 1) >> (bits + 1)

        mark = np.zeros(len(slots), np.int64)
        for bit in reversed(range(bits)):
            lanes = lanes_before(mark + (1 << bit))
            draws_in_lanes = (self._count(drawn.stop, lanes) - self._count(drawn.start, lanes)).sum(axis=1)
            mark += (draws_in_lanes <= slots) << bit
        return lanes_before(mark + beyond)

    def _draws_in(self, drawn: Ranges, lanes: Ranges) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Those of the `drawn` that lie in those lanes, both `(runs, members)`: each one's run, member and number."""

        def in_lanes(draws: np.ndarray) -> np.ndarray:
            return (self._count(draws, lanes.stop) - self._count(draws, lanes.start)).ravel()

        start = in_lanes(drawn.start)
        stop = in_lanes(drawn.stop)
        in_round = in_lanes(self._sizes[None])
        cell = np.arange(len(start)).repeat(stop - start)
        number = Ranges(start, stop).members()
        run, member = np.divmod(cell, len(self._members))
        round_, number = np.divmod(number, in_round[cell])
        depth, lane = np.divmod(number, (lanes.stop - lanes.start).ravel()[cell])
        draw = round_ * self._sizes[member] + depth * self._lanes[member] + lanes.start.ravel()[cell] + lane
        return run, member, draw
