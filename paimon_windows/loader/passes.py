"""One pass over a schedule: it gives steps to the workers, and brings their batches to the device in order."""

from __future__ import annotations

import warnings
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import torch

from .. import runtime
from ..dataset.reader.reader import Reader, Step
from ..errors import ArgumentError, PaimonWindowsWarning, StorageError, UnusableWorkers, WorkerError
from ..plan.order import epoch_key
from ..plan.schedule import Schedule
from ..runtime.device.buffers import BufferPool
from ..runtime.device.copies import BatchDict, with_index
from ..runtime.device.paths import Staged, device_path, staged_ahead
from ..table.snapshot import MAX_THREADS
from ..transforms.pipeline import Pending, Phase, Pipeline
from ..transforms.randomness import Draws
from .cache_manager import CacheManager
from .report import Totals
from .workers.choice import WorkerSettings, has_workers_steps, modules_to_share
from .workers.processes import ProcessWorkers, Ticket
from .workers.threads import ThreadWorkers
from .workers.work import CPU, BatchMaker, Made, Promise, Work, Workers

_INTERIM_THREADS = 4


@dataclass
class Setup:
    """What all passes of a loader share."""

    worker_settings: WorkerSettings
    device: torch.device
    pool: BufferPool
    totals: Totals
    start: float
    processes: ProcessWorkers | None = None
    avoids_processes: bool = False  # after "auto" has found that only threads work
    open_entries: set[str] = field(default_factory=set)  # of the cache, which a pass leaves for the next to delete

    def takes_processes(self, reader: Reader, world_size: int) -> bool:
        return not self.avoids_processes and self.worker_settings.takes_processes(reader, world_size)

    def most_ahead(self, reader: Reader, schedule: Schedule) -> int:
        share = schedule.share
        return self.worker_settings.most_ahead(self.takes_processes(reader, share.world_size), share.global_batch_size)

    def end_processes(self) -> None:
        processes, self.processes = self.processes, None
        if processes is not None:
            processes.close()


class Pass:
    """`close` ends its threads. Worker processes go on to the start of the next epoch, which `following` gives."""

    def __init__(self, reader: Reader, schedule: Schedule, following: Callable[[], Schedule], seed: int, setup: Setup):
        self._reader = reader
        self._schedule = schedule
        self._seed = seed
        self._setup = setup
        self._pipeline = Pipeline(reader.stages, reader.unlike)
        self._has_workers_steps = has_workers_steps(reader)
        self._device = setup.pool.device = with_index(setup.device)
        self._path = device_path(self._device)
        self._thread_group = runtime.ThreadGroup()
        self._own_task = runtime.Activity(
            self._thread_group.activity, runtime.Counters()
        )  # for what the trainer's thread does here
        self._uses_processes = setup.takes_processes(reader, schedule.share.world_size)
        self._processes: ProcessWorkers | None = None
        self._workers: Workers | None = None
        self._pending: deque[Promise[Made]] = deque()
        self._next_epoch = self._first_works_of(following)
        self._given = self._taken = 0
        self._staged = staged_ahead(self._path, self._take, len(schedule))

    @property
    def is_closed(self) -> bool:
        return self._thread_group.activity.is_stopped

    def next_batch(self) -> BatchDict:
        try:
            with self._own_task.entered():
                self._thread_group.activity.check()
                return self._pipeline.finish(self._path.deliver(self._next_staged()), self._device)
        except runtime.Cancelled:
            raise ArgumentError(
                "This pass was ended by a later iter(), set_epoch(), load_state_dict() or close(). "
                "A loader has one position, so use two loaders for two passes at once."
            ) from None
        finally:
            self._setup.totals.add_in_trainer(self._own_task.counters)

    def _next_staged(self) -> Staged:
        try:
            return next(self._staged)
        except (Exception, KeyboardInterrupt):
            self._setup.end_processes()  # they may be stuck, or have read ahead into the same fault
            raise

    def _take(self) -> Staged:
        """What fails on the way to the device, as when its memory runs out, is no fault of the workers."""
        return self._path.stage(self._read(), lambda moved: self._pipeline.advance(moved, Phase.AHEAD, self._device))

    def _read(self) -> Pending:
        """The next step. Under "auto", what fails in a process is tried in a thread, where it may work."""
        try:
            return self._take_from_workers()
        except Exception as error:
            is_final = isinstance(error, StorageError | WorkerError) and not isinstance(error, UnusableWorkers)
            if is_final or not self._uses_processes or self._setup.worker_settings.worker_type != "auto":
                if isinstance(error, UnusableWorkers):
                    raise WorkerError(f'{error} Mend that, or pass worker_type="thread".') from error.__cause__
                raise
            cause = error.args[0] if isinstance(error, UnusableWorkers) else f"A worker process raised {error!r}."
        self._setup.end_processes()
        self._uses_processes, self._processes, self._workers = False, None, None
        self._given, self._pending = self._taken, deque()
        pending = self._take_from_workers()
        self._setup.avoids_processes = True
        warnings.warn(
            f"{cause} So the workers are threads, which may be slower.",
            PaimonWindowsWarning,
            stacklevel=2,
        )
        return pending

    def _take_from_workers(self) -> Pending:
        runtime.check()
        if self._workers is None:
            self._begin()
        if self._uses_processes and self._processes is None:
            self._move_to_processes()
        workers = self._workers
        assert workers is not None
        self._give_out(workers)
        (pending, used_entries), promise = self._pending[0].result(), self._pending.popleft()
        if self._has_workers_steps:
            pending = self._pipeline.advance(pending, Phase.IN_WORKERS, CPU)
        self._cache_manager.after(self._taken, promise.counters, used_entries)
        self._taken += 1
        self._setup.totals.add(promise.counters)
        self._count_transfers()
        return pending

    def _count_transfers(self) -> None:
        """Those of work that belongs to no batch."""
        self._setup.totals.add_transfers(self._thread_group.activity.counters)
        if self._processes is not None:
            self._setup.totals.add_transfers(self._processes.background_counters)

    def _begin(self) -> None:
        setup, reader, most_ahead = self._setup, self._reader, self._setup.most_ahead(self._reader, self._schedule)
        if setup.processes is not None and not (setup.processes.is_usable and setup.processes.device == self._device):
            setup.end_processes()
        if self._uses_processes and setup.processes is None:  # first, so that they import while the table is probed
            modules = modules_to_share(reader, self._device)
            setup.processes = ProcessWorkers(setup.worker_settings.count, most_ahead, self._device, modules)

        def prepare() -> CacheManager:
            # Each column finds its shape and dtype now, so that no worker has to.
            columns = [column for member in reader.members for column in member.columns.values()]
            runtime.each(lambda column: column.frame_spec(), columns, MAX_THREADS, "Opening", 0, timed=False)
            return CacheManager(reader, self._schedule, setup.start, most_ahead, setup.open_entries)

        job = runtime.Job(prepare, runtime.Activity(self._thread_group.activity))
        if setup.worker_settings.count:
            self._thread_group.start("opener", job)
        else:
            job.run()
        with runtime.timing("start"):
            self._cache_manager = job.result()
        if self._uses_processes:
            assert setup.processes is not None
            setup.processes.serve(reader)
        else:
            self._use(self._threads(setup.worker_settings.count))

    def _use(self, workers: Workers) -> None:
        self._workers = workers
        if self._setup.worker_settings.fetches_ahead:
            self._cache_manager.use(workers, max(self._setup.worker_settings.count, 1))

    def _threads(self, count: int) -> Workers:
        # The user's steps borrow the process's random state, so only the trainer's thread may run them.
        transforms = self._device.type == "cpu" and not self._has_workers_steps
        maker = BatchMaker(self._reader, Phase.AHEAD if transforms else None)
        return ThreadWorkers(self._thread_group, count, maker, self._setup.pool)

    def _move_to_processes(self) -> None:
        """Once they are ready, with the steps that they have read ahead. Under "auto", threads read until then."""
        processes, worker_settings = self._setup.processes, self._setup.worker_settings
        assert processes is not None
        if not processes.is_ready(waits=worker_settings.worker_type == "process" or self._has_workers_steps):
            if self._workers is None:
                self._use(self._threads(min(worker_settings.count, _INTERIM_THREADS)))
            return
        while self._given < len(self._schedule) and processes.read_ahead:
            if not processes.read_ahead[0].is_for(self._work(self._schedule, self._given)):
                break
            self._pending.append(processes.read_ahead.popleft())
            self._given += 1
        processes.drop_read_ahead()
        self._processes = processes
        self._use(processes)

    def _work(self, schedule: Schedule, number: int) -> Work:
        turn, key = schedule[number], epoch_key(self._seed, schedule.start.epoch)
        is_urgent = schedule is self._schedule and number == 0
        step = Step(turn.windows, schedule.upcoming(number), is_urgent)
        return Work(step, self._cache_manager.plan, Draws(key, turn.windows, schedule.share.rank), turn.has_filler)

    def _first_works_of(self, following: Callable[[], Schedule]) -> Iterator[Work]:
        schedule = following()
        yield from (self._work(schedule, number) for number in range(len(schedule)))

    def _give_out(self, workers: Workers) -> None:
        # A loader's very first step is read alone, so that later ones do not take the cores and connections from it.
        wanted = self._taken + 1 + (workers.batches_ahead if self._taken or self._setup.totals.has_batches else 0)
        while self._given < min(wanted, len(self._schedule)):
            self._pending.append(workers.submit(self._work(self._schedule, self._given)))
            self._given += 1
        if self._processes is not None and (room := wanted - self._given - len(self._processes.read_ahead)) > 0:
            self._processes.read_ahead.extend(map(self._processes.submit, islice(self._next_epoch, room)))

    def close(self) -> None:
        """It returns within about a second, whatever the workers are doing."""
        if not self.is_closed and self._thread_group.close():
            self._path.close()
            pending: list[Any] = [*self._pending, *(self._cache_manager.close() if self._workers else ())]
            for ticket in pending:
                if isinstance(ticket, Ticket):
                    ticket.cancel()
            self._count_transfers()
            self._pending.clear()
            self._staged, self._next_epoch, self._workers, self._processes = iter(()), iter(()), None, None
