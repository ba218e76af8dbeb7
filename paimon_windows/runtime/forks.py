"""State that must not cross a fork or a pickle, and work that a fork must not interrupt."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

from .activity import check

T = TypeVar("T")


class PerProcess(Generic[T]):
    """A value that each process builds for itself on first use: connections, locks, open files.

    A forked child keeps its parent's value alive and untouched, since closing it would disturb the parent's sockets.
    """

    def __init__(self) -> None:
        self._values: dict[int, T] = {}
        self._locks: dict[int, threading.Lock] = {}

    def get(self, build: Callable[[], T]) -> T:
        pid = os.getpid()
        if pid not in self._values:
            lock = self._locks.setdefault(pid, threading.Lock())
            while not lock.acquire(timeout=0.1):
                check()
            try:
                if pid not in self._values:
                    self._values[pid] = build()
            finally:
                lock.release()
        return self._values[pid]

    def __reduce__(self) -> tuple[type[PerProcess[T]], tuple[()]]:
        return PerProcess, ()


class _ForkGate:
    """Delays a fork until no other thread is inside pypaimon, whose locks the child would inherit held.

    That includes threads that were left behind: while Arrow has a request to S3 under way, a child can never connect.
    """

    PATIENCE = 120  # seconds, after which no fork waits for that call again

    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(before=self._close, after_in_parent=self._open, after_in_child=self._reset)

    def _reset(self) -> None:
        self._changed = threading.Condition()
        self._inside: list[int] = []  # the ids of threads, once for each level of nesting
        self._excused: set[int] = set()  # those of them that a fork has waited for in vain
        self._forking = 0  # the forks under way

    def _close(self) -> None:
        with self._changed:
            self._forking += 1
            if not self._changed.wait_for(self._is_clear, self.PATIENCE):
                self._excused.update(self._inside)

    def _is_clear(self) -> bool:
        return set(self._inside) <= {threading.get_ident(), *self._excused}

    def _open(self) -> None:
        with self._changed:
            self._forking -= 1
            self._changed.notify_all()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        thread = threading.get_ident()
        with self._changed:
            self._changed.wait_for(lambda: not self._forking or thread in self._inside)
            self._inside.append(thread)
        try:
            yield
        finally:
            with self._changed:
                self._inside.remove(thread)
                self._excused.discard(thread)
                self._changed.notify_all()


no_fork = _ForkGate()
