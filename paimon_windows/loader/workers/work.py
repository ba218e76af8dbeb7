"""What a worker does with a step, whether it is a thread or a process."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import torch

from ... import runtime
from ...cache.plan import CachePlan
from ...dataset.reader.reader import Reader, Step
from ...plan.schedule import Turn
from ...runtime.device.buffers import Allocator
from ...transforms.pipeline import Pending, Phase, Pipeline
from ...transforms.randomness import Draws

T = TypeVar("T", covariant=True)
CPU = torch.device("cpu")


@dataclass(frozen=True)
class Work:
    """One batch to make, as plain data."""

    step: Step
    cache_plan: CachePlan
    draws: Draws
    has_filler: bool

    def __reduce__(self) -> tuple[Any, ...]:
        """As plain values, which the trainer's process pickles several times as fast."""
        step, draws = self.step, self.draws
        assert step.upcoming is not None
        numbers = draws.epoch_key, draws.rank, self.has_filler, step.is_urgent
        return _work, (step.windows.tobytes(), step.upcoming.tobytes(), self.cache_plan, *numbers)

    def gives_same_batch(self, other: Work) -> bool:
        own, theirs = ((each.draws.epoch_key, each.draws.rank, each.has_filler) for each in (self, other))
        return own == theirs and np.array_equal(self.step.windows, other.step.windows)


def _work(
    windows: bytes, upcoming: bytes, plan: CachePlan, key: int, rank: int, has_filler: bool, is_urgent: bool
) -> Work:
    step = Step(np.frombuffer(windows, np.int64), np.frombuffer(upcoming, np.int64), is_urgent)
    return Work(step, plan, Draws(key, step.windows, rank), has_filler)


class Made(NamedTuple):
    batch: Pending
    used_entries: set[str]  # of the cache, which are to be deleted once their frames have closed


class BatchMaker:
    """Reads a step, and takes it through the transforms up to `last_phase`, or through none."""

    def __init__(self, reader: Reader, last_phase: Phase | None):
        self.reader = reader
        self._pipeline = Pipeline(reader.stages, reader.unlike)
        self._last_phase = last_phase

    def make(self, work: Work, frames_in: Allocator, results_in: Allocator | None = None) -> Made:
        with runtime.timing("gather"), work.cache_plan.followed() as used_entries:
            batch = self.reader.read(work.step, frames_in)
            batch.is_filler = torch.from_numpy(Turn(work.step.windows, work.has_filler).fillers)
            pending = self._pipeline.start(batch.to_dict(), batch.part_dicts(), work.draws)
        if self._last_phase is not None:
            pending = self._pipeline.advance(pending, self._last_phase, CPU, results_in)
        return Made(pending, used_entries)


class Promise(Protocol[T]):
    """Work that was given to the workers."""

    @property
    def is_done(self) -> bool: ...

    @property
    def counters(self) -> runtime.Counters:
        """What the work has counted. It is complete after `result`."""

    def result(self) -> T:
        """Waits for it, and raises what it raised. Call it once."""


class Workers(Protocol):
    @property
    def batches_ahead(self) -> int:
        """How many steps they should be given beyond the one that is due."""

    def submit(self, work: Work) -> Promise[Made]: ...

    def in_background(self, call: Callable[[Reader], Any]) -> Promise[Any]:
        """Runs `call` beside the batches, in a thread of its own."""
