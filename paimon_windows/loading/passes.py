"""One pass over a schedule. It starts every thread and process that reads for it, and `close` ends them all."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from .. import tasks
from ..dataset.reader import Reader, Step
from ..device.buffers import BufferPool
from ..device.copies import Batch, with_index
from ..device.paths import Staged, device_path, staged_ahead
from ..errors import ArgumentError
from ..plan.order import epoch_key
from ..plan.schedule import Schedule
from ..plan.spec import DATASET_INDEX, FILLER
from ..transforms.randomness import Draws
from .report import Totals
from .upkeep import Upkeep
from .workers import WorkerProcesses

BATCHES_AHEAD = 2  # for each worker


@dataclass(frozen=True)
class Setup:
    """What all passes of a loader share."""

    num_workers: int
    num_fetchers: int
    worker_type: str
    device: torch.device
    pool: BufferPool
    totals: Totals
    start: float


class Pass:
    """Each worker is a thread. It reads a step, or has a process do so, and on the CPU it also transforms it."""

    def __init__(self, reader: Reader, schedule: Schedule, seed: int, setup: Setup):
        self._reader = reader
        self._schedule = schedule
        self._setup = setup
        self._key = epoch_key(seed, schedule.start.epoch)
        self._pipeline = reader.pipeline()
        self._device = setup.pool.device = with_index(setup.device)
        self._path = device_path(self._device)
        self._crew = tasks.Crew()
        self._processes: WorkerProcesses | None = None
        self._upkeep: Upkeep | None = None
        self._pending: deque[tasks.Job[Batch | Staged]] = deque()
        self._submit: Callable[[tasks.Job[Any]], None] = tasks.Job.run  # without workers, the caller reads
        self._given = self._taken = 0
        self._staged = staged_ahead(self._path, self._take, len(schedule))

    @property
    def is_closed(self) -> bool:
        return self._crew.task.is_stopped

    def next_batch(self) -> Batch:
        try:
            self._crew.task.check()
            if self._upkeep is None:
                self._begin()
            staged, start = next(self._staged), time.perf_counter()
        except tasks.Cancelled:
            raise ArgumentError(
                "This pass was ended by a later iter(), set_epoch(), load_state_dict() or close(). "
                "A loader has one position, so use two loaders for two passes at once."
            ) from None
        batch = self._path.deliver(staged)
        self._setup.totals.add_in_trainer(time.perf_counter() - start)
        return batch

    def _begin(self) -> None:
        setup = self._setup

        def prepare() -> Upkeep:
            self._reader.probe()
            return Upkeep(self._reader, self._schedule, setup.start, setup.num_fetchers, self._crew)

        job = tasks.Job(prepare, tasks.Task(self._crew.task))
        if setup.num_workers:
            self._crew.start("opener", job)
        else:
            job.run()
        self._upkeep = job.result()
        setup.totals.add_transfers(self._crew.task.tally)
        if setup.num_workers and setup.worker_type == "process":
            self._processes = WorkerProcesses(self._crew, setup.pool)
            self._processes.start(self._reader.without_stages(), setup.num_workers)
        if setup.num_workers:
            self._submit = self._crew.team("worker", setup.num_workers)

    def _job(self, number: int) -> tasks.Job[Batch | Staged]:
        assert self._upkeep is not None
        turn = self._schedule[number]
        step = Step(turn.windows, self._upkeep.policies, self._schedule.upcoming(number), is_urgent=number == 0)
        return tasks.Job(partial(self._work, step, turn.fillers), tasks.Task(self._crew.task, tasks.Tally()))

    def _work(self, step: Step, fillers: np.ndarray) -> Batch | Staged:
        with tasks.timing("read"):
            batch = self._processes.read(step) if self._processes else self._reader.read(step, self._setup.pool)
            batch[FILLER] = torch.from_numpy(fillers)
        if self._device.type != "cpu":
            return batch
        with tasks.timing("device"):
            return self._stage(batch, step.windows)

    def _stage(self, batch: Batch, windows: np.ndarray) -> Staged:
        owners, draws = batch.get(DATASET_INDEX), Draws(self._key, windows, self._schedule.share.rank)
        return self._path.stage(batch, lambda moved: self._pipeline.run_ahead(moved, owners, draws, self._device))

    def _take(self) -> Staged:
        """The next step, once the workers have been given those after it."""
        setup, number = self._setup, self._taken
        assert self._upkeep is not None
        while self._given <= min(number + BATCHES_AHEAD * setup.num_workers, len(self._schedule) - 1):
            self._pending.append(job := self._job(self._given))
            self._given += 1
            self._submit(job)
        job = self._pending.popleft()
        with self._crew.task.entered():
            result = job.result()
            self._upkeep.after(number, job.task.tally)
        self._taken += 1
        setup.totals.add(job.task.tally)
        setup.totals.add_transfers(self._upkeep.tally)
        if isinstance(result, Staged):
            return result
        start = time.perf_counter()
        staged = self._stage(result, self._schedule[number].windows)
        setup.totals.add_in_trainer(time.perf_counter() - start)
        return staged

    def close(self) -> None:
        """It returns within about a second, whatever the threads are doing."""
        if not self.is_closed and self._crew.close():
            self._path.close()
            self._pending.clear()
            if self._upkeep is not None:
                self._setup.totals.add_transfers(self._upkeep.tally)
