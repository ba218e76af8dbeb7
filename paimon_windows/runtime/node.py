"""How many ranks share this machine, and how many of its cores that leaves to each."""

from __future__ import annotations

import os
import re

import torch

from . import machine

_LAUNCHER_COUNTS = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS")
_SLURM_COUNTS = ("SLURM_STEP_TASKS_PER_NODE", "SLURM_NTASKS_PER_NODE", "SLURM_TASKS_PER_NODE")


def _number(*names: str) -> int:
    """From the first of those variables that is set, or 0. Slurm lists all nodes, as in `4(x2),3`."""
    text = next(filter(None, map(os.environ.get, names)), "")
    runs = [(int(count), int(nodes or 1)) for count, nodes in re.findall(r"(\d+)(?:\(x(\d+)\))?", text)]
    counts = [count for count, nodes in runs for _ in range(nodes)] or [0]
    return counts[min(_number("SLURM_NODEID"), len(counts) - 1) if len(counts) > 1 else 0]


def ranks_on_node(world_size: int) -> int:
    """As torchrun, MPI or Slurm says. If none does, there is taken to be one for each GPU."""
    told = _number(*_LAUNCHER_COUNTS, *_SLURM_COUNTS)
    return told or (world_size > 1 and min(world_size, torch.cuda.device_count())) or 1


def rank_cores(world_size: int) -> int:
    """A launcher may have bound each rank to its own cores, and then those are not divided again."""
    own = machine.allowed_cores()
    shared: float = len(own | machine.allowed_cores(os.getppid()))
    if _number(*_LAUNCHER_COUNTS):
        shared = min(shared, machine.cpu_quota())
    else:  # Slurm's daemon is the parent, and may have cores that the job has not
        shared = min(_number("SLURM_CPUS_ON_NODE") or shared, shared, machine.cpu_quota())
    limit = 0 if _number(*_LAUNCHER_COUNTS) else _number("SLURM_CPUS_PER_TASK")
    return max(1, min(len(own), limit or len(own), int(shared / ranks_on_node(world_size))))
