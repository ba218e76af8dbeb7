"""How much disk the cache takes, and the deletions that keep that within the budget. Its caller holds the lock."""

from __future__ import annotations

import os
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from .. import runtime
from .policy import Entry, EvictionPriority, Policy, holds_frames

DISK_BLOCK_BYTES = 4096
_NAME_BYTES = 128  # of a folder, for each file in it
_STAT_BLOCK_BYTES = 512  # the unit of `st_blocks`
_DIGITS = 20  # of the total, as it is kept
# After a search for room has failed, the next one waits so many times as long as that took.
_PAUSE_FACTOR = 20


def disk_bytes(size: int) -> int:
    """What a file of that size takes once it is filled."""
    blocks = (size + DISK_BLOCK_BYTES - 1) // DISK_BLOCK_BYTES
    return blocks * DISK_BLOCK_BYTES + _NAME_BYTES


def _taken(status: os.stat_result) -> int:
    return disk_bytes(max(status.st_size, _STAT_BLOCK_BYTES * status.st_blocks))


class Ledger:
    """The total is kept in a file, which saves listing the folder for every write. Each eviction counts afresh."""

    own_bytes = 5 * DISK_BLOCK_BYTES  # the folders, and that file

    def __init__(self, root: Path, version: str):
        self._root = root
        self._version = version
        self._path = f"{root}/locks/used"
        self._refused_until: dict[EvictionPriority, float] = {}  # before then, it is no use to look for room again

    def entries(self) -> list[Entry]:
        """Of all format versions."""
        by_inode = {}  # since a draft that is renamed meanwhile may be listed twice
        for folder in self._root.glob("v*"):
            is_of_this_version = folder.name == self._version
            with suppress(OSError), os.scandir(folder) as listing:
                for file in listing:
                    runtime.check()
                    with suppress(OSError):
                        status = file.stat()
                        name = file.name if is_of_this_version else ""
                        by_inode[status.st_ino] = Entry(file.path, name, _taken(status), status.st_mtime)
        return list(by_inode.values())

    def used(self) -> int:
        with suppress(OSError, ValueError), open(self._path, "rb", 0) as file:
            return int(file.read(_DIGITS))
        return self.own_bytes + sum(entry.bytes for entry in self.entries())

    def _record(self, used: int) -> None:
        descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            os.write(descriptor, str(max(used, 0)).rjust(_DIGITS).encode())
        finally:
            os.close(descriptor)

    def has_just_refused(self, size: int, budget: int, highest: EvictionPriority) -> bool:
        """Whether `charge` would only fail again. This needs no lock."""
        is_pausing = time.monotonic() < self._refused_until.get(highest, 0)
        return is_pausing and self.used() + disk_bytes(size) > budget

    def charge(self, size: int, budget: int, policy: Policy, highest: EvictionPriority) -> bool:
        """Makes room for a file, among the entries up to that priority. False if they are not enough."""
        needed = disk_bytes(size)
        used = self.used()
        if needed + self.own_bytes > budget:
            return False
        if used + needed > budget:
            start = time.monotonic()
            used = self._evict(budget, needed, policy, highest)
            if used + needed > budget:
                self._refused_until[highest] = start + _PAUSE_FACTOR * (time.monotonic() - start)
                self._record(used)
                return False
        self._record(used + needed)  # first, so that a crash overstates the total
        return True

    def shrink(self, budget: int) -> None:
        self._record(self._evict(budget, 0, Policy(), max(EvictionPriority)))

    def _evict(self, budget: int, needed: int, policy: Policy, highest: EvictionPriority) -> int:
        """Returns the bytes that are used afterwards."""
        entries = self.entries()
        used = self.own_bytes + sum(entry.bytes for entry in entries)
        for entry, share in policy.victims(entries, highest):
            if used + needed <= share * budget:
                break
            runtime.check()
            used -= _delete(entry.path)
        return used

    def remove(self, path: str, afterwards: ExitStack | None = None) -> None:
        """To free a file's pages takes long, and is left to `afterwards`, which closes once the lock is let go."""
        used = self.used()
        freed = _delete(path, afterwards)
        if freed:
            self._record(used - freed)


def _delete(path: str, afterwards: ExitStack | None = None) -> int:
    """The bytes that this freed. A file may resist, as one does on NFS while it is open after its deletion."""
    try:
        with ExitStack() as now:
            taken = _taken(os.stat(path))
            # A deleted file keeps its room while a process has it open, and workers keep frames open for long.
            # So those are emptied too, which is safe because nobody maps them.
            if holds_frames(os.path.basename(path)):
                (afterwards or now).callback(_empty, os.open(path, os.O_WRONLY))
            os.unlink(path)
    except OSError:
        return 0
    return taken


def _empty(descriptor: int) -> None:
    with suppress(OSError):
        os.ftruncate(descriptor, 0)
    os.close(descriptor)
