"""Locks that end with their process. Unlike `runtime.file_lock`, nobody ever overrides one."""

from __future__ import annotations

import fcntl
import os
from pathlib import Path

_held: set[FolderLock] = set()


class FolderLock:
    """It also holds between the threads of one process."""

    def __init__(self, descriptor: int):
        self._descriptor = descriptor
        _held.add(self)

    @classmethod
    def take(cls, folder: Path) -> FolderLock | None:
        """None if another has it."""
        lock = cls(os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
        try:
            fcntl.flock(lock._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BaseException as error:
            lock.release()
            if isinstance(error, BlockingIOError):
                return None
            raise
        return lock

    @property
    def is_held(self) -> bool:
        """Never in a forked child."""
        return self in _held

    def release(self) -> None:
        if self.is_held:
            _held.remove(self)
            os.close(self._descriptor)


def _leave_to_parent() -> None:
    """Or a child, such as a camera's process, would keep the locks of a writer that was killed."""
    for lock in list(_held):
        lock.release()


os.register_at_fork(after_in_child=_leave_to_parent)
