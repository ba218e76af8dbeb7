"""What the cache needs to know about the machine: its memory and cores, and the speed of a disk."""

from __future__ import annotations

import math
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_PROBE_CHUNKS, _PROBE_CHUNK_BYTES = 8, 4 << 20


def _group_files(root: Path, controller: str, name: str, old_names: tuple[str, ...]) -> Iterator[list[str]]:
    """The words of a setting, in each of this process's control groups. Their version 1 has `old_names` for it."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                for folder in (Path(group), *Path(group).parents):
                    with suppress(OSError):  # not mounted here
                        place = Path(root, "sys/fs/cgroup", controllers and controller, *folder.parts[1:])
                        yield " ".join(
                            (place / each).read_text() for each in (old_names if controllers else [name])
                        ).split()


def memory_bytes(root: Path = Path("/")) -> int:
    """The machine's memory, or the lowest limit of this process's control groups, as in a container or under Slurm."""
    limits = _group_files(root, "memory", "memory.max", ("memory.limit_in_bytes",))
    return min([int(psutil.virtual_memory().total), *(int(limit) for (limit,) in limits if limit.isdigit())])


def cpu_quota(root: Path = Path("/")) -> float:
    """The cores' worth of time that this process's control groups allow, as `docker run --cpus` sets it."""
    quotas = _group_files(root, "cpu", "cpu.max", ("cpu.cfs_quota_us", "cpu.cfs_period_us"))
    return min((int(quota) / int(period) for quota, period in quotas if quota.isdigit()), default=math.inf)


def allowed_cores(pid: int = 0) -> set[int]:
    """Those that a process may run on."""
    with suppress(AttributeError, OSError):  # macOS has no affinity
        return os.sched_getaffinity(pid)
    return set(range(os.cpu_count() or 1))


def cores() -> int:
    return max(1, int(min(len(allowed_cores()), cpu_quota())))


def disk_bytes_per_second(folder: Path) -> float:
    """Of writing 32 MB and reading them back, past the page cache."""
    chunk = os.urandom(_PROBE_CHUNK_BYTES)
    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        start = time.perf_counter()
        for _ in range(_PROBE_CHUNKS):
            file.write(chunk)
        os.fsync(file.fileno())
        if hasattr(os, "posix_fadvise"):  # macOS lacks it
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        for number in range(_PROBE_CHUNKS):
            os.pread(file.fileno(), len(chunk), number * len(chunk))
        return 2 * _PROBE_CHUNKS * len(chunk) / (time.perf_counter() - start)
