"""The one place where threads start and end."""

from __future__ import annotations

import atexit
import os
import queue
import threading
import time
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from . import stuck
from .activity import Activity
from .jobs import Job

T = TypeVar("T")

MAX_HELPERS = 64  # the threads that all `each` calls of one group may borrow together
_JOIN_SECONDS = 1.0
_IDLE_SECONDS = 2.0  # for which a lent thread waits for another job
_groups: weakref.WeakSet[ThreadGroup] = weakref.WeakSet()


class ThreadGroup:
    """Owns threads. `close` stops their activities, waits a second at most, and gives up on stuck ones."""

    def __init__(self, parent: Activity | None = None):
        self.activity = Activity(parent)
        self.activity.thread_group = self
        self.helpers = threading.Semaphore(MAX_HELPERS)
        self._threads: set[threading.Thread] = set()
        self._lent_jobs: queue.SimpleQueue[Job[Any] | None] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)  # the threads that wait for one of those, and have none coming
        self._queues = [self._lent_jobs]
        self._pid = os.getpid()
        _groups.add(self)

    def _spawn(self, role: str, target: Callable[[], None]) -> None:
        ended = [thread for thread in list(self._threads) if not thread.is_alive()]
        self._threads.difference_update(ended)
        thread = threading.Thread(target=target, name=f"paimon-windows-{role}", daemon=True)
        thread.start()
        self._threads.add(thread)

    def start(self, role: str, job: Job[T]) -> Job[T]:
        """Runs a job in a thread of its own."""
        self._spawn(role, job.run)
        return job

    def lend(self, job: Job[T]) -> Job[T]:
        """Runs a job at once, in an idle thread if there is one. A thread's first call to Arrow takes a millisecond."""
        if self._idle.acquire(blocking=False):
            self._lent_jobs.put(job)
        else:
            self._spawn("helper", partial(self._help, [job]))
        return job

    def _help(self, first: list[Job[Any]]) -> None:
        """The job comes in a list, so that the thread can let go of it."""
        job: Job[Any] | None = first.pop()
        while job is not None:
            job.run()
            del job
            self._idle.release()
            try:
                job = self._lent_jobs.get(timeout=_IDLE_SECONDS)
            except queue.Empty:
                if self._idle.acquire(blocking=False):
                    return
                job = self._lent_jobs.get()  # which `lend` is about to put there
        self._lent_jobs.put(None)  # for the next idle thread

    def team(self, role: str, size: int) -> Callable[[Job[Any]], None]:
        """Starts threads that take jobs in turn. Returns the function that hands them one."""
        jobs: queue.SimpleQueue[Job[Any] | None] = queue.SimpleQueue()
        self._queues.append(jobs)

        def work() -> None:
            while True:
                job = jobs.get()
                if job is None:
                    jobs.put(None)  # for the next thread of the team
                    return
                job.run()
                del job  # whose result would stay in memory while this thread is idle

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
        threads = list(self._threads)
        self._threads = set()
        may_wait = threading.current_thread() not in threads
        deadline = time.monotonic() + _JOIN_SECONDS
        for thread in threads:
            if may_wait:
                thread.join(max(0, deadline - time.monotonic()))
            if thread.is_alive():
                stuck.give_up_on(thread)
        return True


@atexit.register
def _end_all() -> None:
    for thread_group in list(_groups):
        thread_group.close()
    stuck.leave_without_them()
