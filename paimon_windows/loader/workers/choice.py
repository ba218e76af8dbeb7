"""How many workers a loader takes by default, and of which kind."""

from __future__ import annotations

import sys
from dataclasses import dataclass

import torch

from ... import arguments
from ...dataset.reader.reader import Reader
from ...runtime import machine
from ...runtime.node import rank_cores, ranks_on_node
from ...transforms.image import ImageTransform
from .threads import BATCHES_AHEAD

MAX_WORKERS = 256
_WORKER_BYTES = 300 * 10**6
# The images of a rank's epoch, times the cores, from which processes gain more than their start costs. The more cores
# there are, the more the interpreter's lock holds threads back.
_LEAST_WORK = 80_000
# A few small batches can take far longer than the others, as they open new pieces. More of them ahead hide that.
_MOST_BATCHES_AHEAD, _WINDOWS_AHEAD = 4, 4096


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
        affordable = machine.memory_bytes() // ranks_on_node(world_size) // (2 * _WORKER_BYTES)
        return cls(max(1, min(cores, affordable, MAX_WORKERS)) if is_worth_it else 0, True, worker_type, cores)

    def takes_processes(self, reader: Reader, world_size: int) -> bool:
        if not self.count or self.worker_type != "auto":
            return bool(self.count) and self.worker_type == "process"
        cores = min(self.count, self.cores)
        return (cores > 1 and cores * _decoded_values(reader) >= _LEAST_WORK * world_size) or has_workers_steps(reader)

    def most_ahead(self, uses_processes: bool, global_batch_size: int) -> int:
        """The steps that may be under way beyond the one that is due."""
        wanted = min(_MOST_BATCHES_AHEAD * self.count, _WINDOWS_AHEAD // global_batch_size) if uses_processes else 0
        return max(BATCHES_AHEAD * self.count, wanted)


def has_workers_steps(reader: Reader) -> bool:
    return any(stage.is_in_workers for stages in reader.stages for stage in stages)


def _decoded_values(reader: Reader) -> int:
    """About how many images, frames of video and values for users' decoders an epoch reads from tables."""
    return sum(
        quota * len(set(member.spec.offsets[name]))
        for member, quota in zip(reader.members, reader.quotas, strict=True)
        for name, column in member.columns.items()
        if member.tables is not None and column.is_slow
    )


def modules_to_share(reader: Reader, device: torch.device) -> list[str]:
    """The large ones that each worker would otherwise import for itself."""
    modules: list[str] = [name for name in ("av", "pypaimon.read.table_read") if name in sys.modules]
    functions = [stage.function for stages in reader.stages for stage in stages]
    if device.type == "cpu" and any(isinstance(function, ImageTransform) for function in functions):
        modules.append("paimon_windows.transforms.cpu_kernel")
    return modules
