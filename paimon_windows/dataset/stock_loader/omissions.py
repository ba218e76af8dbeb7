"""Refuses a stock `DataLoader` that leaves a dataset's weights or its transform unused, as a trainer's own does.

Neither is refused at once, since a program may only be looking at its first batches.
"""

from __future__ import annotations

import mmap
import weakref
from dataclasses import dataclass
from multiprocessing.context import get_spawning_popen
from typing import Any

import torch

from ...errors import ArgumentError
from ...runtime.callers import call_of
from ..reader.reader import Reader
from .sampled import Origin

# More batches than these, in one pass, are no mere look.
_LOOK = 8
# What may be read before the program has had any batch: by a trainer, and by a worker with a large prefetch_factor.
_AHEAD = 2
_AHEAD_IN_WORKER = 12
# After so many for each worker, in all passes together, `to_device` is overdue. A trainer may fetch all batches of an
# accumulation before it uses the first.
_PATIENCE = 128

# The two bytes that a dataset shares with its copies in workers.
_IS_TRANSFORMED, _ROUNDS = 0, 1


@dataclass(frozen=True)
class Fetch:
    """One batch that a `DataLoader` is asking for."""

    fetcher: Any  # torch makes one for each pass, in each worker
    indices: Any  # as its sampler gave them


def current_fetch() -> Fetch | None:
    """None if no `DataLoader` is calling."""
    call = call_of("torch", "_MapDatasetFetcher.fetch", "_IterableDatasetFetcher.fetch")
    return None if call is None else Fetch(call["self"], call["possibly_batched_index"])


@dataclass
class _Progress:
    """Of one pass, in this process."""

    indices: Any = None
    batches: int = 0
    windows: int = 0


class Omissions:
    """Belongs to the datasets that have one transform. Their copies in workers see whether `to_device` was called."""

    def __init__(self, has_transform: bool, shared: Any = None):
        self._shared: list[Any] = []
        if has_transform:  # a fork shares the map, and a spawned worker gets a tensor
            self._shared.append(mmap.mmap(-1, 2) if shared is None else shared)
        self._passes: weakref.WeakKeyDictionary[Any, _Progress] = weakref.WeakKeyDictionary()

    def __reduce__(self) -> tuple[Any, ...]:
        if not self._shared or get_spawning_popen() is None:
            return Omissions, (bool(self._shared),)
        if len(self._shared) == 1:
            values = [int(self._shared[0][place]) for place in (_IS_TRANSFORMED, _ROUNDS)]
            self._shared.append(torch.tensor(values).share_memory_())
        return Omissions, (True, self._shared[1])

    def note_transform(self) -> None:
        for each in self._shared:
            each[_IS_TRANSFORMED] = 1

    def note_fetch(self, fetch: Fetch, origin: Origin | None, reader: Reader, windows: int) -> None:
        """A wrapper may ask for the windows of one fetch one by one."""
        progress = self._passes.setdefault(fetch.fetcher, _Progress())
        is_new_batch = fetch.indices is not progress.indices
        progress.indices = fetch.indices
        progress.batches += is_new_batch
        progress.windows += windows

        worker = torch.utils.data.get_worker_info()
        workers, place = (1, 0) if worker is None else (worker.num_workers, worker.id)
        # Workers take turns. An error of theirs is raised only once the program asks for that batch.
        batches_in_pass = (progress.batches - 1) * workers + place + 1
        is_at_end = batches_in_pass > 1 and progress.windows >= len(reader) // workers

        has_sampler = origin is not None and origin.opened == reader.versions
        if _has_weights(reader) and not has_sampler and (batches_in_pass > _LOOK or is_at_end):
            raise ArgumentError(
                "This DataLoader ignores the dataset's weights, windows_per_episode or epoch_length, which say how "
                "often a window comes.",
                remedy=(
                    "To apply them, use a WindowLoader, or give it batch_sampler=WindowSampler(dataset, ...). To leave "
                    "that to its own sampler, make the dataset without them."
                ),
            )

        if not self._shared or self._shared[0][_IS_TRANSFORMED]:
            return
        rounds = int(self._shared[0][_ROUNDS])
        if is_new_batch and place == 0 and progress.batches > 1:
            self._shared[0][_ROUNDS] = min(rounds + 1, _PATIENCE)
        may_be_ahead = progress.batches <= (_AHEAD if worker is None else _AHEAD_IN_WORKER)
        is_overdue = rounds >= _PATIENCE and batches_in_pass > 1
        if is_overdue or (is_at_end and not may_be_ahead):
            raise ArgumentError(
                "The dataset's transform has not been applied, since a DataLoader gives samples as they are read.",
                remedy=(
                    "To apply it, use a WindowLoader, or pass each batch through dataset.to_device(batch, device) as "
                    "it comes. For the samples as they are, give the DataLoader dataset.with_transform(None)."
                ),
            )


# By the functions of their transform: those that have seen no `to_device` yet.
_waiting: dict[Any, weakref.WeakSet[Omissions]] = {}


def omissions_for(reader: Reader) -> Omissions:
    omissions = Omissions(any(reader.stages))
    if any(reader.stages):
        _waiting.setdefault(_functions_of(reader), weakref.WeakSet()).add(omissions)
    return omissions


def note_transform(own: Omissions, reader: Reader) -> None:
    """A dataset's `to_device` serves all that were given the same functions, such as those of a `ConcatDataset`."""
    for omissions in (own, *_waiting.pop(_functions_of(reader), ())):
        omissions.note_transform()


def _functions_of(reader: Reader) -> tuple[Any, ...]:
    return tuple(tuple((stage.column, id(stage.function)) for stage in stages) for stages in reader.stages)


def _has_weights(reader: Reader) -> bool:
    if any(member.picks for member in reader.members):
        return True
    return reader.mixing is not None and bool(reader.mixing.weights or reader.mixing.epoch_length)
