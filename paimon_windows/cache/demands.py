"""From what the columns would like to have in the cache to a plan for it, and to the room that it needs."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ..plan.frames import Ranges
from ..runtime import PerProcess, machine
from .disk import DiskCache
from .ledger import Ledger
from .plan import CachePlan
from .policy import USABLE, Demand, Policy, Tier, divide

_CLOCK_SLACK = 0.02  # seconds by which a file's time may lag the clock


@dataclass(frozen=True)
class Footprint:
    """One owner's entries. `measure` gives about the bytes of disk that they take for some frames."""

    owner: str
    tier: Tier
    measure: Callable[[Ranges], float]
    is_whole_splits: bool = False
    # Of decoded frames: the further decodes that one costs without the cache, and the bytes that a core gives a second.
    seek_cost: int = 0
    decode_speed: Callable[[], float] | None = None


@dataclass(frozen=True)
class CacheRequest:
    """A footprint as one member of a reader uses it. `measure` gives its bytes for some of the member's windows."""

    member: int
    disk: DiskCache
    footprint: Footprint
    total: float
    measure: Callable[[Ranges], float]
    reads: float  # how often an epoch would fetch or decode a value without the cache
    is_forced: bool  # by Cache(decoded=True)


@dataclass(frozen=True)
class OpenWindows:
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


class Demands:
    """The requests that share a cache directory share one decision. Each process collects them when it needs them."""

    def __init__(self, collect: Callable[[], list[CacheRequest]]):
        self._collect = collect
        self._requests: PerProcess[list[CacheRequest]] = PerProcess()

    def _by_directory(self) -> list[list[CacheRequest]]:
        found: dict[str, list[CacheRequest]] = {}
        for request in self._requests.get(self._collect):
            found.setdefault(request.disk.directory, []).append(request)
        return list(found.values())

    def is_disk_short(self) -> bool:
        """Whether a disk has less room than its cache's budget."""
        disks = (requests[0].disk for requests in self._by_directory())
        return any(disk.room() < disk.budget - Ledger.own_bytes for disk in disks)

    def room(self) -> int:
        return sum(map(_room, self._by_directory()))

    def _memory(self) -> float:
        """What each cache may keep in the page cache."""
        return machine.memory_bytes() / 2 / len(self._by_directory())

    def fits(self, with_frames: bool = True) -> bool:
        """Whether all is sure to be kept whole, whatever the order."""
        return all(
            sum(each.total for each in requests if with_frames or not _is_frames(each)) <= _room(requests)
            and (not with_frames or _frame_bytes(requests) <= self._memory())
            for requests in self._by_directory()
        )

    @cached_property
    def unscheduled(self) -> CachePlan:
        """The plan for reads outside any loader, when nothing is known of the order."""
        return self.plan(None)

    def plan(self, opened: OpenWindows | None, loader_start: float | None = None, in_pieces: bool = False) -> CachePlan:
        now, policies = time.time(), {}
        for requests in self._by_directory():
            memory, room = self._memory(), _room(requests)
            demands = [_demand(request, opened) for request in requests]
            if _frame_bytes(requests) > memory:
                demands = [replace(d, stays_in_memory=_outruns_disk(r)) for d, r in zip(demands, requests, strict=True)]
            shares = divide(room, memory, demands)
            policies[requests[0].disk.directory] = Policy(shares, (loader_start or now) - _CLOCK_SLACK, now, in_pieces)
            for request, demand in zip(requests, demands, strict=True):
                if opened and shares[demand.owner].open < 1 and demand.reads > 1 and _is_missed(request):
                    _warn_of_room(request.disk, _open_bytes(demands), room, demand.stays_in_memory)
        return CachePlan(policies)

    def needs(self, opened: OpenWindows) -> Needs:
        """Over all cache directories."""
        caches = self._by_directory()
        demands = [_demand(request, opened) for requests in caches for request in requests]
        table = math.ceil(sum(each.total for each in demands)) + len(caches) * Ledger.own_bytes
        budget = sum(min(each.disk.budget for each in requests) for requests in caches)
        return Needs(budget, min(table, _open_bytes(demands)), table)


def _demand(request: CacheRequest, opened: OpenWindows | None) -> Demand:
    footprint, total = request.footprint, request.total
    if opened is None:
        # To read a split again for a few rows would cost far too much, so blocks are always written.
        return Demand(footprint.owner, footprint.tier, total, 0, total, 100 if footprint.is_whole_splits else 1)
    if opened.own_windows is None:
        total *= opened.node_share
    else:
        total = min(total, opened.node_ranks * request.measure(opened.own_windows))
    sizes = [min(total, opened.node_ranks * request.measure(each)) for each in opened.windows[request.member]]
    return Demand(footprint.owner, footprint.tier, total, statistics.median(sizes), max(sizes), request.reads)


def _room(requests: list[CacheRequest]) -> int:
    return min(disk.room() for disk in {each.disk.budget: each.disk for each in requests}.values())


def _is_frames(request: CacheRequest) -> bool:
    return request.footprint.tier is Tier.FRAMES


def _frame_bytes(requests: list[CacheRequest]) -> float:
    return sum(each.total for each in filter(_is_frames, requests))


def _open_bytes(demands: list[Demand]) -> int:
    return int(sum(each.peak_open for each in demands if each.reads > 1) / USABLE) + Ledger.own_bytes


def _is_missed(request: CacheRequest) -> bool:
    """Whether to warn if the open part does not fit. Under "auto", images are simply decoded again."""
    return not _is_frames(request) or request.footprint.seek_cost > 0 or request.is_forced


def _outruns_disk(request: CacheRequest) -> bool:
    """Whether this machine decodes the frames faster than the cache's disk would deliver them."""
    speed = request.footprint.decode_speed
    return speed is not None and not request.is_forced and speed() * machine.cores() > request.disk.bytes_per_second()


def _warn_of_room(disk: DiskCache, needed: int, room: int, stays_in_memory: bool) -> None:
    smaller = "shrink the frames with EncodedImage(size=..., quality=95)"
    if stays_in_memory and room >= needed:
        disk.warn(
            f"is on a disk that is slower than decoding, and the open frames need {needed:,} bytes, which is over "
            "half of the memory",
            f"Name a faster disk in Cache(directory=...), or {smaller}.",
        )
    else:
        disk.warn(
            f"is too small: the open frames need {needed:,} bytes, and it has room for {room:,}",
            f"Pass Cache(directory=..., max_bytes={needed:_}) with a disk that has so much free, or {smaller}.",
        )
