"""Locks between the threads and processes of a node. They only save work, so a holder that seems stuck is passed by.

A lock is a file that exists while it is held, and whose holder touches it while its work moves on. The kernel frees
the lock of a killed process. All locks of a suspended one grow stale together, so it costs the others one wait in all.
"""

from __future__ import annotations

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .activity import Activity, check, current_activity

STALE_SECONDS = 3.0
_TOUCH_SECONDS = 0.25
_FIRST_PAUSE_SECONDS = 1e-4
_LONGEST_PAUSE_SECONDS = 0.02


class _Lock:
    """Plain `flock`, since a locking library measured 60 times slower."""

    def __init__(self, path: str, patience: float):
        self._patience = patience
        self._path = path
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        self._touched = 0.0
        self._is_held = False

    def acquire(self) -> bool:
        """False if the file is gone meanwhile, as its holder has finished. A stale lock counts as free."""
        pause = _FIRST_PAUSE_SECONDS
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._is_held = self._is_linked()
                self.touch()
                return self._is_held
            check()
            pause = min(1.5 * pause, _LONGEST_PAUSE_SECONDS)
            time.sleep(pause)
            if self._is_stale():
                if self._is_linked():
                    self._unlink()
                return True
            if not self._is_linked():
                return False

    def _is_stale(self) -> bool:
        """A time in the future counts too, since the clock may have been set back."""
        touched = os.fstat(self._descriptor).st_mtime
        return abs(time.time() - touched) > self._patience

    def _is_linked(self) -> bool:
        """Whether the path still names the file that is open here."""
        try:
            return os.path.samestat(os.fstat(self._descriptor), os.stat(self._path))
        except FileNotFoundError:
            return False

    def _unlink(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self._path)

    def touch(self, is_moving: bool = True) -> None:
        if not is_moving or not self._is_held:
            return
        now = time.time()
        if abs(now - self._touched) > _TOUCH_SECONDS:
            self._touched = now
            with suppress(OSError):
                os.utime(self._path, (now, now))  # by this machine's clock, and not a file server's

    def release(self) -> None:
        with suppress(OSError):
            if self._is_held and self._is_linked():
                self._unlink()
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)  # closing alone would leave it to a forked child
        self._is_held = False
        os.close(self._descriptor)


@contextmanager
def file_lock(path: str, patience: float | None = None) -> Iterator[None]:
    """Raises `OSError` only on the way in."""
    while True:
        lock = _Lock(path, patience or STALE_SECONDS)
        try:
            if lock.acquire():
                activity = Activity(current_activity())
                activity.on_beat = lock.touch
                with activity.entered():
                    yield
                return
        finally:
            lock.release()
