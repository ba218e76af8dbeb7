"""The machine's memory and cores, as far as this process may use them, and the speed of a disk."""

from __future__ import annotations

import math
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_PROBE_CHUNKS = 8
_PROBE_CHUNK_BYTES = 4 << 20


def _group_settings(root: Path, controller: str, name: str, old_names: tuple[str, ...]) -> Iterator[list[str]]:
    """The words of a setting, in each of this process's control groups and in their parents.

    Version 2 of control groups has it in the file `name`, and version 1 in the files `old_names`.
    """
    try:
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    mount = root / "sys/fs/cgroup"
    for line in lines:
        _, controllers, group = line.split(":", 2)
        if not controllers:
            yield from _words_up_to(mount, Path(group), (name,))
        elif controller in controllers.split(","):
            yield from _words_up_to(mount / controller, Path(group), old_names)


def _words_up_to(mount: Path, group: Path, names: tuple[str, ...]) -> Iterator[list[str]]:
    for level in (group, *group.parents):
        folder = Path(mount, *level.parts[1:])
        try:
            texts = [(folder / name).read_text() for name in names]
        except OSError:  # not mounted here
            continue
        yield " ".join(texts).split()


def memory_bytes(root: Path = Path("/")) -> int:
    """The machine's memory, or the lowest limit of this process's control groups, as in a container or under Slurm."""
    settings = _group_settings(root, "memory", "memory.max", ("memory.limit_in_bytes",))
    limits = [int(limit) for (limit,) in settings if limit.isdigit()]
    return min([int(psutil.virtual_memory().total), *limits])


def cpu_quota(root: Path = Path("/")) -> float:
    """The cores' worth of time that this process's control groups allow, as `docker run --cpus` sets it."""
    settings = _group_settings(root, "cpu", "cpu.max", ("cpu.cfs_quota_us", "cpu.cfs_period_us"))
    quotas = [int(quota) / int(period) for quota, period in settings if quota.isdigit()]
    return min(quotas, default=math.inf)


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
