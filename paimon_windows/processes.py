"""Living with other processes: state that must not cross a fork or a pickle, and locks between them."""

from __future__ import annotations

import fcntl
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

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
            with self._locks.setdefault(pid, threading.Lock()):
                if pid not in self._values:
                    self._values[pid] = build()
        return self._values[pid]

    def __reduce__(self) -> tuple[Any, ...]:
        return PerProcess, ()


class _ForkGate:
    """Delays a fork until no other thread is inside pypaimon, whose locks the child would inherit held."""

    PATIENCE = 120

    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(before=self._close, after_in_parent=self._open, after_in_child=self._reset)

    def _reset(self) -> None:
        self._changed = threading.Condition()
        self._inside: list[int] = []
        self._forking = 0

    def _close(self) -> None:
        with self._changed:
            self._forking += 1
            self._changed.wait_for(lambda: set(self._inside) <= {threading.get_ident()}, self.PATIENCE)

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
                self._changed.notify_all()


no_fork = _ForkGate()


@contextmanager
def file_lock(path: str, patience: float, check: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Keeps out other threads and processes, unless one holds on for `patience` seconds. `check` may end the wait.

    The kernel frees the lock of a killed process. Plain `flock`, since a locking library measured 60 times slower.
    """
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        deadline, pause = time.monotonic() + patience, 1e-4
        while time.monotonic() < deadline:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                check()
                time.sleep(pause := min(1.5 * pause, 0.02))
        try:
            yield
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing alone would leave it to a forked child
    finally:
        os.close(descriptor)
