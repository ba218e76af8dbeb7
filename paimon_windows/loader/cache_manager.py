"""The cache's upkeep during a pass: fetching what opens next, and deleting the decoded frames that have closed."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from .. import runtime
from ..cache.demands import OpenWindows
from ..cache.plan import CachePlan
from ..dataset.reader.reader import Reader
from ..plan.frames import Ranges
from ..plan.schedule import Schedule
from ..runtime.node import ranks_on_node
from .workers.work import Promise, Workers

_SAMPLED_MOMENTS = 7
_LOOK_SECONDS, _MORE_ROOM = 0.1, 1.25  # how often a short disk is looked at, and the gain that is worth a new plan
# Where room is short, the upkeep comes round after so many windows, or that part of the open ones if that is more.
_LEAST_WINDOWS, _OPEN_PARTS = 256, 32
_FETCHING_THREADS = 4


def _pace(schedule: Schedule) -> int:
    """The steps between two rounds of upkeep, where room is short."""
    middle = len(schedule) // 2
    windows = max(_LEAST_WINDOWS, schedule.open_windows(middle, middle + 1).total() // _OPEN_PARTS)
    return min(max(1, windows * schedule.share.world_size // schedule.share.global_batch_size), schedule.chunk_steps)


def opening_of(reader: Reader, schedule: Schedule, steps_ahead: int) -> OpenWindows:
    """What is open at a few moments of the schedule, with what waits to be deleted and what the workers read ahead."""
    world_size, is_steady = schedule.share.world_size, schedule.locality.is_steady
    reach, ranks = 2 * _pace(schedule) + steps_ahead, min(world_size, ranks_on_node(world_size))
    firsts = np.unique(np.linspace(0, max(0, len(schedule) - reach), _SAMPLED_MOMENTS).astype(int)).tolist()
    moments = [_by_member(reader, schedule.open_windows(first, first + reach)) for first in firsts]
    own = schedule.epoch_windows() if is_steady and ranks < world_size else None
    return OpenWindows(list(zip(*moments, strict=True)), ranks, ranks / world_size if is_steady else 1, own and own[0])


class CacheManager:
    """Decides the pass's plan for the cache, and carries it out: beside the workers after `use`, or else in the caller.

    It only saves time, so it reports no errors: the batch that needs the data meets them again.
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
        self._fetching: Promise[None] | None = None
        self._closing: Promise[set[str]] | None = None
        self._open_entries = open_entries
        self._being_closed: set[str] = set()

    def use(self, workers: Workers, fetchers: int) -> None:
        self._workers, self._fetchers = workers, fetchers

    def _decide(self) -> None:
        demands, schedule = self._reader.demands, self._schedule
        fits = demands.fits()
        opening = None if fits else opening_of(self._reader, schedule, self._steps_ahead)
        self.plan = demands.plan(opening, self._loader_start, schedule.locality.in_pieces)
        self._close_every = 0 if fits else _pace(schedule)
        has_room = fits or demands.fits(with_frames=False)
        self._fetch_every = schedule.chunk_steps if has_room else self._close_every
        self._fetch_at = self._close_at = 0
        # A disk that is too full now may be cleared long before the pass ends.
        self._room = demands.room()
        self._look_at = time.monotonic() if not fits and demands.is_disk_short() else math.inf

    def after(self, step: int, read: runtime.Counters, used_entries: Iterable[str]) -> None:
        """Call it once a step is read. Fetching starts only then, so that it does not slow the first batch."""
        self._open_entries.update(used_entries)
        if time.monotonic() >= self._look_at:
            self._look_at = time.monotonic() + _LOOK_SECONDS
            if self._reader.demands.room() > _MORE_ROOM * self._room:
                self._decide()
        if step + 1 == len(self._schedule):
            return
        # A miss may mean that the cache was cleared, and then the steps ahead will miss too.
        is_due = step >= self._fetch_at or any(name == "block_misses" and count for name, count in read.counts)
        if self._workers and is_due and (self._fetching is None or self._fetching.is_done):
            self._fetch_at = step + self._fetch_every
            windows = self._schedule.windows(step + 1, step + 1 + 2 * self._fetch_every)
            self._fetching = self._workers.in_background(partial(_fetch, windows, self._fetchers, self.plan))
        if self._open_entries and self._close_every and step >= self._close_at:
            self._close_at = step + self._close_every
            self._close_entries(step + 1)

    def _close_entries(self, first: int) -> None:
        if self._closing is not None:  # the round before is waited for, so that closed frames cannot pile up
            self._open_entries |= self._closing.result()
        self._being_closed = self._open_entries.copy()
        self._open_entries.clear()
        still_open = self._schedule.open_windows(first, first + 2 * self._close_every + self._steps_ahead)
        close = partial(_close, self._being_closed, still_open, self.plan)
        if self._workers:
            self._closing = self._workers.in_background(close)
        else:
            self._open_entries |= close(self._reader)

    def close(self) -> list[Promise[Any]]:
        """Returns what it has left to the workers."""
        self._open_entries |= self._being_closed
        return [each for each in (self._fetching, self._closing) if each is not None]


def _by_member(reader: Reader, windows: Ranges) -> list[Ranges]:
    """Each member's part of those windows, in its own numbers."""
    owners, (start, stop) = windows.cut(reader.bounds)
    return [Ranges(start[owners == n] - first, stop[owners == n] - first) for n, first in enumerate(reader.bounds[:-1])]


def _fetch(windows: np.ndarray, workers: int, plan: CachePlan, reader: Reader) -> None:
    """Brings what `windows` need into the cache. The splits are dealt to a few threads."""
    parts = min(workers, _FETCHING_THREADS)

    def fetch_part(part: int) -> None:
        with suppress(Exception):
            for number, _, own in reader.divide(windows):
                _, splits = reader.members[number].windows.splits(own)
                reader.members[number].prefetch(own, splits[splits % parts == part].tolist())

    with plan.followed():
        runtime.each(fetch_part, range(parts), parts, "Fetching", 0)


def _close(names: set[str], still_open: Ranges, plan: CachePlan, reader: Reader) -> set[str]:
    """Deletes those entries of decoded frames that no open window reads, and returns the others."""
    names = {name for name in names if not plan.keeps(name)}
    needed: set[str] = set()
    for member, windows in zip(reader.members, _by_member(reader, still_open), strict=True):
        needed |= member.frame_entries(windows)
    for disk in {member.disk.directory: member.disk for member in reader.members if member.disk}.values():
        disk.remove(names - needed)
    return names & needed
