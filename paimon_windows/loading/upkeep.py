"""The cache's upkeep during a pass: fetching what opens next, and deleting the decoded frames that have closed."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

import numpy as np
import torch

from .. import tasks
from ..cache.policy import Tier
from ..dataset.demands import Opening
from ..dataset.reader import Reader
from ..plan.schedule import Schedule

T = TypeVar("T")
_SAMPLED_MOMENTS = 7
_LOOK_SECONDS, _MORE_ROOM = 0.1, 1.25  # how often a short disk is looked at, and the gain that is worth a new policy
# Where room is short, the upkeep comes round after so many windows, or that part of the open ones if that is more.
_LEAST_WINDOWS, _OPEN_PARTS = 256, 32


def worker_of(split: int, workers: int) -> int:
    return split % max(workers, 1)


def node_ranks(world_size: int) -> int:
    """torchrun says how many ranks share this machine. Otherwise, there is taken to be one for each GPU."""
    return min(world_size, int(os.environ.get("LOCAL_WORLD_SIZE", 0)) or torch.cuda.device_count() or 1)


def _pace(schedule: Schedule) -> int:
    """The steps between two rounds of upkeep, where room is short."""
    windows = max(_LEAST_WINDOWS, schedule.open_windows(0, 1).total() // _OPEN_PARTS)
    return min(max(1, windows * schedule.share.world_size // schedule.share.global_batch_size), schedule.chunk_steps)


def opening_of(reader: Reader, schedule: Schedule) -> Opening:
    """What is open at a few moments of the schedule, together with what the upkeep has fetched ahead."""
    reach, ranks = 2 * _pace(schedule), node_ranks(schedule.share.world_size)
    firsts = np.unique(np.linspace(0, max(0, len(schedule) - reach), _SAMPLED_MOMENTS).astype(int)).tolist()
    moments = [reader.by_member(schedule.open_windows(first, first + reach)) for first in firsts]
    world_size, is_steady = schedule.share.world_size, schedule.locality.is_steady
    own = schedule.epoch_windows() if is_steady and ranks < world_size else None
    return Opening(list(zip(*moments, strict=True)), ranks, ranks / world_size if is_steady else 1, own and own[0])


class Upkeep:
    """Decides the pass's policies, and carries them out in threads of `crew`, or without `fetchers` in the caller's.

    It only saves time, so it reports no errors: the batch that needs the data meets them again.
    """

    def __init__(
        self,
        reader: Reader,
        schedule: Schedule,
        loader_start: float,
        fetchers: int,
        crew: tasks.Crew,
    ):
        self._reader = reader
        self._schedule = schedule
        self._fetchers = fetchers
        self._crew = crew
        self._loader_start = loader_start
        self._decide()
        self._fetching: tasks.Job[None] | None = None
        self._closing: tasks.Job[set[str]] | None = None
        self._passing: set[str] = set()
        self.tally = tasks.Tally()

    def _decide(self) -> None:
        demands, schedule = self._reader.demands, self._schedule
        fits = demands.fits()
        opening = None if fits else opening_of(self._reader, schedule)
        self.policies = demands.policies(opening, self._loader_start, schedule.locality.in_pieces)
        self._close_every = 0 if fits else _pace(schedule)
        has_room = fits or demands.fits([Tier.SMALL, Tier.BULK])
        self._fetch_every = schedule.chunk_steps if has_room else self._close_every
        self._fetch_at = self._close_at = 0
        # A disk that is too full now may be cleared long before the pass ends.
        self._room = demands.room()
        self._look_at = time.monotonic() if not fits and demands.is_disk_short() else math.inf

    def after(self, step: int, read: tasks.Tally) -> None:
        """Call it once a step is read. Fetching starts only then, so that it does not slow the first batch."""
        self._passing.update(read.entries)
        if time.monotonic() >= self._look_at:
            self._look_at = time.monotonic() + _LOOK_SECONDS
            if self._reader.demands.room() > _MORE_ROOM * self._room:
                self._decide()
        # A miss may mean that the cache was cleared, and then the steps ahead will miss too.
        is_due = step >= self._fetch_at or ("block_misses", 1) in read.counts
        if self._fetchers and is_due and (self._fetching is None or self._fetching.is_done):
            self._fetch_at = step + self._fetch_every
            self._fetching = self._start("fetcher", partial(self._fetch, step + 1))
        if self._passing and self._close_every and step >= self._close_at and step + 1 < len(self._schedule):
            self._close_at = step + self._close_every
            self._close(step + 1)

    def _start(self, role: str, call: Callable[[], T]) -> tasks.Job[T]:
        task = tasks.Task(self._crew.task, self.tally)
        task.is_quiet = True
        return self._crew.start(role, tasks.Job(call, task))

    def _fetch(self, first: int) -> None:
        windows = self._schedule.windows(first, first + 2 * self._fetch_every)

        def fetch_for(worker: int) -> None:
            with suppress(Exception):
                self._reader.prefetch(windows, worker, self._fetchers, self.policies)

        tasks.each(fetch_for, range(self._fetchers), min(self._fetchers, 4), "Fetching", 0)

    def _close(self, first: int) -> None:
        # The round before is waited for, so that closed frames cannot pile up.
        names, self._passing = self._passing | (self._closing.result() if self._closing else set()), set()

        def close() -> set[str]:
            return self._reader.close_entries(names, self._schedule.open_windows(first, first + 2 * self._close_every))

        if self._fetchers:
            self._closing = self._start("closer", close)
        else:
            self._passing = close()
