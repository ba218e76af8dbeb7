"""The cache's folder: files that appear whole, are checked before use, and stay within a budget.

Nothing here is needed for a right result. Whatever goes wrong on disk makes an entry missing, and no more. What is
written and what is evicted is the `Policy`'s to say.
"""

from __future__ import annotations

import functools
import os
import shutil
import socket
import threading
import time
import uuid
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import platformdirs
import pyarrow as pa
import xxhash

from .. import runtime
from ..errors import PaimonWindowsWarning
from ..runtime import machine
from ..runtime.allowances import OpenFile
from .active_policies import policy_of
from .ledger import Ledger
from .policy import Policy, Retention, entry_name, holds_frames
from .settings import Cache

# Raise it whenever an entry of the same name could hold something else.
FORMAT_VERSION = 3
# Enough for the open frames of three cameras. The default budget is at least this if that leaves a tenth of the free
# disk, and no more on a network file system, whose free room all nodes see.
ORDINARY_BYTES = 30 * 10**9
TOUCH_SECONDS = 1.0
USE_SECONDS = 60  # how old the time of use may get, of an entry that is read all the time
# After a failed write, nothing is written for a while. That rest doubles with each further failure.
_FIRST_REST_SECONDS = 0.1
_LONGEST_REST_SECONDS = 10.0
_PROBE_SECONDS = 10
_TURN_SECONDS = 1.0  # for which a thread waits in line for the ledger
_CHECKSUM_BYTES = 16
_CHECK_CHUNK_BYTES = 1 << 20
_MOST_VERIFIED = 2**16
_MORE_ROOM = "Give Cache(directory=..., max_bytes=...) a writable place with more room."


@functools.cache
def _warn_of_sharing(base: Path, kind: str) -> None:
    warnings.warn(
        f"The cache directory {base} is on a network file system ({kind}), which is slow, and where each node needs "
        'entries of its own. Name a local disk, as in Cache(directory="/tmp") or with XDG_CACHE_HOME.',
        PaimonWindowsWarning,
        stacklevel=2,
    )


def _default_budget(free: int, is_shared: bool) -> int:
    if is_shared:
        return min(ORDINARY_BYTES, free // 2)
    ordinary = min(ORDINARY_BYTES, free * 9 // 10)
    return max(ordinary, free // 2)


class DiskCache:
    """One node's entries. A reader keeps what it has open when that is evicted, as POSIX promises on one machine."""

    def __init__(self, cache: Cache):
        directory = cache.directory
        if directory is None:
            directory = platformdirs.user_cache_dir()
        base = Path(os.path.abspath(os.path.expanduser(directory)))
        network_file_system = runtime.shared_file_system(base)
        folder = f"paimon-windows-{os.getuid()}"
        if network_file_system:
            folder += f"-{socket.gethostname()}"

        self.root = base / folder
        self.directory = str(self.root)
        self._entries = f"{self.root}/v{FORMAT_VERSION}"
        self._locks = f"{self.root}/locks"
        self._ledger = Ledger(self.root, f"v{FORMAT_VERSION}")
        self._verified: set[tuple[str, int, int]] = set()  # the name, inode and size of entries that were checked
        self._ledger_line: runtime.PerProcess[threading.Lock] = runtime.PerProcess()
        self._has_warned = False
        self._failed_at = 0.0
        self._rest_seconds = 0.0

        self.budget = 0
        if cache.max_bytes != 0:
            if network_file_system:
                _warn_of_sharing(base, network_file_system)
            try:
                self._create()
                free = self._disk_room()
                self.budget = cache.max_bytes or _default_budget(free, bool(network_file_system))
            except OSError as error:
                self.warn(f"cannot be used ({error})")
        self._settings = Cache(base, self.budget)

    def __reduce__(self) -> tuple[type[DiskCache], tuple[Cache]]:
        return DiskCache, (self._settings,)  # which finds its own folder on another node

    def _create(self) -> None:
        """The root must be this user's alone, since what it holds is trusted."""
        os.makedirs(self.root.parent, 0o700, exist_ok=True)
        os.makedirs(self.root, 0o700, exist_ok=True)
        owner = self.root.lstat().st_uid
        if owner != os.getuid():
            raise PermissionError(f"it belongs to user {owner}")
        os.makedirs(self._entries, 0o700, exist_ok=True)
        os.makedirs(self._locks, 0o700, exist_ok=True)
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
        """Only of the first problem."""
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"The cache at {self.root} {problem}. Batches stay the same, but loading is slower. {remedy}",
                PaimonWindowsWarning,
                stacklevel=2,
            )

    def note_failure(self, error: OSError) -> None:
        """Of a write. It starts a rest from writing."""
        if isinstance(error, FileNotFoundError):  # which only means that the cache was cleared meanwhile
            return
        now = time.time()
        follows_a_failure = now < self._failed_at + 2 * self._rest_seconds + 1
        if follows_a_failure:
            self._rest_seconds = min(2 * self._rest_seconds, _LONGEST_REST_SECONDS)
        else:
            self._rest_seconds = _FIRST_REST_SECONDS
        self._failed_at = now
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
        has_failed_in_this_pass = self._failed_at > policy.pass_start
        is_resting = has_failed_in_this_pass and 0 <= time.time() - self._failed_at < self._rest_seconds
        return self.budget > 0 and policy.retention(name) is not Retention.SKIPPED and not is_resting

    def path(self, name: str) -> str:
        return f"{self._entries}/{name}"

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        """Keeps other threads and processes from doing the same work."""
        with ExitStack() as held:
            if self.budget:
                with suppress(OSError):
                    if not os.path.isdir(self._entries) or not os.path.isdir(self._locks):
                        self._create()  # again, as someone has removed it
                    held.enter_context(runtime.file_lock(f"{self._locks}/{name}"))
            yield

    @contextmanager
    def _ledger_lock(self) -> Iterator[None]:
        """A process's threads wait in line first, since the lock between processes has them ask again and again."""
        line = self._ledger_line.get(threading.Lock)
        with ExitStack() as held:
            if line.acquire(timeout=_TURN_SECONDS):
                held.callback(line.release)
            with self.lock("ledger"):
                yield

    def is_locked(self, name: str) -> bool:
        return os.path.exists(f"{self._locks}/{name}")

    def size_of(self, name: str) -> int | None:
        """The size of an entry's file, if it is there. That counts as a use."""
        try:
            status = os.stat(self.path(name))
        except OSError:
            return None
        now = time.time()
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
                size = file.size() - _CHECKSUM_BYTES
                identity = (name, status.st_ino, status.st_size)
                if identity not in self._verified and not _has_checksum(file.fileno(), size):
                    self.remove([name])
                    return None
                self._trust(identity)
                if not self.is_whole(name, size):
                    return None
                return file.read_buffer(size)
        except OSError:
            return None

    def _trust(self, identity: tuple[str, int, int]) -> None:
        if len(self._verified) > _MOST_VERIFIED:
            self._verified = set()
        self._verified.add(identity)

    def open(self, name: str) -> OpenFile | None:
        """An entry that has checksums of its own, for reading a part of it. That counts as a use."""
        if not self.budget:
            return None
        try:
            file = OpenFile(os.open(self.path(name), os.O_RDONLY))
            used_at = os.fstat(file.descriptor).st_mtime
        except OSError:
            return None
        if used_at < max(time.time() - USE_SECONDS, self.pass_start):
            self.size_of(name)
        return file

    def read(self, name: str) -> memoryview | None:
        """An entry as a copy, which is checked every time."""
        if not self.has(name):
            return None
        try:
            stored = memoryview(Path(self.path(name)).read_bytes())
        except OSError:
            return None
        data = stored[:-_CHECKSUM_BYTES]
        if xxhash.xxh3_128_digest(data) != stored[-_CHECKSUM_BYTES:]:
            self.remove([name])
            return None
        return data

    def put(self, name: str, data: bytes | memoryview | pa.Buffer) -> bool:
        """Writes an entry, and says whether it could."""
        draft = f"draft-{uuid.uuid4().hex}"
        size = memoryview(data).nbytes + _CHECKSUM_BYTES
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
        self.size_of(name)  # which notes the use by this machine's clock
        return True

    def create(self, name: str, size: int) -> OpenFile | None:
        """Opens an entry that is filled bit by bit. If it is missing or smaller, it is made anew, of `size` zeros."""
        return self._reserve(name, size, name)

    def _reserve(self, file_name: str, size: int, name: str) -> OpenFile | None:
        """Opens a file of that size, for which the policy makes room as for the entry `name`."""
        if not self.admits(name):
            return None
        path = self.path(file_name)
        policy = self.policy
        may_evict = policy.may_evict(name)
        if self._ledger.has_just_refused(size, self.budget, may_evict):
            return None
        with self._ledger_lock():
            try:
                if (self.size_of(file_name) or 0) >= size:
                    return OpenFile(os.open(path, os.O_RDWR))
                self._ledger.remove(path)
                if not self._ledger.charge(size, self.budget, policy, may_evict):
                    if not holds_frames(name):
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
            with ExitStack() as afterwards, self._ledger_lock(), suppress(OSError):
                self._ledger.remove(self.path(name), afterwards)

    def bytes_per_second(self) -> float:
        """The disk's speed. It is measured once and kept as an entry, so that all ranks go by one figure."""
        name = entry_name("index", "disk", "speed")
        with self.lock(name):
            known = self.read(name)
            if known is not None:
                return float(bytes(known))
            try:
                speed = runtime.guarded(lambda: machine.disk_bytes_per_second(self.root), _PROBE_SECONDS, "")
            except OSError:
                return 1.0  # as good as no disk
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
        """Brings a cache that was filled under a larger budget within this one, or within `budget`. 0 clears it."""
        if not self.budget:
            return
        if budget is None:
            budget = self.budget
        if budget == 0 or self._ledger.used() > budget:
            with self.lock("ledger"), suppress(OSError):
                self._ledger.shrink(budget)


def _has_checksum(descriptor: int, size: int) -> bool:
    """Reads the file instead of its map, which would make all of it resident in this process."""
    if size < 0:
        return False
    checksum = xxhash.xxh3_128()
    for start in range(0, size, _CHECK_CHUNK_BYTES):
        checksum.update(os.pread(descriptor, min(_CHECK_CHUNK_BYTES, size - start), start))
    return checksum.digest() == os.pread(descriptor, _CHECKSUM_BYTES, size)
