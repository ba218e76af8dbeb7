"""Who reads the steps of a pass. This is the only place that knows of both kinds of workers.

Most passes are one shift. Under `worker_type="auto"`, a new shift takes over in two cases:

    threads ---- the processes have started ----> processes ---- they fail ----> threads

Both kinds make the same batches of the same work, so a change never shows in the data.
"""

from __future__ import annotations

import warnings
from collections import deque

import torch

from .. import runtime
from ..dataset.reader.reader import Reader
from ..errors import PaimonWindowsWarning, StorageError, UnusableWorkers, WorkerError
from ..transforms.pipeline import Pending
from .cache_manager import CacheManager
from .setup import Setup
from .workers.choice import has_workers_steps
from .workers.shifts import ProcessShift, Shift, ThreadShift
from .workers.work import Made, PassWork

_INTERIM_THREADS = 4  # more would take the cores from the processes that are starting


class Relay:
    """New steps go to the newest shift. An earlier one stays until it has delivered the steps that it was given."""

    def __init__(
        self,
        reader: Reader,
        work: PassWork,
        cache_manager: CacheManager,
        setup: Setup,
        thread_group: runtime.ThreadGroup,
        device: torch.device,
    ):
        self._reader = reader
        self._work = work
        self._cache_manager = cache_manager
        self._setup = setup
        self._thread_group = thread_group
        self._device = device
        self._takes_processes = setup.takes_processes(reader, work.share)
        self._shifts: deque[Shift] = deque()
        self._due = 0  # the step that is taken next

    def take(self) -> tuple[Pending, runtime.Counters]:
        """The batch of the next step, and what its worker has counted."""
        runtime.check()
        if self._takes_processes:
            made, counters = self._take_with_processes()
        else:
            made, counters = self._take_from_threads()
        self._cache_manager.after(self._due, counters, made.used_entries)
        self._due += 1
        return made.batch, counters

    def _take_from_threads(self) -> tuple[Made, runtime.Counters]:
        if not self._shifts:
            self._begin_threads(self._setup.worker_settings.count)
        return self._give_out().take()

    def _take_with_processes(self) -> tuple[Made, runtime.Counters]:
        try:
            self._begin_processes_once_ready()
            shift = self._give_out()
            if isinstance(shift, ProcessShift):
                return shift.take()
        except Exception as error:
            obstacle = self._obstacle_in(error)
            if obstacle is None:
                raise
        else:
            return shift.take()  # what fails in a thread is no fault of the processes
        return self._fall_back_to_threads(obstacle)

    def _begin_processes_once_ready(self) -> None:
        """Under "auto", a few threads read until then."""
        if self._shifts and isinstance(self._shifts[-1], ProcessShift):
            return
        settings = self._setup.worker_settings
        processes = self._setup.running_processes(self._reader, self._work.share, self._device)
        processes.serve(self._reader)
        threads_may_fill_in = settings.worker_type == "auto" and not has_workers_steps(self._reader)
        if processes.is_ready(waits=not threads_may_fill_in):
            first = self._shifts[-1].next_step if self._shifts else self._due
            self._begin(ProcessShift(processes, self._work, first, self._cache_manager.policies))
        elif not self._shifts:
            self._begin_threads(min(settings.count, _INTERIM_THREADS))

    def _obstacle_in(self, error: Exception) -> str | None:
        """What stands in the way of processes, if threads are to be tried in their place."""
        may_take_threads = self._setup.worker_settings.worker_type == "auto"
        if isinstance(error, UnusableWorkers):
            if may_take_threads:
                return error.cause
            raise WorkerError(error.cause, remedy=error.remedy) from error.__cause__
        if may_take_threads and not isinstance(error, StorageError | WorkerError):
            return f"A worker process raised {error!r}."
        return None

    def _fall_back_to_threads(self, obstacle: str) -> tuple[Made, runtime.Counters]:
        """If the step fails in a thread too, the processes were not to blame, and the next pass takes them again."""
        self.close()
        self._setup.end_processes()
        self._takes_processes = False
        taken = self._take_from_threads()
        self._setup.avoids_processes = True
        warnings.warn(
            f"{obstacle} So the workers are threads, which may be slower.", PaimonWindowsWarning, stacklevel=2
        )
        return taken

    def _begin_threads(self, count: int) -> None:
        pool = self._setup.pool
        self._begin(ThreadShift(self._thread_group, count, self._reader, pool, self._work, self._due))

    def _begin(self, shift: Shift) -> None:
        self._shifts.append(shift)
        settings = self._setup.worker_settings
        if settings.fetches_ahead:
            self._cache_manager.use(shift.workers, max(settings.count, 1))

    def _give_out(self) -> Shift:
        """Keeps the newest shift busy, and returns the one that has the due step."""
        shifts = self._shifts
        runtime.check()  # after that, since `close` in another thread would leave none
        stop = self._due + 1
        # A loader's very first step is read alone, so that later ones do not take the cores and connections from it.
        if self._due > 0 or self._setup.totals.has_batches:
            stop += shifts[-1].workers.batches_ahead
        shifts[-1].give_out(stop, self._cache_manager.policies)
        if shifts[0].next_step == self._due:  # it has delivered all
            shifts.popleft()
        return shifts[0]

    def close(self) -> None:
        """Cancels all that is under way, apart from the next epoch's steps."""
        shifts = self._shifts
        self._shifts = deque()  # and not emptied, since another thread may be in `take`
        for shift in shifts:
            shift.cancel()
        self._cache_manager.cancel()
