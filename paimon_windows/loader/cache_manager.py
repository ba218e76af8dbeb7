"""The cache's upkeep during a pass: fetching what opens next, and deleting the frames and pages that have closed."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

import numpy as np

from .. import runtime
from ..cache.active_policies import CachePolicies
from ..cache.demands import OpenWindows
from ..dataset.reader.reader import Reader
from ..errors import PaimonWindowsError
from ..plan.frames import Ranges
from ..plan.schedule import Schedule
from ..runtime.node import ranks_on_node
from .workers.work import Promise, Workers

_SAMPLED_MOMENTS = 7
_LOOK_SECONDS = 0.1  # how often a disk that is too full is looked at
_MORE_ROOM = 1.25  # the gain that is worth deciding anew
# Where room is short, the upkeep comes round after so many windows, or that part of the open ones if that is more.
_LEAST_WINDOWS = 256
_OPEN_PARTS = 32
_FETCHING_THREADS = 4
_FETCHED_WINDOWS = 512  # that each of those takes at a time
_PACES_FETCHED = 3  # beyond the steps that the workers have, where room is short
_PACES_CLOSING = 2  # until what has closed is deleted: one to the next round of upkeep, and one for that round
_LOOKS_BACK = 8  # how often within the fetched steps a miss may have them all looked at again
_FAULTS = (PaimonWindowsError, OSError, MemoryError)  # of the data, the storage or the machine


def _pace(schedule: Schedule) -> int:
    """The steps between two rounds of upkeep, where room is short."""
    middle = len(schedule) // 2
    open_windows = schedule.open_windows(middle, middle + 1).total()
    windows = max(_LEAST_WINDOWS, open_windows // _OPEN_PARTS)
    steps = windows * schedule.share.world_size // schedule.share.global_batch_size
    return min(max(1, steps), schedule.chunk_steps)


def opening_of(reader: Reader, schedule: Schedule, steps_ahead: int) -> OpenWindows:
    """What is open at a few moments of the schedule, with what waits to be deleted and what the workers read ahead."""
    pace = _pace(schedule)
    opened = _open_at_moments(reader, schedule, steps_ahead + _PACES_CLOSING * pace)
    fetched = _open_at_moments(reader, schedule, steps_ahead + (_PACES_FETCHED + _PACES_CLOSING) * pace)

    world_size = schedule.share.world_size
    ranks_here = min(world_size, ranks_on_node(world_size))
    part_of_table = 1.0  # that this node reads over many epochs
    own_windows = None
    if schedule.locality.is_steady and ranks_here < world_size:
        part_of_table = ranks_here / world_size
        known = schedule.epoch_windows()
        if known is not None:
            own_windows, _ = known
    return OpenWindows(opened, fetched, ranks_here, part_of_table, own_windows)


def _open_at_moments(reader: Reader, schedule: Schedule, reach: int) -> list[tuple[Ranges, ...]]:
    """For each member, the windows that are open within `reach` steps of each moment."""
    last_moment = max(0, len(schedule) - reach)
    moments = np.unique(np.linspace(0, last_moment, _SAMPLED_MOMENTS).astype(int)).tolist()
    by_moment = [_by_member(reader, schedule.open_windows(first, first + reach)) for first in moments]
    return list(zip(*by_moment, strict=True))


class CacheManager:
    """Decides the cache's policies for a pass, and carries them out: beside the workers after `use`, or in the caller.

    It only saves time, so it reports no faults of the data or the storage: the batch that needs the data meets them.
    `open_entries` are the entries that are to be deleted when they close.
    """

    def __init__(
        self, reader: Reader, schedule: Schedule, loader_start: float, steps_ahead: int, open_entries: set[str]
    ):
        self._reader = reader
        self._schedule = schedule
        self._loader_start = loader_start
        self._steps_ahead = steps_ahead
        self._decide()
        self._workers: Workers | None = None
        self._fetchers = 1
        self._fetching: Promise[None] | None = None
        self._closing: Promise[set[str]] | None = None
        self._open_entries = open_entries
        self._being_closed: set[str] = set()

    def use(self, workers: Workers, fetchers: int) -> None:
        self._workers = workers
        self._fetchers = fetchers

    def _decide(self) -> None:
        demands = self._reader.demands
        schedule = self._schedule
        opening = None
        self._close_every = 0  # in steps, and 0 for never
        self._fetch_every = schedule.chunk_steps
        self._fetched_steps = 2 * schedule.chunk_steps
        self._look_at = math.inf
        if not demands.fits():
            opening = opening_of(self._reader, schedule, self._steps_ahead)
        self.policies = demands.decide(opening, self._loader_start, schedule.locality.in_pieces)
        if opening is not None:
            self._close_every = _pace(schedule)
            if not demands.fits(with_frames=False):
                self._fetch_every = self._close_every
                self._fetched_steps = self._steps_ahead + _PACES_FETCHED * self._close_every
            if demands.is_disk_short():  # it may be cleared long before the pass ends
                self._look_at = time.monotonic()
        self._room = demands.room()
        self._fetch_at = 0
        self._fetched_until = 0
        self._may_look_back_at = 0
        self._close_at = 0

    def after(self, step: int, read: runtime.Counters, used_entries: Iterable[str]) -> None:
        """Call it once a step is read. Fetching starts only then, so that it does not slow the first batch."""
        self._open_entries.update(used_entries)
        if time.monotonic() >= self._look_at:
            self._look_at = time.monotonic() + _LOOK_SECONDS
            if self._reader.demands.room() > _MORE_ROOM * self._room:
                self._decide()
        if step + 1 == len(self._schedule):
            return
        if self._fetching is not None and self._fetching.is_done:
            self._fetching.result()  # which raises a bug of ours
            self._fetching = None
        # A miss may mean that the cache was cleared, and then the steps ahead will miss too.
        has_missed = any(name == "block_misses" and count for name, count in read.counts)
        if has_missed and step >= self._may_look_back_at:
            self._may_look_back_at = step + self._fetched_steps // _LOOKS_BACK
            self._fetched_until = 0
            self._fetch_at = step
        if step >= self._fetch_at:
            self._fetch_after(step)
        if self._open_entries and self._close_every and step >= self._close_at:
            self._close_at = step + self._close_every
            self._close_entries(step + 1)

    def _fetch_after(self, step: int) -> None:
        if self._workers is None or self._fetching is not None:
            return
        self._fetch_at = step + self._fetch_every
        first = max(step + 1, self._fetched_until)
        self._fetched_until = step + 1 + self._fetched_steps
        windows = self._schedule.windows(first, self._fetched_until)
        self._fetching = self._workers.in_background(partial(_fetch, windows, self._fetchers, self.policies))

    def _close_entries(self, first: int) -> None:
        if self._closing is not None:  # the round before is waited for, so that closed frames cannot pile up
            self._open_entries |= self._closing.result()
        self._being_closed = self._open_entries.copy()
        self._open_entries.clear()
        still_open = self._schedule.open_windows(first, first + 2 * self._close_every + self._steps_ahead)
        close = partial(_close, self._being_closed, still_open, self.policies)
        if self._workers is None:
            self._open_entries |= close(self._reader)
        else:
            self._closing = self._workers.in_background(close)

    def cancel(self) -> None:
        """Takes back what it has left to the workers."""
        self._open_entries |= self._being_closed
        for promise in (self._fetching, self._closing):
            if promise is not None:
                promise.cancel()
        self._fetching = None
        self._fetched_until = 0
        self._closing = None


def _by_member(reader: Reader, windows: Ranges) -> list[Ranges]:
    """Each member's part of those windows, in its own numbers."""
    owners, (start, stop) = windows.cut(reader.bounds)
    parts = []
    for member, first in enumerate(reader.bounds[:-1]):
        is_own = owners == member
        parts.append(Ranges(start[is_own] - first, stop[is_own] - first))
    return parts


def _fetch(windows: np.ndarray, workers: int, policies: CachePolicies, reader: Reader) -> None:
    """Brings what `windows` need into the cache, about in the order in which they need it."""
    taken_splits: list[set[int]] = [set() for _ in reader.members]

    def fetch_from(first: int) -> None:
        with suppress(*_FAULTS):  # the others go on
            for number, _, own in reader.divide(windows[first : first + _FETCHED_WINDOWS]):
                member = reader.members[number]
                if member.cache is not None:
                    _, splits = member.windows.splits(own)
                    new_splits = [split for split in splits.tolist() if split not in taken_splits[number]]
                    taken_splits[number].update(new_splits)
                    member.cache.prefetch(own, new_splits)

    with suppress(*_FAULTS), policies.followed():
        firsts = range(0, len(windows), _FETCHED_WINDOWS)
        runtime.each(fetch_from, firsts, min(workers, _FETCHING_THREADS), "Fetching", 0)


def _close(names: set[str], still_open: Ranges, policies: CachePolicies, reader: Reader) -> set[str]:
    """Deletes those entries that no open window reads, and returns the others."""
    names = {name for name in names if not policies.keeps(name)}
    needed: set[str] = set()
    disks = {}
    for member, windows in zip(reader.members, _by_member(reader, still_open), strict=True):
        if member.cache is not None:
            needed |= member.cache.frame_entries(windows)
            disks[member.cache.disk.directory] = member.cache.disk
    for disk in disks.values():
        disk.remove(names - needed)
    return names & needed
