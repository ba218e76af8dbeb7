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
# Blocks and pages are not deleted when they close, but evicted by age, which takes some slack.
_SLACK = 1.5
_INDEX_SECONDS = 7 * 86400
_DRAFT_SECONDS = 600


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
    used: float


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
    kept: float
    open: float


def entry_name(kind: str, owner: str, key: str) -> str:
    return f"{kind}-{owner}-{key}"


@dataclass(frozen=True)
class Policy:
    """The blank one knows no owner: it keeps data and no decoded frames, and evicts by age."""

    shares: Mapping[str, Shares] = field(default_factory=dict)
    loader_start: float = 0
    pass_start: float = 0
    in_pieces: bool = False

    def retention(self, name: str) -> Retention:
        kind, owner, key = name.split("-", 2)
        if owner not in self.shares:
            return Retention.SKIPPED if kind == "frames" else Retention.KEPT
        ticket, shares = int(key[:6], 16) / 16**6, self.shares[owner]
        return (
            Retention.KEPT if ticket < shares.kept else Retention.PASSING if ticket < shares.open else Retention.SKIPPED
        )

    def may_evict(self, name: str) -> EvictionPriority:
        """The highest priority that has to make room for that entry. Frames never displace their own kind."""
        if name.startswith("frames-") and self.retention(name) is Retention.KEPT:
            return EvictionPriority.UNUSED
        return EvictionPriority.KEPT_FRAMES if name.startswith("frames-") else EvictionPriority.KEPT_DATA

    def victims(self, entries: Iterable[Entry], highest: EvictionPriority) -> list[tuple[Entry, float]]:
        """The entries up to that priority in the order of their eviction, each with the fill at which it is spared.

        Making more room than is needed saves listing the folder again soon, but what is in use is worth more than that.
        """
        now = time.time()
        ranked = sorted((self._priority(entry, now), entry.used, entry) for entry in entries)
        return [
            (entry, USABLE if priority <= EvictionPriority.PASSING_DATA else 0.998)
            for priority, _, entry in ranked
            if priority <= highest
        ]

    def _priority(self, entry: Entry, now: float) -> EvictionPriority:
        kind, owner, *key = (*entry.name.split("-", 2), "")
        if kind == "draft" and now - entry.used < _DRAFT_SECONDS:
            return EvictionPriority.OPEN_FRAMES
        if kind == "index" and now - entry.used < _INDEX_SECONDS:  # small, and slow to make again
            return EvictionPriority.KEPT_DATA
        if owner not in self.shares or not key or (retention := self.retention(entry.name)) is Retention.SKIPPED:
            return EvictionPriority.FOREIGN
        if retention is Retention.PASSING and kind == "frames":
            return EvictionPriority.OPEN_FRAMES if entry.used >= self.pass_start else EvictionPriority.FOREIGN
        if entry.used < self.loader_start:
            return EvictionPriority.FOREIGN if retention is Retention.PASSING else EvictionPriority.UNUSED
        if kind == "frames":
            return EvictionPriority.KEPT_FRAMES
        return EvictionPriority.PASSING_DATA if retention is Retention.PASSING else EvictionPriority.KEPT_DATA


def divide(budget: float, memory: float, demands: Sequence[Demand]) -> dict[str, Shares]:
    """Gives each tier's open part its room, and then keeps as much of each tier as is left room for.

    Frames that only pay in the page cache go last, and take no more than `memory`.
    """
    groups = [
        _Tier(members)
        for tier in Tier
        for in_memory in (False, True)
        if (members := [each for each in demands if (each.tier, each.stays_in_memory) == (tier, in_memory)])
    ]
    room = budget if sum(each.total for each in demands) <= budget else USABLE * budget
    for group in groups:
        room -= group.take_open(min(room, memory) if group.stays_in_memory else room)
    for group in groups:
        room -= group.take_kept(min(room, memory - group.taken) if group.stays_in_memory else room)
    return {each.owner: group.shares(each) for group in groups for each in group.demands}


class _Tier:
    """Demands that get the same shares."""

    def __init__(self, demands: list[Demand]):
        self.demands = demands
        self.stays_in_memory = demands[0].stays_in_memory
        self._total = max(1, sum(each.total for each in demands))
        # A value that is read once an epoch gains nothing from being cached while it is open.
        reused = [each for each in demands if each.reads > 1]
        slack = 1 if demands[0].tier is Tier.FRAMES else _SLACK
        self._typical = sum(each.typical_open for each in reused)
        self._peak = sum(min(each.total, slack * each.peak_open) for each in reused)
        self._saved_if_open = sum(each.total * (each.reads - 1) for each in reused)
        self._saved_if_kept = sum(each.total * each.reads for each in demands)
        self._open = self._kept = self.taken = 0.0

    def take_open(self, room: float) -> float:
        self._open = min(1, room / max(1, self._typical))
        if self._open < 1 and room / self._total * self._saved_if_kept >= self._open * self._saved_if_open:
            self._open = 0  # nearly all is open at once, so that a fixed part saves more
            self._kept = room / self._total
        self.taken = min(room, self._peak)
        return self.taken

    def take_kept(self, room: float) -> float:
        if self._open == 1:
            closed = self._total - self._peak
            self._kept = 1 if self._total <= self.taken + room else room / max(closed, 1)
            return min(room, max(0, closed))
        return 0

    def shares(self, demand: Demand) -> Shares:
        return Shares(self._kept, max(self._kept, self._open if demand.reads > 1 else 0))
