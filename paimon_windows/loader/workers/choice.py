"""How many workers a loader takes by default, and of which kind."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from itertools import chain

import torch

from ... import arguments
from ...dataset.reader.reader import Reader
from ...runtime import machine
from ...runtime.node import rank_cores, ranks_on_node
from ...transforms.image import ImageTransform
from .thread_workers import BATCHES_AHEAD

MAX_WORKERS = 256
_WORKER_BYTES = 300 * 10**6
# The images of a rank's epoch, times the cores, from which processes gain more than their start costs. The more cores
# there are, the more the interpreter's lock holds threads back.
_LEAST_WORK = 80_000
# A few small batches can take far longer than the others, as they open new pieces. More of them ahead hide that.
_MOST_BATCHES_AHEAD = 4  # for each worker
_WINDOWS_AHEAD = 4096


@dataclass(frozen=True)
class WorkerSettings:
    count: int
    fetches_ahead: bool
    worker_type: str  # as the user gave it
    cores: int

    @classmethod
    def of(cls, num_workers: int | None, worker_type: str, reader: Reader, world_size: int) -> WorkerSettings:
        arguments.choice("worker_type", worker_type, ("auto", "thread", "process"))
        cores = rank_cores(world_size)
        if num_workers is not None:
            count = arguments.integer("num_workers", num_workers, 0, MAX_WORKERS)
            return cls(count, count > 0, worker_type, cores)
        # Gathering a few numbers is quicker than handing the work to another thread.
        has_work = any(member.columns.has_large_frames for member in reader.members)
        is_worth_it = has_work or worker_type == "process" or (worker_type == "auto" and has_workers_steps(reader))
        count = 0
        if is_worth_it:
            count = min(cores, affordable_workers(world_size))
        return cls(count, True, worker_type, cores)

    def takes_processes(self, reader: Reader, world_size: int) -> bool:
        if not self.count or self.worker_type == "thread":
            return False
        if self.worker_type == "process" or has_workers_steps(reader):
            return True
        cores = min(self.count, self.cores)
        return cores > 1 and cores * _decoded_values(reader) >= _LEAST_WORK * world_size

    def most_ahead(self, uses_processes: bool, global_batch_size: int) -> int:
        """The steps that may be under way beyond the one that is due."""
        least = BATCHES_AHEAD * self.count
        if not uses_processes:
            return least
        return max(least, min(_MOST_BATCHES_AHEAD * self.count, _WINDOWS_AHEAD // global_batch_size))


def affordable_workers(world_size: int) -> int:
    """The most that this rank's part of the memory allows for."""
    fitting = machine.memory_bytes() // ranks_on_node(world_size) // (2 * _WORKER_BYTES)
    return max(1, min(fitting, MAX_WORKERS))


def has_workers_steps(reader: Reader) -> bool:
    return any(stage.is_in_workers for stage in chain(*reader.stages))


def _decoded_values(reader: Reader) -> int:
    """About how many images, frames of video and values for users' decoders an epoch reads from tables."""
    total = 0
    for member, quota in zip(reader.members, reader.quotas, strict=True):
        if member.tables is None:
            continue
        for name, column in member.columns.items():
            if column.is_slow:
                total += quota * len(set(member.spec.offsets[name]))
    return total


def modules_to_share(reader: Reader, device: torch.device) -> list[str]:
    """The large ones that each worker would otherwise import for itself."""
    modules: list[str] = [name for name in ("av", "pypaimon.read.table_read") if name in sys.modules]
    transforms_images = any(isinstance(stage.function, ImageTransform) for stage in chain(*reader.stages))
    if device.type == "cpu" and transforms_images:
        modules.append("paimon_windows.transforms.cpu_kernel")
    return modules
