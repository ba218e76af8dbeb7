"""The cache's folder: files that appear whole, are checked before use, and stay within a budget.

Nothing here is needed for a right result. Whatever goes wrong on disk makes an entry missing, and no more. What is
written and what is evicted is the `Policy`'s to say.
"""

from __future__ import annotations

import functools
import os
import shutil
import socket
import time
import uuid
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import platformdirs
import pyarrow as pa
import xxhash

from .. import runtime
from ..errors import PaimonWindowsWarning
from ..runtime import machine
from ..runtime.allowances import OpenFile
from .ledger import Ledger
from .plan import policy_of
from .policy import Policy, Retention, entry_name
from .settings import Cache

# Raise it whenever an entry of the same name could hold something else.
FORMAT_VERSION = 3
# Enough for the open frames of three cameras. The default budget is at least this if that leaves a tenth of the free
# disk, and no more on a network file system, whose free room all nodes see.
ORDINARY_BYTES = 30 * 10**9
TOUCH_SECONDS = 1.0
_REST_SECONDS = 0.1, 10.0  # after a failed write: the first rest, which doubles with each failure, and the longest
_PROBE_SECONDS = 10
_CHECKSUM_BYTES = 16
_MORE_ROOM = "Give Cache(directory=..., max_bytes=...) a writable place with more room."


@functools.cache
def _warn_of_sharing(base: Path, kind: str) -> None:
    warnings.warn(
        f"The cache directory {base} is on a network file system ({kind}), which is slow, and where each node needs "
        'entries of its own. Name a local disk, as in Cache(directory="/tmp") or with XDG_CACHE_HOME.',
        PaimonWindowsWarning,
        stacklevel=2,
    )


class DiskCache:
    """One node's entries. A reader keeps what it has open when that is evicted, as POSIX promises on one machine."""

    def __init__(self, cache: Cache):
        directory = platformdirs.user_cache_dir() if cache.directory is None else os.path.expanduser(cache.directory)
        base = Path(os.path.abspath(directory))
        shared = runtime.shared_file_system(base)
        self.root = base / "-".join(["paimon-windows", str(os.getuid()), *([socket.gethostname()] if shared else [])])
        self.directory = str(self.root)
        self._entries = f"{self.root}/v{FORMAT_VERSION}"
        self._ledger = Ledger(self.root, f"v{FORMAT_VERSION}")
        self._verified: set[tuple[str, int, int]] = set()
        self._warned = False
        self._failed = self._rest = 0.0
        self.budget = 0
        if cache.max_bytes != 0:
            if shared:
                _warn_of_sharing(base, shared)
            try:
                self._create()
                free = self._disk_room()
                ordinary = min(ORDINARY_BYTES, free // 2 if shared else free * 9 // 10)
                self.budget = cache.max_bytes or (ordinary if shared else max(ordinary, free // 2))
            except OSError as error:
                self.warn(f"cannot be used ({error})")
        self._settings = Cache(base, self.budget)

    def __reduce__(self) -> tuple[Any, ...]:
        return DiskCache, (self._settings,)  # which finds its own folder on another node

    def _create(self) -> None:
        for folder in (self.root.parent, self.root, self._entries, self.root / "locks"):
            os.makedirs(folder, 0o700, exist_ok=True)
            if folder == self.root and (owner := self.root.lstat().st_uid) != os.getuid():
                raise PermissionError(f"it belongs to user {owner}")
        if self.root.stat().st_mode & 0o077:
            self.root.chmod(0o700)

    def _disk_room(self) -> int:
        return shutil.disk_usage(self.root).free + self._ledger.used()

    def room(self) -> int:
        """What entries may take now: the budget, unless the disk has less."""
        with suppress(OSError):
            return max(0, min(self.budget, self._disk_room()) - self._ledger.own_bytes)
        return self.budget

    def warn(self, problem: str, remedy: str = _MORE_ROOM) -> None:
        if not self._warned:
            self._warned = True
            warnings.warn(
                f"The cache at {self.root} {problem}. Batches stay the same, but loading is slower. {remedy}",
                PaimonWindowsWarning,
                stacklevel=2,
            )

    def note_failure(self, error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):  # which only means that the cache was cleared meanwhile
            is_recent = time.time() < self._failed + 2 * self._rest + 1
            self._failed, self._rest = (
                time.time(),
                min(2 * self._rest * is_recent or _REST_SECONDS[0], _REST_SECONDS[1]),
            )
            self.warn(f"cannot be written ({error})")

    @property
    def policy(self) -> Policy:
        return policy_of(self.directory)

    @property
    def pass_start(self) -> float:
        """When the loader's pass that is being served began."""
        return self.policy.pass_start

    @property
    def opens_pieces(self) -> bool:
        """Whether only short pieces of episodes are open, so that the frames beside one are not."""
        return self.policy.in_pieces

    def keeps(self, name: str) -> bool:
        """Whether that entry is meant to stay for later epochs."""
        return self.policy.retention(name) is Retention.KEPT

    def admits(self, name: str) -> bool:
        """Whether to prepare that entry at all. After a failed write, such as to a full disk, none is for a moment."""
        policy = self.policy
        is_resting = policy.pass_start < self._failed <= time.time() < self._failed + self._rest
        return self.budget > 0 and policy.retention(name) is not Retention.SKIPPED and not is_resting

    def path(self, name: str) -> str:
        return f"{self._entries}/{name}"

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        """Keeps other threads and processes from doing the same work."""
        with ExitStack() as held:
            if self.budget:
                with suppress(OSError):
                    if not os.path.isdir(self._entries) or not os.path.isdir(f"{self.root}/locks"):
                        self._create()
                    held.enter_context(runtime.file_lock(f"{self.root}/locks/{name}"))
            yield

    def is_locked(self, name: str) -> bool:
        return os.path.exists(f"{self.root}/locks/{name}")

    def size_of(self, name: str) -> int | None:
        """The size of an entry's file, if it is there. That counts as a use."""
        try:
            status, now = os.stat(self.path(name)), time.time()
        except OSError:
            return None
        if status.st_mtime < max(now - TOUCH_SECONDS, self.pass_start):
            with suppress(OSError):
                os.utime(self.path(name), (now, now))
        return status.st_size

    def has(self, name: str) -> bool:
        return self.budget > 0 and self.size_of(name) is not None

    def is_whole(self, name: str, size: int) -> bool:
        """Whether what `get` gave is still there at its full size. Reading a truncated map kills the process."""
        return self.size_of(name) == size + _CHECKSUM_BYTES

    def get(self, name: str) -> pa.Buffer | None:
        """An entry as a memory map. Each process checks its checksum once."""
        if not self.budget:
            return None
        try:
            with pa.memory_map(self.path(name)) as file:
                status = os.fstat(file.fileno())
                size, identity = file.size() - _CHECKSUM_BYTES, (name, status.st_ino, status.st_size)
                if identity not in self._verified and (size < 0 or not _has_checksum(file.fileno(), size)):
                    self.remove([name])
                    return None
                self._trust(identity)
                return file.read_buffer(size) if self.is_whole(name, size) else None
        except OSError:
            return None

    def _trust(self, identity: tuple[str, int, int]) -> None:
        if len(self._verified) > 2**16:
            self._verified = set()
        self._verified.add(identity)

    def read(self, name: str) -> memoryview | None:
        """An entry as a copy, which is checked every time."""
        with suppress(OSError):
            if self.has(name):
                data = memoryview(Path(self.path(name)).read_bytes())
                if xxhash.xxh3_128_digest(data[:-_CHECKSUM_BYTES]) == data[-_CHECKSUM_BYTES:]:
                    return data[:-_CHECKSUM_BYTES]
                self.remove([name])
        return None

    def put(self, name: str, data: Any) -> bool:
        """Writes an entry from a buffer, and says whether it could."""
        draft, size = f"draft-{uuid.uuid4().hex}", memoryview(data).nbytes + _CHECKSUM_BYTES
        file = self._reserve(draft, size, name)
        if file is None:
            return False
        try:
            with open(file.descriptor, "wb", closefd=False) as stream:
                stream.write(data)
                stream.write(xxhash.xxh3_128_digest(data))
            os.replace(self.path(draft), self.path(name))
        except OSError as error:
            self.remove([draft])
            self.note_failure(error)
            return False
        self._trust((name, os.fstat(file.descriptor).st_ino, size))
        self.size_of(name)
        return True

    def create(self, name: str, size: int) -> OpenFile | None:
        """Opens an entry that is filled bit by bit. If it is missing or smaller, it is made anew, of `size` zeros."""
        return self._reserve(name, size, name)

    def _reserve(self, file_name: str, size: int, name: str) -> OpenFile | None:
        path, policy = self.path(file_name), self.policy
        if not self.admits(name) or self._ledger.has_just_refused(size, self.budget, policy.may_evict(name)):
            return None
        with self.lock("ledger"):
            try:
                if (self.size_of(file_name) or 0) >= size:
                    return OpenFile(os.open(path, os.O_RDWR))
                self._ledger.remove(path)
                if not self._ledger.charge(size, self.budget, policy, policy.may_evict(name)):
                    if not name.startswith("frames-"):
                        self.warn(f"is too small: it may hold {self.budget:,} bytes, and has no room for {size:,} more")
                    return None
                file = OpenFile(os.open(path, os.O_RDWR | os.O_CREAT, 0o600))
                os.ftruncate(file.descriptor, size)
                return file
            except OSError as error:
                self.note_failure(error)
                return None

    def remove(self, names: Iterable[str]) -> None:
        """An entry at a time, so that nobody waits long for the lock."""
        for name in names:
            runtime.check()
            with ExitStack() as afterwards, self.lock("ledger"), suppress(OSError):
                self._ledger.remove(self.path(name), afterwards)

    def bytes_per_second(self) -> float:
        """The disk's speed. It is measured once and kept as an entry, so that all ranks go by one figure."""
        name = entry_name("index", "disk", "speed")
        with self.lock(name):
            if (known := self.read(name)) is not None:
                return float(bytes(known))
            try:
                speed = runtime.guarded(lambda: machine.disk_bytes_per_second(self.root), _PROBE_SECONDS, "")
            except OSError:
                return 1.0
            self.put(name, str(speed).encode())
            return speed

    def contents(self) -> dict[str, int]:
        """The bytes of disk that each kind of entry takes."""
        sizes: dict[str, int] = {}
        for entry in self._ledger.entries():
            kind = entry.name.partition("-")[0]
            sizes[kind] = sizes.get(kind, 0) + entry.bytes
        return sizes

    def trim(self, budget: int | None = None) -> None:
        """Brings a cache that was filled under a larger budget within this one."""
        limit = self.budget if budget is None else budget
        if self.budget and (not limit or self._ledger.used() > limit):
            with self.lock("ledger"), suppress(OSError):
                self._ledger.shrink(limit)


def _has_checksum(descriptor: int, size: int) -> bool:
    """Reads the file instead of its map, which would make all of it resident in this process."""
    checksum = xxhash.xxh3_128()
    for start in range(0, size, 1 << 20):
        checksum.update(os.pread(descriptor, min(1 << 20, size - start), start))
    return checksum.digest() == os.pread(descriptor, _CHECKSUM_BYTES, size)
