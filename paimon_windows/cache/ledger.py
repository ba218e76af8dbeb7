"""How much disk the cache takes, and the deletions that keep that within the budget. Its caller holds the lock."""

from __future__ import annotations

import os
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from .. import runtime
from .policy import Entry, EvictionPriority, Policy

BLOCK_BYTES = 4096
NAME_BYTES = 128  # of a folder, for each file in it
_DIGITS = 20


def disk_bytes(size: int) -> int:
    """What a file of that size takes once it is filled."""
    return -(-size // BLOCK_BYTES) * BLOCK_BYTES + NAME_BYTES


def _taken(status: os.stat_result) -> int:
    return disk_bytes(max(status.st_size, 512 * status.st_blocks))


class Ledger:
    """The total is kept in a file, which saves listing the folder for every write. Each eviction counts afresh."""

    own_bytes = 5 * BLOCK_BYTES  # the folders, and that file

    def __init__(self, root: Path, version: str):
        self._root = root
        self._version = version
        self._path = f"{root}/locks/used"
        self._refused: dict[EvictionPriority, float] = {}  # until when it is no use to look for room again

    def entries(self) -> list[Entry]:
        """Of all format versions."""
        found = {}
        for folder in self._root.glob("v*"):
            with suppress(OSError), os.scandir(folder) as listing:
                for file in listing:
                    runtime.check()
                    with suppress(OSError):
                        status, name = file.stat(), file.name if folder.name == self._version else ""
                        # By inode, since a draft that is renamed meanwhile may be listed twice.
                        found[status.st_ino] = Entry(file.path, name, _taken(status), status.st_mtime)
        return list(found.values())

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
        return time.monotonic() < self._refused.get(highest, 0) and self.used() + disk_bytes(size) > budget

    def charge(self, size: int, budget: int, policy: Policy, highest: EvictionPriority) -> bool:
        """Makes room for a file, among the entries up to that priority. False if they are not enough."""
        needed, used = disk_bytes(size), self.used()
        if needed + self.own_bytes > budget:
            return False
        if used + needed > budget:
            start = time.monotonic()
            used = self._evict(budget, needed, policy, highest)
            if used + needed > budget:
                self._refused[highest] = start + 20 * (time.monotonic() - start)
                self._record(used)
                return False
        self._record(used + needed)  # first, so that a crash overstates the total
        return True

    def shrink(self, budget: int) -> None:
        self._record(self._evict(budget, 0, Policy(), max(EvictionPriority)))

    def _evict(self, budget: int, needed: int, policy: Policy, highest: EvictionPriority) -> int:
        entries = self.entries()
        used = self.own_bytes + sum(entry.bytes for entry in entries)
        for entry, fill in policy.victims(entries, highest):
            if used + needed <= fill * budget:
                break
            runtime.check()
            used -= _delete(entry.path)
        return used

    def remove(self, path: str, afterwards: ExitStack | None = None) -> None:
        """To free a file's pages takes long, and is left to `afterwards`, which closes once the lock is let go."""
        used = self.used()
        if freed := _delete(path, afterwards):
            self._record(used - freed)


def _delete(path: str, afterwards: ExitStack | None = None) -> int:
    """The bytes that this freed. A file may resist, as one does on NFS while it is open after its deletion."""
    try:
        with ExitStack() as now:
            taken = _taken(os.stat(path))
            # Others may have frames open for long, which would keep their room. None has them mapped.
            if os.path.basename(path).startswith("frames-"):
                (afterwards or now).callback(_empty, os.open(path, os.O_WRONLY))
            os.unlink(path)
    except OSError:
        return 0
    return taken


def _empty(descriptor: int) -> None:
    with suppress(OSError):
        os.ftruncate(descriptor, 0)
    os.close(descriptor)
