"""What the members of a reader would like to have in the cache, measured for the policy to decide on."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from . import machine
from .disk import DiskCache
from .ledger import Ledger
from .policy import USABLE, Demand, Policy, Tier, divide
from ..columns.pixels import PixelColumn
from ..errors import DataError
from ..plan.frames import Ranges
from ..store.hints import Footprint
from ..tasks import PerProcess
from ..reading.member import FilledMember

_SPARSE_READS = 0.1
_CLOCK_SLACK = 0.02  # seconds by which a file's time may lag the clock


@dataclass(frozen=True)
class Opening:
    """What one rank has open in an epoch: for each member, its open windows at several moments."""

    windows: Sequence[Sequence[Ranges]]
    node_ranks: int  # that share this cache
    node_share: float  # of the table, that those read over all epochs
    own_windows: Ranges | None = None  # this rank's, where they are known and the same in every epoch


@dataclass(frozen=True)
class Needs:
    """Bytes of disk, with decoded frames unless they are turned off."""

    budget: int
    open: int
    table: int

    @property
    def is_short(self) -> bool:
        return 0 < self.budget < USABLE * self.open  # the figure varies a little from epoch to epoch


@dataclass(frozen=True)
class _Wish:
    member: int
    column: str
    footprint: Footprint
    total: float


class Demands:
    """Members that share a cache directory share one decision."""

    def __init__(self, members: Sequence[FilledMember]):
        self._members = members
        self._wishes: PerProcess[dict[Path, list[_Wish]]] = PerProcess()

    def _by_cache(self) -> dict[Path, list[_Wish]]:
        return self._wishes.get(self._collect)

    def _collect(self) -> dict[Path, list[_Wish]]:
        wishes: dict[Path, list[_Wish]] = {}
        for number, member in enumerate(self._members):
            everything = Ranges(np.array([0]), np.array([len(member.frames)]))
            for name, column in member.columns.items() if member.disk and member.disk.budget else ():
                with suppress(DataError):  # which is for a read of that column to raise
                    for footprint in column.footprints():
                        wish = _Wish(number, name, footprint, footprint.measure(everything))
                        wishes.setdefault(self._disk(wish).root, []).append(wish)
        return {root: self._without_overlap(each) for root, each in wishes.items()}

    def _without_overlap(self, wishes: list[_Wish]) -> list[_Wish]:
        """Members that read one table share its entries, and so together need no more than all of its splits do."""
        by_owner: dict[str, list[_Wish]] = {}
        for wish in wishes:
            by_owner.setdefault(wish.footprint.owner, []).append(wish)
        result = []
        for sharing in by_owner.values():
            members = [self._members[wish.member] for wish in sharing]
            rows = sum({key: count for member in members for key, count in member.split_rows().items()}.values())
            counted = sum(
                member.frames.split_bounds[-1] if wish.footprint.is_whole_splits else len(member.frames)
                for wish, member in zip(sharing, members, strict=True)
            )
            result += [replace(wish, total=wish.total * min(1, rows / counted)) for wish in sharing]
        return result

    def _disk(self, wish: _Wish) -> DiskCache:
        disk = self._members[wish.member].disk
        assert disk is not None
        return disk

    def _room(self, wishes: list[_Wish]) -> int:
        return min(disk.room() for disk in {self._disk(wish).budget: self._disk(wish) for wish in wishes}.values())

    def is_disk_short(self) -> bool:
        """Whether a disk has less room than its cache's budget."""
        disks = (self._disk(wishes[0]) for wishes in self._by_cache().values())
        return any(disk.room() < disk.budget - Ledger.own_bytes for disk in disks)

    def room(self) -> int:
        return sum(map(self._room, self._by_cache().values()))

    def _memory(self) -> float:
        """What each cache may keep in the page cache."""
        return machine.memory_bytes() / 2 / len(self._by_cache())

    def fits(self, tiers: Sequence[Tier] = tuple(Tier)) -> bool:
        """Whether those tiers are sure to be kept whole, whatever the order."""
        return all(
            sum(wish.total for wish in wishes if wish.footprint.tier in tiers) <= self._room(wishes)
            and (Tier.FRAMES not in tiers or _frame_bytes(wishes) <= self._memory())
            for wishes in self._by_cache().values()
        )

    def policies(
        self, opening: Opening | None, loader_start: float | None = None, in_pieces: bool = False
    ) -> list[Policy]:
        """One for each member. Without an `opening`, nothing is known of the order."""
        now, by_cache = time.time(), {}
        for root, wishes in self._by_cache().items():
            memory = self._memory()
            demands = [self._demand(wish, opening) for wish in wishes]
            if _frame_bytes(wishes) > memory:
                demands = [
                    replace(d, stays_in_memory=self._outruns_disk(w)) for d, w in zip(demands, wishes, strict=True)
                ]
            shares = divide(self._room(wishes), memory, demands)
            by_cache[root] = Policy(shares, (loader_start or now) - _CLOCK_SLACK, now, in_pieces)
            for wish, demand in zip(wishes, demands, strict=True):
                if opening and shares[demand.owner].open < 1 and self._is_missed(wish, demand):
                    self._warn_of_room(wish, _open_bytes(demands), self._room(wishes), demand.stays_in_memory)
        return [by_cache.get(member.disk.root, Policy()) if member.disk else Policy() for member in self._members]

    def _warn_of_room(self, wish: _Wish, needed: int, room: int, stays_in_memory: bool) -> None:
        smaller = "shrink the frames with EncodedImage(size=..., quality=95)"
        if stays_in_memory and room >= needed:
            self._disk(wish).warn(
                f"is on a disk that is slower than decoding, and the open frames need {needed:,} bytes, which is over "
                "half of the memory",
                f"Name a faster disk in Cache(directory=...), or {smaller}.",
            )
        else:
            self._disk(wish).warn(
                f"is too small: the open frames need {needed:,} bytes, and it has room for {room:,}",
                f"Pass Cache(directory=..., max_bytes={needed:_}) with a disk that has so much free, or {smaller}.",
            )

    def needs(self, opening: Opening) -> Needs:
        """Over all cache directories."""
        caches = self._by_cache().values()
        demands = [self._demand(wish, opening) for wishes in caches for wish in wishes]
        table = math.ceil(sum(each.total for each in demands)) + len(caches) * Ledger.own_bytes
        return Needs(
            sum(min(self._disk(wish).budget for wish in wishes) for wishes in caches),
            min(table, _open_bytes(demands)),
            table,
        )

    def _demand(self, wish: _Wish, opening: Opening | None) -> Demand:
        member, footprint, total = self._members[wish.member], wish.footprint, wish.total
        if opening is None:
            # To read a split again for a few rows would cost far too much, so blocks are always written.
            return Demand(footprint.owner, footprint.tier, total, 0, total, 100 if footprint.is_whole_splits else 1)
        frames = [member.windows.frame_ranges(windows, wish.column) for windows in opening.windows[wish.member]]
        if opening.own_windows is None:
            total *= opening.node_share
        else:
            own = member.windows.frame_ranges(opening.own_windows, wish.column)
            total = min(total, opening.node_ranks * footprint.measure(own))
        sizes = [min(total, opening.node_ranks * footprint.measure(each)) for each in frames]
        demand = Demand(footprint.owner, footprint.tier, total, statistics.median(sizes), max(sizes))
        column = member.columns[wish.column].stored
        if footprint.tier is Tier.FRAMES and isinstance(column, PixelColumn):
            reads = member.reads_per_frame(wish.column)
            # Where few frames are picked, seeking for those costs less than decoding whole groups.
            is_sparse = member.picks is not None and reads < _SPARSE_READS
            return replace(demand, reads=max(reads, 1) + (0 if is_sparse else column.seek_cost))
        return demand

    def _is_missed(self, wish: _Wish, demand: Demand) -> bool:
        """Whether to warn if the open part does not fit. Under "auto", images are simply decoded again."""
        member = self._members[wish.member]
        is_video = member.is_video(wish.column)
        is_wanted = demand.tier is not Tier.FRAMES or is_video or member.definition.cache.decoded is True
        return is_wanted and demand.reads > 1

    def _outruns_disk(self, wish: _Wish) -> bool:
        """Whether this machine decodes a column's frames faster than the cache's disk would deliver them."""
        member, column = self._members[wish.member], self._members[wish.member].columns[wish.column].stored
        if wish.footprint.tier is not Tier.FRAMES or member.definition.cache.decoded is True:
            return False
        assert isinstance(column, PixelColumn)
        return column.decode_seconds / machine.cores() < column.frame_bytes / self._disk(wish).bytes_per_second()


def _open_bytes(demands: list[Demand]) -> int:
    return int(sum(each.peak_open for each in demands if each.reads > 1) / USABLE) + Ledger.own_bytes


def _frame_bytes(wishes: list[_Wish]) -> float:
    return sum(wish.total for wish in wishes if wish.footprint.tier is Tier.FRAMES)
