"""From what the columns would like to have in the cache to its policies, and to the room that it needs."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ..plan.frames import Ranges
from ..runtime import PerProcess, machine
from .active_policies import CachePolicies
from .disk import DiskCache
from .ledger import Ledger
from .policy import USABLE, Demand, Policy, Shares, Tier, divide

_CLOCK_SLACK = 0.02  # seconds by which a file's time may lag the clock
_MANY_READS = 100
_LEAST_KEPT = 0.1  # of cheap frames. A smaller part would not make up for its files and for the memory that it takes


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
    is_cheap: bool = False  # whether to decode a frame takes no longer than to write it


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

    @property
    def pays_only_later(self) -> bool:
        """Whether caching these frames slows an epoch down, and only gains in the following ones."""
        return self.footprint.is_cheap and self.reads <= 1 and not self.is_forced


@dataclass(frozen=True)
class OpenWindows:
    """What one rank has open in an epoch: for each member, its open windows at several moments."""

    windows: Sequence[Sequence[Ranges]]
    fetched: Sequence[Sequence[Ranges]]  # the same, with the windows whose stored bytes are fetched ahead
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
        for requests in self._by_directory():
            counted = [request for request in requests if with_frames or not _is_frames(request)]
            if sum(request.total for request in counted) > _room(requests):
                return False
            if with_frames and _frame_bytes(requests) > self._memory():
                return False
        return True

    @cached_property
    def unscheduled(self) -> CachePolicies:
        """The policies for reads outside any loader, when nothing is known of the order."""
        return self.decide(None)

    def for_warming(self) -> CachePolicies:
        """The same, but for frames that are known to be read again."""
        policies = self.unscheduled.policies
        return CachePolicies({key: replace(policies[key], awaiting_second_read=frozenset()) for key in policies})

    def decide(
        self, opened: OpenWindows | None, loader_start: float | None = None, in_pieces: bool = False
    ) -> CachePolicies:
        """The policies for a pass that starts now."""
        now = time.time()
        loader_start = (loader_start or now) - _CLOCK_SLACK
        policies = {}
        for requests in self._by_directory():
            shares = _shares(requests, opened, self._memory())
            awaiting = _paying_only_later(requests)
            for owner in awaiting:
                if shares[owner].kept < _LEAST_KEPT:
                    shares[owner] = Shares(0, 0)
            policies[requests[0].disk.directory] = Policy(shares, loader_start, now, in_pieces, awaiting)
        return CachePolicies(policies)

    def needs(self, opened: OpenWindows) -> Needs:
        """Over all cache directories."""
        caches = self._by_directory()
        demands = []
        budget = 0
        for requests in caches:
            demands += [_demand(request, opened) for request in requests]
            budget += min(request.disk.budget for request in requests)
        table = math.ceil(sum(each.total for each in demands)) + len(caches) * Ledger.own_bytes
        return Needs(budget, min(table, _open_bytes(demands)), table)


def _shares(requests: list[CacheRequest], opened: OpenWindows | None, memory: float) -> dict[str, Shares]:
    """Divides the room of one cache, and warns if it lacks room for what is open."""
    room = _room(requests)
    frames_exceed_memory = _frame_bytes(requests) > memory
    demands = []
    for request in requests:
        stays_in_memory = frames_exceed_memory and _outruns_disk(request)
        demands.append(replace(_demand(request, opened), stays_in_memory=stays_in_memory))
    shares = divide(room, memory, demands)

    if opened is not None:
        for request, demand in zip(requests, demands, strict=True):
            lacks_room = demand.reads > 1 and shares[demand.owner].open < 1
            if lacks_room and _is_worth_a_warning(request):
                _warn_of_room(request.disk, _open_bytes(demands), room, demand.stays_in_memory)
    return shares


def _paying_only_later(requests: list[CacheRequest]) -> frozenset[str]:
    """The owners for all of whose requests that holds."""
    owners = frozenset(request.footprint.owner for request in requests)
    return owners - {request.footprint.owner for request in requests if not request.pays_only_later}


def _demand(request: CacheRequest, opened: OpenWindows | None) -> Demand:
    footprint = request.footprint
    if opened is None:
        # To read a split again for a few rows would cost far too much, so blocks are always written.
        reads = _MANY_READS if footprint.is_whole_splits else 1
        return Demand(footprint.owner, footprint.tier, request.total, 0, request.total, reads)

    if opened.own_windows is None:
        total = request.total * opened.node_share
    else:
        total = min(request.total, opened.node_ranks * request.measure(opened.own_windows))
    moments = opened.fetched if footprint.tier is Tier.BULK else opened.windows
    sizes = [min(total, opened.node_ranks * request.measure(each)) for each in moments[request.member]]
    return Demand(footprint.owner, footprint.tier, total, statistics.median(sizes), max(sizes), request.reads)


def _room(requests: list[CacheRequest]) -> int:
    """Under the least of the budgets that were given for their one directory."""
    disks_by_budget = {request.disk.budget: request.disk for request in requests}
    return min(disk.room() for disk in disks_by_budget.values())


def _is_frames(request: CacheRequest) -> bool:
    return request.footprint.tier is Tier.FRAMES


def _frame_bytes(requests: list[CacheRequest]) -> float:
    return sum(each.total for each in filter(_is_frames, requests))


def _open_bytes(demands: list[Demand]) -> int:
    """The budget that would hold all that is open and read more than once."""
    peak = sum(each.peak_open for each in demands if each.reads > 1)
    return int(peak / USABLE) + Ledger.own_bytes


def _is_worth_a_warning(request: CacheRequest) -> bool:
    """If its open part does not fit. Under "auto", images are simply decoded again."""
    return not _is_frames(request) or request.footprint.seek_cost > 0 or request.is_forced


def _outruns_disk(request: CacheRequest) -> bool:
    """Whether this machine decodes the frames faster than the cache's disk would deliver them."""
    speed = request.footprint.decode_speed
    if speed is None or request.is_forced:
        return False
    return speed() * machine.cores() > request.disk.bytes_per_second()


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
