"""Which rank this is, and how it talks to the others."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from .. import arguments
from ..errors import ArgumentError, PaimonWindowsError, RankMismatch

T = TypeVar("T")
MAX_WORLD_SIZE = 2**24


def _is_distributed() -> bool:
    return dist.is_available() and dist.is_initialized()


@dataclass(frozen=True)
class Failure:
    """What one rank tells the others of its error, which itself may not survive a pickle."""

    cause: str
    remedy: str

    @classmethod
    def of(cls, error: Exception) -> Failure:
        if isinstance(error, PaimonWindowsError):
            return cls(error.cause, error.remedy)
        return cls(f"{error!r}.", "See that rank's own error.")


@dataclass(frozen=True)
class Ranks:
    """The arguments as given. What they leave open is asked of `torch.distributed` each time."""

    rank: int | None
    world_size: int | None
    group: dist.ProcessGroup | None
    device: torch.device | None = None  # the loader's

    def __post_init__(self) -> None:
        if self.world_size == 1 and self.rank is None:
            object.__setattr__(self, "rank", 0)
        if (self.rank is None) != (self.world_size is None):
            raise ArgumentError(
                f"rank is {self.rank!r}, but world_size is {self.world_size!r}.",
                remedy="Give rank and world_size together, or neither to take them from torch.distributed.",
            )
        if self.world_size is not None:
            world_size = arguments.integer("world_size", self.world_size, 1, MAX_WORLD_SIZE)
            object.__setattr__(self, "rank", arguments.integer("rank", self.rank, 0, world_size - 1))
            object.__setattr__(self, "world_size", world_size)
        if self.group is not None and not isinstance(self.group, dist.ProcessGroup):
            raise ArgumentError(
                f"process_group must be a group that this rank belongs to, not {self.group!r}.",
                remedy="Pass this rank's own group, as torch.distributed.new_group or a device mesh gives it.",
            )

    def place(self) -> tuple[int, int]:
        """This process's rank and the world size."""
        if self.rank is not None and self.world_size is not None:
            return self.rank, self.world_size
        if _is_distributed():
            return dist.get_rank(self.group), dist.get_world_size(self.group)
        return 0, 1

    @property
    def has_peers(self) -> bool:
        """Whether other ranks run this loader and can be reached. Numbers that are not the job's own do not tell."""
        if not _is_distributed() or dist.get_world_size(self.group) == 1:
            return False
        return self.group is not None or self.place() == (dist.get_rank(), dist.get_world_size())

    @property
    def is_lone_host(self) -> bool:
        """Whether it shares the epoch with ranks that it cannot reach."""
        _, world_size = self.place()
        return world_size > 1 and not self.has_peers

    @property
    def lacks_group_under_launcher(self) -> bool:
        """The first rank is let be, since it may be running a loader alone. The others' errors end the job."""
        launched = os.environ.get("WORLD_SIZE", "1")
        is_first = os.environ.get("RANK", os.environ.get("LOCAL_RANK")) == "0"
        reads_all_unasked = self.world_size is None and not _is_distributed()
        return reads_all_unasked and launched != "1" and not is_first

    def require_group_under_launcher(self) -> None:
        if self.lacks_group_under_launcher:
            launched = os.environ["WORLD_SIZE"]
            raise ArgumentError(
                f"WORLD_SIZE is {launched}, but torch.distributed is not initialised, so every rank reads all windows.",
                remedy=(
                    "To divide them, call init_process_group before the loop, or pass rank= and world_size=. To read "
                    "them all here, pass world_size=1."
                ),
            )

    def require_own_share_in_worker(self, built_in: int) -> None:
        """`built_in` is the id of the process that made the loader."""
        worker = torch.utils.data.get_worker_info()
        if worker is None:
            return
        if built_in != os.getpid():
            problem = "as a copy, of which neither the next epoch nor state_dict() knows. Each gives all batches"
        elif worker.num_workers > 1 and self.world_size is None:
            problem = f"and each of the {worker.num_workers} would give all batches"
        else:
            return
        raise ArgumentError(
            f"This WindowLoader or WindowSampler runs inside a DataLoader's worker, {problem}.",
            remedy=(
                "Iterate it in the training process, with num_workers=0 for that DataLoader: a WindowLoader has "
                "workers of its own. Or build one in each worker, with a rank= and world_size= that count the workers."
            ),
        )

    def gather(self, value: T) -> list[T]:
        """Every rank's value."""
        values: list[Any] = [None for _ in range(dist.get_world_size(self.group))]
        with ExitStack() as stack:
            # NCCL sends objects through the current device, which is the first GPU unless the program has set it.
            if self.device is not None and self.device.type == "cuda":
                stack.enter_context(torch.cuda.device(self.device))
            dist.all_gather_object(values, value, group=self.group)
        return values

    def all_or_none(self, action: str, call: Callable[[], T]) -> T:
        """This rank's result of `call`. If it fails on one, all raise, so that none is left waiting."""
        if not self.has_peers:
            return call()
        try:
            result = call()
        except Exception as error:
            self.gather(Failure.of(error))
            raise
        failures: list[Failure | None] = self.gather(None)
        for rank, failure in enumerate(failures):
            if failure is not None:
                raise RankMismatch(
                    f"Rank {rank} could not {action}, so all ranks stay where they were: {failure.cause}",
                    remedy=failure.remedy,
                )
        return result

    def together(self, action: str, call: Callable[[], T]) -> list[T]:
        """As `all_or_none`, with every rank's result."""
        result = self.all_or_none(action, call)
        if not self.has_peers:
            return [result]
        return self.gather(result)
