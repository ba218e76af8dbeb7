"""How many ranks share this machine, and how many of its cores that leaves to each."""

from __future__ import annotations

import itertools
import os
import re

import torch

from . import machine

_LAUNCHER_COUNTS = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS")
_SLURM_COUNTS = ("SLURM_STEP_TASKS_PER_NODE", "SLURM_NTASKS_PER_NODE", "SLURM_TASKS_PER_NODE")


def _number(*names: str) -> int:
    """This node's number in the first of those environment variables that is set, or 0."""
    for name in names:
        text = os.environ.get(name)
        if text:
            return _number_for_this_node(text)
    return 0


def _number_for_this_node(text: str) -> int:
    """Slurm lists all nodes: `4(x2),3` stands for 4, 4 and 3."""
    by_node: list[int] = []
    for number, repeats in re.findall(r"(\d+)(?:\(x(\d+)\))?", text):
        by_node.extend(itertools.repeat(int(number), int(repeats or 1)))
    if not by_node:
        return 0
    if len(by_node) == 1:
        return by_node[0]
    return by_node[min(_number("SLURM_NODEID"), len(by_node) - 1)]


def ranks_on_node(world_size: int) -> int:
    """As torchrun, MPI or Slurm says. If none does, there is taken to be one for each GPU."""
    told = _number(*_LAUNCHER_COUNTS, *_SLURM_COUNTS)
    if told:
        return told
    if world_size == 1:
        return 1
    return max(1, min(world_size, torch.cuda.device_count()))


def rank_cores(world_size: int) -> int:
    """This rank's part of the job's cores on this node.

    A launcher may have bound each rank to cores of its own. Those are not divided again, so the job's cores are taken
    to be those of the parent process too.
    """
    own = machine.allowed_cores()
    parents = machine.allowed_cores(os.getppid())
    of_job = min(len(own | parents), machine.cpu_quota())
    most = len(own)
    if not _number(*_LAUNCHER_COUNTS):  # Slurm's daemon is the parent, and may have cores that the job has not
        of_job = min(of_job, _number("SLURM_CPUS_ON_NODE") or of_job)
        most = min(most, _number("SLURM_CPUS_PER_TASK") or most)
    share = int(of_job / ranks_on_node(world_size))
    return max(1, min(most, share))
