"""What a worker does with a step, whether it is a thread or a process."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np
import torch

from ... import runtime
from ...cache.active_policies import CachePolicies
from ...dataset.reader.reader import Reader, Step
from ...device.buffers import Allocator
from ...plan.order import epoch_key
from ...plan.schedule import Schedule, Turn
from ...transforms.pipeline import Pending, Phase, Pipeline
from ...transforms.randomness import Draws

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
CPU = torch.device("cpu")


@dataclass(frozen=True)
class Work:
    """One batch to make, as plain data."""

    step: Step
    cache_policies: CachePolicies
    draws: Draws
    has_filler: bool

    def __reduce__(self) -> tuple[Any, ...]:
        """As plain values, which the trainer's process pickles several times as fast."""
        step = self.step
        assert step.upcoming is not None
        arrays = step.windows.tobytes(), step.upcoming.tobytes()
        numbers = self.draws.epoch_key, self.draws.rank, self.has_filler, step.is_urgent
        return _work, (*arrays, self.cache_policies, *numbers)

    def gives_same_batch(self, other: Work) -> bool:
        return (
            self.draws.epoch_key == other.draws.epoch_key
            and self.draws.rank == other.draws.rank
            and self.has_filler == other.has_filler
            and np.array_equal(self.step.windows, other.step.windows)
        )


def _work(
    windows: bytes, upcoming: bytes, policies: CachePolicies, key: int, rank: int, has_filler: bool, is_urgent: bool
) -> Work:
    step = Step(np.frombuffer(windows, np.int64), np.frombuffer(upcoming, np.int64), is_urgent)
    return Work(step, policies, Draws(key, step.windows, rank), has_filler)


class PassWork:
    """The work of each step of a pass, and of the epoch after it, whose schedule `following` gives."""

    def __init__(self, schedule: Schedule, following: Callable[[], Schedule], seed: int):
        self.share = schedule.share
        self._schedule = schedule
        self._following = following
        self._next_schedule: Schedule | None = None
        self._seed = seed

    def __len__(self) -> int:
        return len(self._schedule)

    def of_step(self, step: int, cache_policies: CachePolicies) -> Work:
        return self._of(self._schedule, step, cache_policies, is_urgent=step == 0)

    def of_next_epoch(self, step: int, cache_policies: CachePolicies) -> Work | None:
        """None beyond its end."""
        if self._next_schedule is None:
            self._next_schedule = self._following()
        if step >= len(self._next_schedule):
            return None
        return self._of(self._next_schedule, step, cache_policies, is_urgent=False)

    def _of(self, schedule: Schedule, step: int, cache_policies: CachePolicies, is_urgent: bool) -> Work:
        turn = schedule[step]
        draws = Draws(epoch_key(self._seed, schedule.start.epoch), turn.windows, schedule.share.rank)
        return Work(Step(turn.windows, schedule.upcoming(step), is_urgent), cache_policies, draws, turn.has_filler)


@dataclass(frozen=True)
class Made:
    batch: Pending
    used_entries: set[str]  # of the cache, which are to be deleted once their frames have closed


class BatchMaker:
    """Reads a step, and takes it through the transforms up to `last_phase`, or through none."""

    def __init__(self, reader: Reader, last_phase: Phase | None):
        self.reader = reader
        self._pipeline = Pipeline(reader.stages, reader.unlike)
        self._last_phase = last_phase

    def make(self, work: Work, frames_in: Allocator, results_in: Allocator | None = None) -> Made:
        with runtime.timing("gather"), work.cache_policies.followed() as used_entries:
            batch = self.reader.read(work.step, frames_in)
            batch.is_filler = torch.from_numpy(Turn(work.step.windows, work.has_filler).fillers)
            pending = self._pipeline.start(batch.to_dict(), batch.part_dicts(), work.draws)
        if self._last_phase is not None:
            pending = self._pipeline.advance(pending, self._last_phase, CPU, results_in)
        return Made(pending, used_entries)


class Promise(Protocol[T_co]):
    """Work that was given to the workers."""

    @property
    def is_done(self) -> bool: ...

    @property
    def counters(self) -> runtime.Counters:
        """What the work has counted. It is complete after `result`."""

    def result(self) -> T_co:
        """Waits for it, and raises what it raised. Call it once."""

    def cancel(self) -> None:
        """Says that nobody will ask for the result. It does not wait."""


class Workers(Protocol):
    @property
    def batches_ahead(self) -> int:
        """How many steps they should be given beyond the one that is due."""

    def submit(self, work: Work) -> Promise[Made]: ...

    def in_background(self, call: Callable[[Reader], T]) -> Promise[T]:
        """Runs `call` beside the batches, in a thread of its own."""
