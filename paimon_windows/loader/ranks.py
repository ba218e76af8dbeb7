"""Which rank this is, and the check that all ranks are about to read the same thing."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from .. import arguments
from ..dataset.reader.reader import Reader
from ..errors import ArgumentError, PaimonWindowsError, RankMismatch
from ..table.joined_tables import Versions
from ..table.source import Source
from ..table.versions import Version
from .identity import differences

T = TypeVar("T")
MAX_WORLD_SIZE = 2**24


def _is_distributed() -> bool:
    return dist.is_available() and dist.is_initialized()


@dataclass(frozen=True)
class Ranks:
    """The arguments as given. What they leave open is asked of `torch.distributed` each time."""

    rank: int | None
    world_size: int | None
    group: Any
    device: torch.device | None = None  # the loader's

    def __post_init__(self) -> None:
        if self.world_size == 1 and self.rank is None:
            object.__setattr__(self, "rank", 0)
        if (self.rank is None) != (self.world_size is None):
            raise ArgumentError("Give rank and world_size together, or neither to take them from torch.distributed.")
        if self.world_size is not None:
            world_size = arguments.integer("world_size", self.world_size, 1, MAX_WORLD_SIZE)
            object.__setattr__(self, "rank", arguments.integer("rank", self.rank, 0, world_size - 1))
            object.__setattr__(self, "world_size", world_size)
        if self.group is not None and not isinstance(self.group, dist.ProcessGroup):
            raise ArgumentError(f"process_group must be a group that this rank belongs to, not {self.group!r}.")

    def place(self) -> tuple[int, int]:
        """This process's rank and the world size."""
        if self.rank is not None and self.world_size is not None:
            return self.rank, self.world_size
        return (dist.get_rank(self.group), dist.get_world_size(self.group)) if _is_distributed() else (0, 1)

    def require_group_under_launcher(self) -> None:
        """The first rank is let be, since it may be running a loader alone. The others' errors end the job."""
        launched = os.environ.get("WORLD_SIZE", "1")
        is_first = os.environ.get("RANK", os.environ.get("LOCAL_RANK")) == "0"
        if self.world_size is None and launched != "1" and not is_first and not _is_distributed():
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

    @property
    def has_peers(self) -> bool:
        """Explicit numbers that are not the job's own say nothing about who else runs this loader."""
        if not _is_distributed() or dist.get_world_size(self.group) == 1:
            return False
        return self.group is not None or self.place() == (dist.get_rank(), dist.get_world_size())

    def gather(self, value: Any) -> list[Any]:
        values = [None] * dist.get_world_size(self.group)
        # NCCL sends objects through the current device, which is the first GPU on all ranks unless the program set it.
        is_on_gpu = self.device is not None and self.device.type == "cuda"
        with torch.cuda.device(self.device) if is_on_gpu else nullcontext():
            dist.all_gather_object(values, value, group=self.group)
        return values

    def together(self, action: str, call: Callable[[], T]) -> list[T]:
        """Every rank's result of `call`. If it fails on one, all raise, so that none is left waiting."""
        if not self.has_peers:
            return [call()]
        try:
            result = call()
        except Exception as error:
            self.gather((None, str(error)))
            raise
        reports = self.gather((result, None))
        for rank, (_, failure) in enumerate(reports):
            if failure is not None:
                raise RankMismatch(f"Rank {rank} could not {action}, so all ranks stay where they were: {failure}")
        return [result for result, _ in reports]


def _oldest(versions: Sequence[Version | None]) -> Version | None:
    return min(filter(None, versions), key=lambda each: (each.snapshot_id, each.schema_id), default=None)


def _newest_versions(reader: Reader) -> Versions:
    pairs = zip(reader.sources, reader.versions, strict=True)
    return tuple(source.newest_version() if source and source.may_move else own for source, own in pairs)


def _common_version(source: Source | None, own: Version | None, opened: Versions) -> Version | None:
    """The version to go on with, when ranks have opened those."""
    if source is None or None in opened or not source.may_move:
        return own
    return _oldest(opened)


def refreshed(ranks: Ranks, reader: Reader) -> Reader:
    """The reader on the newest versions that every rank has seen."""
    proposed = ranks.together("find the newest snapshots", lambda: _newest_versions(reader))
    if len(set(map(len, proposed))) > 1:
        raise RankMismatch("The ranks differ in the number of their tables.", remedy="Give all ranks the same data.")
    moved = [reader]

    def move() -> None:
        moved.append(reader.at(tuple(map(_oldest, zip(*proposed, strict=True)))))
        moved[-1].require_windows()
        for source, version in zip(reader.sources, moved[-1].versions, strict=True):
            if source and version:
                source.keep(version)

    ranks.together("read the newest snapshots", move)
    return moved[-1]


def agree(
    ranks: Ranks,
    reader: Reader,
    describe: Callable[[Reader], dict[str, Any]],
    move: Callable[[Versions], Reader] | None,
) -> Reader:
    """The reader that all ranks share. If they cannot share one, every rank raises, so that none is left waiting.

    With `move`, ranks that took the latest snapshot at different moments go back to the oldest of them.
    """
    reports = ranks.gather((reader.versions, describe(reader), move is not None))
    proposed = [versions for versions, _, _ in reports]
    if (
        move
        and all(can_move for _, _, can_move in reports)
        and len(set(proposed)) > 1
        and len(set(map(len, proposed))) == 1
    ):
        failure = None
        try:
            reader = move(tuple(map(_common_version, reader.sources, reader.versions, zip(*proposed, strict=True))))
        except PaimonWindowsError as error:
            failure = str(error)
        reports = ranks.gather((reader.versions, describe(reader), failure))
        for rank, (_, _, failure) in enumerate(reports):
            if failure:
                raise RankMismatch(f"The ranks were given different data. Rank {rank} cannot follow: {failure}")
    pictures = [
        {
            "snapshot": [v and f"{v.snapshot_id} ({v.fingerprint[:12]}, schema {v.schema_id})" for v in versions],
            **identity,
        }
        for versions, identity, _ in reports
    ]
    for rank, picture in enumerate(pictures):
        if difference := differences(pictures[0], picture):
            raise RankMismatch(
                f"The ranks differ: rank 0 has {difference[0]}, but rank {rank} has {difference[1]}.",
                remedy=(
                    "Give all ranks the same data, arguments and saved state. A loader for one rank alone needs "
                    "world_size=1."
                ),
            )
    return reader
