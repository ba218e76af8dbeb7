"""A shift: one kind of workers reads the steps of a pass, from a given step on and ahead of the trainer."""

from __future__ import annotations

from collections import deque
from dataclasses import replace

from ... import runtime
from ...cache.active_policies import CachePolicies
from ...dataset.reader.reader import Reader
from ...device.buffers import BufferPool
from ...transforms.pipeline import Phase, Pipeline
from .choice import has_workers_steps
from .process_workers import ProcessWorkers
from .thread_workers import ThreadWorkers
from .work import CPU, BatchMaker, Made, PassWork, Promise, Workers


class Shift:
    def __init__(self, workers: Workers, work: PassWork, first_step: int):
        self.workers = workers
        self.next_step = first_step  # the first that the workers have not been given
        self._work = work
        self._promises: deque[Promise[Made]] = deque()

    def give_out(self, stop: int, cache_policies: CachePolicies) -> None:
        """Gives the workers the steps before `stop`."""
        while self.next_step < min(stop, len(self._work)):
            self._promises.append(self.workers.submit(self._work.of_step(self.next_step, cache_policies)))
            self.next_step += 1

    def take(self) -> tuple[Made, runtime.Counters]:
        """Waits for the oldest step that was given out. Until it has come, it can be cancelled."""
        made = self._promises[0].result()
        promise = self._promises.popleft()
        return made, promise.counters

    def cancel(self) -> None:
        for promise in list(self._promises):
            promise.cancel()


class ThreadShift(Shift):
    """`InWorkers` steps borrow the process's random state, so here the trainer's thread runs them, as it takes a batch.

    `pool` is for the device that the batches go to.
    """

    def __init__(
        self,
        thread_group: runtime.ThreadGroup,
        count: int,
        reader: Reader,
        pool: BufferPool,
        work: PassWork,
        first_step: int,
    ):
        self._trainers_pipeline = None
        last_phase = None
        if has_workers_steps(reader):
            self._trainers_pipeline = Pipeline(reader.stages, reader.unlike)
        elif pool.device.type == "cpu":
            last_phase = Phase.AHEAD
        super().__init__(ThreadWorkers(thread_group, count, BatchMaker(reader, last_phase), pool), work, first_step)

    def take(self) -> tuple[Made, runtime.Counters]:
        made, counters = super().take()
        if self._trainers_pipeline is not None:
            made = replace(made, batch=self._trainers_pipeline.advance(made.batch, Phase.IN_WORKERS, CPU))
        return made, counters


class ProcessShift(Shift):
    """Processes outlive a pass. So they read on into the next epoch, and a shift begins with what they have of it."""

    def __init__(self, processes: ProcessWorkers, work: PassWork, first_step: int, cache_policies: CachePolicies):
        super().__init__(processes, work, first_step)
        self._processes = processes
        read_ahead = processes.read_ahead
        while read_ahead and self.next_step < len(work):
            if not read_ahead[0].is_for(work.of_step(self.next_step, cache_policies)):
                break
            self._promises.append(read_ahead.popleft())
            self.next_step += 1
        processes.drop_read_ahead()

    def give_out(self, stop: int, cache_policies: CachePolicies) -> None:
        super().give_out(stop, cache_policies)
        read_ahead = self._processes.read_ahead
        for step in range(len(read_ahead), stop - self.next_step):
            work = self._work.of_next_epoch(step, cache_policies)
            if work is None:
                break
            read_ahead.append(self._processes.submit(work))
