"""The one policy: which entries are written, which stay from epoch to epoch, and which are evicted first.

An entry's name is `kind-owner-key`. The owner stands for a column, and the key starts with a ticket, a fixed number in
[0, 1). A policy gives each owner two shares, and the ticket says which one an entry falls in:

    0                 kept                      open                 1
    |------ KEPT ------|-------- PASSING --------|----- SKIPPED -----|
    stays for later     written when it opens,    never written
    epochs              gone when it closes

So all ranks and workers agree without a word, and a fixed part of a large table stays, where evicting the least
recently used would keep nothing of use. A policy is plain data, and a new one is decided for each pass.
"""

from __future__ import annotations

import enum
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

USABLE = 0.95  # of a budget that does not hold everything; the rest makes up for the luck of the tickets
# Blocks, and the pages of videos, are not deleted when they close. They are evicted by age, which takes some slack.
_SLACK = 1.5
_INDEX_SECONDS = 7 * 86400
_DRAFT_SECONDS = 600
_TICKET_DIGITS = 6  # hexadecimal ones
_NEARLY_FULL = 0.998  # of the budget


class Retention(enum.Enum):
    KEPT = enum.auto()
    PASSING = enum.auto()
    SKIPPED = enum.auto()


class Tier(enum.IntEnum):
    """In the order in which they get room. Decoded frames are last, since they come back without a download."""

    SMALL = 0  # blocks of numbers, text and descriptors
    BULK = 1  # encoded images and videos
    FRAMES = 2


class EvictionPriority(enum.IntEnum):
    """How much the running job needs an entry. Eviction goes from the lowest, and within each from the oldest."""

    FOREIGN = 0  # another job's, or of no use any more
    UNUSED = 1  # not read since the loader was made
    PASSING_DATA = 2
    KEPT_FRAMES = 3
    KEPT_DATA = 4
    OPEN_FRAMES = 5


class Entry(NamedTuple):
    path: str
    name: str  # empty if it is of another format version
    bytes: int
    used: float  # when it was last read or written


@dataclass(frozen=True)
class Demand:
    """What one column would like to have in the cache, in bytes of disk."""

    owner: str
    tier: Tier
    total: float
    typical_open: float  # of what this node's ranks have open at once
    peak_open: float
    reads: float = 100  # how often a value is fetched or decoded in an epoch if it is not cached
    stays_in_memory: bool = False  # whether it is only worth caching in the page cache


class Shares(NamedTuple):
    """The two marks of the drawing above."""

    kept: float
    open: float


def entry_name(kind: str, owner: str, key: str) -> str:
    return f"{kind}-{owner}-{key}"


def holds_frames(name: str) -> bool:
    """Whether the entry has decoded frames, and not data as the table stores it."""
    return name.startswith("frames-")


@dataclass(frozen=True)
class Policy:
    """The blank one knows no owner: it keeps data and no decoded frames, and evicts by age."""

    shares: Mapping[str, Shares] = field(default_factory=dict)  # by owner
    loader_start: float = 0
    pass_start: float = 0
    in_pieces: bool = False  # whether the order opens short pieces of episodes
    awaiting_second_read: frozenset[str] = frozenset()  # the owners whose frames are written only once they come again

    def retention(self, name: str) -> Retention:
        kind, owner, key = name.split("-", 2)
        shares = self.shares.get(owner)
        if shares is None:
            return Retention.SKIPPED if kind == "frames" else Retention.KEPT
        ticket = int(key[:_TICKET_DIGITS], 16) / 16**_TICKET_DIGITS
        if ticket < shares.kept:
            return Retention.KEPT
        if ticket < shares.open:
            return Retention.PASSING
        return Retention.SKIPPED

    def may_evict(self, name: str) -> EvictionPriority:
        """The highest priority that has to make room for that entry. Frames never displace their own kind."""
        if not holds_frames(name):
            return EvictionPriority.KEPT_DATA
        if self.retention(name) is Retention.KEPT:
            return EvictionPriority.UNUSED
        return EvictionPriority.KEPT_FRAMES

    def victims(self, entries: Iterable[Entry], highest: EvictionPriority) -> list[tuple[Entry, float]]:
        """The entries up to that priority in the order of their eviction.

        With each comes the share of the budget to which the cache must have shrunk for it to be spared. Making more
        room than is needed saves listing the folder again soon, but what is in use is worth more than that.
        """
        now = time.time()
        ranked = sorted((self._priority(entry, now), entry.used, entry) for entry in entries)
        victims = []
        for priority, _, entry in ranked:
            if priority > highest:
                break
            is_in_use = priority > EvictionPriority.PASSING_DATA
            victims.append((entry, _NEARLY_FULL if is_in_use else USABLE))
        return victims

    def _priority(self, entry: Entry, now: float) -> EvictionPriority:
        parts = entry.name.split("-", 2)
        kind = parts[0]
        age = now - entry.used
        if kind == "draft" and age < _DRAFT_SECONDS:  # which is still being written
            return EvictionPriority.OPEN_FRAMES
        if kind == "index" and age < _INDEX_SECONDS:  # small, and slow to make again
            return EvictionPriority.KEPT_DATA
        has_known_owner = len(parts) == 3 and parts[1] in self.shares
        if not has_known_owner:
            return EvictionPriority.FOREIGN

        retention = self.retention(entry.name)
        if retention is Retention.KEPT:
            return self._priority_of_kept(entry)
        if retention is Retention.PASSING:
            return self._priority_of_passing(entry)
        return EvictionPriority.FOREIGN

    def _priority_of_kept(self, entry: Entry) -> EvictionPriority:
        if entry.used < self.loader_start:
            return EvictionPriority.UNUSED
        if holds_frames(entry.name):
            return EvictionPriority.KEPT_FRAMES
        return EvictionPriority.KEPT_DATA

    def _priority_of_passing(self, entry: Entry) -> EvictionPriority:
        if holds_frames(entry.name):
            if entry.used >= self.pass_start:
                return EvictionPriority.OPEN_FRAMES
        elif entry.used >= self.loader_start:
            return EvictionPriority.PASSING_DATA
        return EvictionPriority.FOREIGN


def divide(budget: float, memory: float, demands: Sequence[Demand]) -> dict[str, Shares]:
    """Gives each tier's open part its room, and then keeps as much of each tier as is left room for.

    Frames that only pay in the page cache go last, and take no more than `memory`.
    """
    groups = _in_order_of_room(demands)
    room = budget
    if sum(demand.total for demand in demands) > budget:
        room = USABLE * budget
    for group in groups:
        room -= group.take_room_for_open(room, memory)
    for group in groups:
        room -= group.take_room_for_kept(room, memory)

    shares = {}
    for group in groups:
        for demand in group.demands:
            shares[demand.owner] = group.shares(demand)
    return shares


def _in_order_of_room(demands: Sequence[Demand]) -> list[_DemandGroup]:
    by_rank: dict[tuple[Tier, bool], list[Demand]] = {}
    for demand in demands:
        by_rank.setdefault((demand.tier, demand.stays_in_memory), []).append(demand)
    return [_DemandGroup(by_rank[rank]) for rank in sorted(by_rank)]


class _DemandGroup:
    """Demands of one tier that get the same shares. Each `take_room` method returns the bytes that it has taken."""

    def __init__(self, demands: list[Demand]):
        self.demands = demands
        self._stays_in_memory = demands[0].stays_in_memory
        self._total = max(1, sum(each.total for each in demands))

        # A value that is read once an epoch gains nothing from being cached while it is open.
        reused = [each for each in demands if each.reads > 1]
        slack = 1 if demands[0].tier is Tier.FRAMES else _SLACK
        self._typical_open = sum(each.typical_open for each in reused)
        self._peak_open = sum(min(each.total, slack * each.peak_open) for each in reused)
        # The bytes that an epoch need not fetch or decode.
        self._saved_if_open = sum(each.total * (each.reads - 1) for each in reused)
        self._saved_if_kept = sum(each.total * each.reads for each in demands)

        self._open_share = 0.0
        self._kept_share = 0.0
        self._taken_for_open = 0.0

    def take_room_for_open(self, room: float, memory: float) -> float:
        if self._stays_in_memory:
            room = min(room, memory)
        self._open_share = min(1, room / max(1, self._typical_open))
        kept_instead = room / self._total
        keeping_saves_more = kept_instead * self._saved_if_kept >= self._open_share * self._saved_if_open
        if self._open_share < 1 and keeping_saves_more:  # as when nearly all is open at once
            self._open_share = 0
            self._kept_share = kept_instead
        self._taken_for_open = min(room, self._peak_open)
        return self._taken_for_open

    def take_room_for_kept(self, room: float, memory: float) -> float:
        if self._open_share < 1:
            return 0
        if self._stays_in_memory:
            room = min(room, memory - self._taken_for_open)
        closed = self._total - self._peak_open
        if self._total <= self._taken_for_open + room:
            self._kept_share = 1
        else:
            self._kept_share = room / max(closed, 1)
        return min(room, max(0, closed))

    def shares(self, demand: Demand) -> Shares:
        if demand.reads > 1:
            return Shares(self._kept_share, max(self._kept_share, self._open_share))
        return Shares(self._kept_share, self._kept_share)
