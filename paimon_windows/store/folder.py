"""The cache's folder: files that appear whole, are checked before use, and stay within a budget.

Nothing here is needed for a right result. Whatever goes wrong on disk makes an entry missing, and no more.
"""

from __future__ import annotations

import os
import shutil
import time
import uuid
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import platformdirs
import pyarrow as pa
import xxhash

from ..errors import PaimonWindowsWarning, StorageError
from ..processes import file_lock
from .cache import Cache
from .context import ReadContext

# Raise it whenever an entry of the same name could hold something else.
FORMAT_VERSION = 1
# Locks only save work, so a holder that seems stuck is passed by.
LOCK_PATIENCE_SECONDS = 120.0
_CHECKSUM_BYTES = 16
_LEDGER_BYTES = 20
_TOUCH_SECONDS = 30
_EVICT_TO = 0.9


@dataclass(frozen=True)
class Entry:
    name: str
    bytes: int
    used: float


class Folder:
    """Entries are evicted least recently used first. A reader keeps what it has open, as POSIX promises."""

    def __init__(self, cache: Cache):
        base = platformdirs.user_cache_dir() if cache.directory is None else os.path.expanduser(cache.directory)
        self.root = Path(os.path.abspath(base), f"paimon-windows-{os.getuid()}")
        self._entries = f"{self.root}/v{FORMAT_VERSION}"
        self._ledger = f"{self.root}/locks/used"
        self._verified: set[tuple[str, int, int]] = set()
        self._warned = False
        self.budget = 0
        if cache.max_bytes != 0:
            try:
                self._create()
                self.budget = cache.max_bytes or (shutil.disk_usage(self.root).free + self._used()) // 2
            except OSError as error:
                self.warn(f"cannot be used ({error})")

    def _create(self) -> None:
        for folder in (self.root.parent, self.root, self._entries, self.root / "locks"):
            os.makedirs(folder, 0o700, exist_ok=True)
            if folder == self.root and (owner := self.root.lstat().st_uid) != os.getuid():
                raise PermissionError(f"it belongs to user {owner}")
        if self.root.stat().st_mode & 0o077:
            self.root.chmod(0o700)

    def warn(self, problem: str) -> None:
        if not self._warned:
            self._warned = True
            warnings.warn(
                f"The cache at {self.root} {problem}. Batches stay the same, but loading is slower. "
                "Give Cache(directory=..., max_bytes=...) a writable place with more room.",
                PaimonWindowsWarning,
                stacklevel=2,
            )

    def path(self, name: str) -> str:
        return f"{self._entries}/{name}"

    @contextmanager
    def lock(self, purpose: str, key: str, context: ReadContext) -> Iterator[None]:
        """Keeps other threads and processes from doing the same work. `key` is a digest."""
        with ExitStack() as held:
            path = f"{self.root}/locks/{purpose}-{key[:3]}"
            if self.budget:
                with suppress(OSError):
                    if not os.path.isdir(self._entries) or not os.path.isdir(os.path.dirname(path)):
                        self._create()
                    held.enter_context(file_lock(path, LOCK_PATIENCE_SECONDS, context.check))
            yield

    def is_whole(self, name: str, size: int) -> bool:
        """Whether an entry is still there at its full size. Reading a map of a truncated file kills the process."""
        try:
            status = os.stat(self.path(name))
            if time.time() - status.st_mtime > _TOUCH_SECONDS:
                self.touch(name)
        except OSError:
            return False
        return status.st_size == size + _CHECKSUM_BYTES

    def touch(self, name: str) -> None:
        """Marks an entry as used."""
        with suppress(OSError):
            os.utime(self.path(name))

    def has(self, name: str) -> bool:
        return self.budget > 0 and os.path.exists(self.path(name))

    def get(self, name: str) -> pa.Buffer | None:
        """An entry as a memory map. Each process checks its checksum once."""
        if not self.budget:
            return None
        try:
            with pa.memory_map(self.path(name)) as file:
                status = os.fstat(file.fileno())
                size, identity = file.size() - _CHECKSUM_BYTES, (name, status.st_ino, status.st_size)
                if identity not in self._verified and (size < 0 or not _has_checksum(file.fileno(), size)):
                    os.unlink(self.path(name))
                    return None
                self._verified.add(identity)
                return file.read_buffer(size) if self.is_whole(name, size) else None
        except OSError:
            return None

    def put(self, name: str, chunks: Iterable[Any], size: int) -> bool:
        """Writes an entry of `size` bytes, and says whether it could."""
        draft = f"draft-{uuid.uuid4().hex}"
        descriptor = self.reserve(draft, size + _CHECKSUM_BYTES)
        if descriptor is None:
            return False
        try:
            with open(descriptor, "wb") as file:
                checksum = xxhash.xxh3_128()
                for chunk in chunks:
                    checksum.update(chunk)
                    file.write(chunk)
                file.write(checksum.digest())
                inode = os.fstat(descriptor).st_ino
            os.replace(self.path(draft), self.path(name))
        except BaseException as error:
            with suppress(OSError):
                os.unlink(self.path(draft))
            if isinstance(error, StorageError) or not isinstance(error, OSError):
                raise
            if not isinstance(error, FileNotFoundError):  # the draft was evicted, or the cache cleared
                self.warn(f"cannot be written ({error})")
            return False
        self._verified.add((name, inode, size + _CHECKSUM_BYTES))
        return True

    def reserve(self, name: str, size: int) -> int | None:
        """Opens a file of `size` bytes for update, after making room for it if it is new. None if there is no room."""
        if size > self.budget:
            if self.budget:
                self.warn(f"is too small: it may hold {self.budget:,} bytes, and one block has {size:,}")
            return None
        with self.lock("budget", "", ReadContext()), ExitStack() as on_failure:
            try:
                if not self.has(name) or os.path.getsize(self.path(name)) != size:
                    Path(self.path(name)).unlink(missing_ok=True)
                    used = self._used()
                    if used + size > self.budget:
                        used = self._evict(int(self.budget * _EVICT_TO) - size)
                    # Charged first: a crash then overstates the total, which the next eviction corrects.
                    self._record(used + size)
                descriptor = os.open(self.path(name), os.O_RDWR | os.O_CREAT, 0o600)
                on_failure.callback(os.close, descriptor)
                os.ftruncate(descriptor, size)
                on_failure.pop_all()
                return descriptor
            except OSError as error:
                if not isinstance(error, FileNotFoundError):
                    self.warn(f"cannot be written ({error})")
                return None

    def _used(self) -> int:
        """The total size, from a ledger that saves listing the folder for every write."""
        with suppress(OSError, ValueError), open(self._ledger, "rb", 0) as ledger:
            return int(ledger.read(_LEDGER_BYTES))
        return sum(entry.bytes for entry in self.entries())

    def _record(self, used: int) -> None:
        descriptor = os.open(self._ledger, os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            os.write(descriptor, str(used).rjust(_LEDGER_BYTES).encode())
        finally:
            os.close(descriptor)

    def entries(self) -> list[Entry]:
        """Entries of all format versions, as paths below the root."""
        found = []
        for path in self.root.glob("v*/*"):
            with suppress(FileNotFoundError):
                status = path.stat()
                found.append(Entry(f"{path.parent.name}/{path.name}", status.st_size, status.st_mtime))
        return found

    def _evict(self, target: int) -> int:
        # Decoded frames go first, since they come back without a download.
        entries = sorted(self.entries(), key=lambda entry: ("/frames-" not in entry.name, entry.used))
        used = sum(entry.bytes for entry in entries)
        for entry in entries:
            if used <= target:
                break
            (self.root / entry.name).unlink(missing_ok=True)
            used -= entry.bytes
        return used

    def trim(self) -> None:
        """Brings a cache that was filled under a larger budget within this one."""
        if self.budget and self._used() > self.budget:
            with self.lock("budget", "", ReadContext()), suppress(OSError):
                self._record(self._evict(self.budget))

    def clear(self) -> None:
        with self.lock("budget", "", ReadContext()):
            self._evict(-1)
            Path(self._ledger).unlink(missing_ok=True)


def _has_checksum(descriptor: int, size: int) -> bool:
    """Reads the file instead of its map, which would make all of it resident in this process."""
    checksum = xxhash.xxh3_128()
    for start in range(0, size, 1 << 20):
        checksum.update(os.pread(descriptor, min(1 << 20, size - start), start))
    return checksum.digest() == os.pread(descriptor, _CHECKSUM_BYTES, size)
