"""The one place where threads start and end, and where anything waits for one."""

from __future__ import annotations

import atexit
import os
import queue
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, Generic, TypeVar

from ..errors import StorageError
from . import stuck
from .activity import Activity, Cancelled, Counters, check, context_for_another_thread, current_activity, timing
from .progress import progress

T = TypeVar("T")
R = TypeVar("R")

STALL_SECONDS = 120.0
POLL_SECONDS = 0.1
MAX_HELPERS = 16  # the threads that all `each` calls of one group may borrow together
_JOIN_SECONDS = 1.0
_groups: weakref.WeakSet[ThreadGroup] = weakref.WeakSet()


class Job(Generic[T]):
    """A call that one thread runs in `activity`, and another waits for."""

    def __init__(self, call: Callable[[], T], activity: Activity):
        self.activity = activity
        self.is_done = False
        self._call: Callable[[], T] | None = call
        self._context = context_for_another_thread()
        self._outcome: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()

    @property
    def counters(self) -> Counters:
        return self.activity.counters

    def run(self) -> None:
        self._context.run(self._run)

    def _run(self) -> None:
        call, self._call = self._call, None
        assert call is not None
        try:
            with self.activity.entered():
                check()
                self._outcome.put((call(), None))
        except BaseException as error:
            self._outcome.put((None, error))
        self.is_done = True

    def result(self, patience: float | None = None, stalled: str = "", meanwhile: Callable[[], Any] | None = None) -> T:
        """Waits, unless the job gives no sign of life for `patience` seconds. Ctrl-C or a stop ends the wait."""
        patience = patience or STALL_SECONDS
        beats, silence = 0, 0.0
        while True:
            with suppress(queue.Empty):
                value, error = self._outcome.get(timeout=POLL_SECONDS)
                break
            if meanwhile is not None:
                meanwhile()
            if (waiter := current_activity()) is not None:
                waiter.check(is_moving=silence < patience / 12)
            # Counted in polls, so that the time for which the whole process was suspended does not count.
            silence = silence + POLL_SECONDS if self.activity.beats == beats and not self.activity.is_compiling else 0
            beats = self.activity.beats
            if silence > patience:
                self.activity.is_stopped = True
                raise StorageError(
                    stalled
                    or f"A read made no progress for {patience:g} s. Check the disks of the table and of the cache, "
                    "then resume from the last saved state."
                )
        if error is None:
            return value
        try:
            raise error
        finally:
            del error  # or the traceback and this frame would keep each other alive


class ThreadGroup:
    """Owns threads. `close` stops their activities, waits a second at most, and gives up on stuck ones."""

    def __init__(self, parent: Activity | None = None):
        self.activity = Activity(parent)
        self.activity.thread_group = self
        self.helpers = threading.Semaphore(MAX_HELPERS)
        self._threads: set[threading.Thread] = set()
        self._queues: list[queue.SimpleQueue[Job[Any] | None]] = []
        self._pid = os.getpid()
        _groups.add(self)

    def _spawn(self, role: str, target: Callable[[], None]) -> threading.Thread:
        thread = threading.Thread(target=target, name=f"paimon-windows-{role}", daemon=True)
        self._threads.difference_update([other for other in list(self._threads) if not other.is_alive()])
        thread.start()
        self._threads.add(thread)
        return thread

    def start(self, role: str, job: Job[T]) -> Job[T]:
        """Runs a job in a thread of its own."""
        self._spawn(role, job.run)
        return job

    def team(self, role: str, size: int) -> Callable[[Job[Any]], None]:
        """Starts threads that take jobs in turn. Returns the function that hands them one."""
        jobs: queue.SimpleQueue[Job[Any] | None] = queue.SimpleQueue()
        self._queues.append(jobs)

        def work() -> None:
            while (job := jobs.get()) is not None:
                job.run()
                del job  # whose result would stay in memory while this thread is idle
            jobs.put(None)

        for _ in range(size):
            self._spawn(role, work)
        return jobs.put

    def close(self) -> bool:
        """False in a forked child, which has the group but not its threads.

        It takes no lock, since the garbage collector may call it anywhere, even in one of these threads.
        """
        if os.getpid() != self._pid:
            return False
        self.activity.is_stopped = True
        for jobs in self._queues:
            jobs.put(None)
        threads, self._threads = list(self._threads), set()
        deadline = time.monotonic() + _JOIN_SECONDS
        for thread in threads:
            if threading.current_thread() not in threads:
                thread.join(max(0, deadline - time.monotonic()))
            if thread.is_alive():
                stuck.give_up_on(thread)
        return True


@contextmanager
def _subtask() -> Iterator[Activity]:
    """An activity of the current thread group, or of one for the occasion. It is stopped when the block ends."""
    parent = current_activity()
    own = None if parent is not None and parent.thread_group is not None else ThreadGroup(parent)
    activity = Activity(own.activity if own else parent)
    try:
        yield activity
    finally:
        activity.is_stopped = True
        if own:
            own.close()


def guarded(call: Callable[[], T], patience: float, stalled: str) -> T:
    """Makes a call that nothing can interrupt, such as a request to S3, in a thread that can be left behind."""
    with _subtask() as activity:
        return activity.thread_group.start("call", Job(call, activity)).result(patience, stalled)


def each(
    work: Callable[[T], R], items: Sequence[T], threads: int, label: str, rows: int, timed: bool = True
) -> list[R]:
    """`work` on every item, in this thread and in as many of the group's helpers as are free, up to `threads` in all.

    Unless the work times itself, the wait counts as fetching.
    """
    results: list[Any] = [None] * len(items)
    numbers, failures = iter(range(len(items))), []

    def take_items() -> None:
        try:
            for number in numbers:
                check()
                results[number] = work(items[number])
        except Cancelled:
            pass
        except Exception as error:
            failures.append((number, error))
            activity.is_stopped = True

    with timing("fetch") if timed else nullcontext(), progress(label, rows, "rows"), _subtask() as activity:
        jobs: list[Job[None]] = []
        while len(jobs) < min(threads, len(items)) - 1 and activity.thread_group.helpers.acquire(blocking=False):
            jobs.append(activity.thread_group.start("helper", _Borrowed(take_items, Activity(activity))))
        with activity.entered():
            take_items()
        for job in jobs:
            with suppress(Cancelled):
                job.result()
        check()
    if failures:
        raise min(failures, key=lambda failure: failure[0])[1]
    return results


class _Borrowed(Job[None]):
    def run(self) -> None:
        super().run()
        self.activity.thread_group.helpers.release()


@atexit.register
def _end_all() -> None:
    for thread_group in list(_groups):
        thread_group.close()
    stuck.leave_without_them()
