"""Refuses a stock `DataLoader` that leaves a dataset's weights or its transform unused, as a trainer's own does.

Neither is refused at once, since a program may only be looking at its first batches.
"""

from __future__ import annotations

import mmap
import weakref
from collections.abc import Hashable
from dataclasses import dataclass
from multiprocessing.context import get_spawning_popen
from typing import Any

import torch

from ...errors import ArgumentError
from ..reader.reader import Reader
from .indices import origin_in
from .requests import Fetch, SampleRequest

# More batches than these, in one pass, are no mere look.
_LOOK = 8
# What may be read before the program has had any batch: by a trainer, and by a worker with a large prefetch_factor.
_AHEAD = 2
_AHEAD_IN_WORKER = 12
# After so many rounds, in all passes together, `to_device` is overdue. A round is one batch of each worker. A trainer
# may fetch all batches of an accumulation before it uses the first.
_PATIENCE = 128

# The places of the two numbers that a dataset shares with its copies in workers.
_IS_TRANSFORMED = 0
_ROUNDS = 1


@dataclass
class _Progress:
    """Of one pass, in this process. Workers take turns, so each can tell how far the whole pass is."""

    worker: int
    workers: int
    most_ahead: int
    batch: object = None  # what tells the batch at hand from the next
    batches: int = 0
    windows: int = 0

    @classmethod
    def at_start(cls) -> _Progress:
        worker = torch.utils.data.get_worker_info()
        if worker is None:
            return cls(0, 1, _AHEAD)
        return cls(worker.id, worker.num_workers, _AHEAD_IN_WORKER)

    def add(self, fetch: Fetch, windows: int) -> bool:
        """Says whether that begins a batch, since a wrapper may ask for the windows of one fetch one by one."""
        batch = fetch.indices
        origin = origin_in(batch)
        if origin is not None:
            batch = origin.draws  # to keep a sampler's indices would keep their step at hand
        is_new = batch is not self.batch
        self.batch = batch
        self.batches += is_new
        self.windows += windows
        return is_new

    @property
    def batches_in_pass(self) -> int:
        """Of all workers. An error of theirs is raised only once the program asks for that batch."""
        return (self.batches - 1) * self.workers + self.worker + 1

    def is_at_end(self, dataset_length: int) -> bool:
        """A pass of a single batch is a look, however long."""
        return self.batches_in_pass > 1 and self.windows >= dataset_length // self.workers


class Omissions:
    """Belongs to the datasets that have one transform. Their copies in workers see whether `to_device` was called."""

    def __init__(self, has_transform: bool, shared: torch.Tensor | None = None):
        # A forked worker shares the map. For spawned workers, a tensor in shared memory is added.
        self._shared: list[mmap.mmap | torch.Tensor] = []
        if shared is not None:
            self._shared.append(shared)
        elif has_transform:
            self._shared.append(mmap.mmap(-1, 2))
        self._passes: weakref.WeakKeyDictionary[object, _Progress] = weakref.WeakKeyDictionary()

    def __reduce__(self) -> tuple[Any, ...]:
        has_transform = bool(self._shared)
        is_for_worker = get_spawning_popen() is not None
        if not has_transform or not is_for_worker:
            return Omissions, (has_transform,)
        if len(self._shared) == 1:
            values = [int(self._shared[0][place]) for place in (_IS_TRANSFORMED, _ROUNDS)]
            self._shared.append(torch.tensor(values).share_memory_())
        return Omissions, (True, self._shared[1])

    def note_transform(self) -> None:
        for each in self._shared:
            each[_IS_TRANSFORMED] = 1

    def note_request(self, request: SampleRequest, reader: Reader) -> None:
        fetch = request.fetch
        if fetch is None:
            return
        if fetch.fetcher not in self._passes:
            self._passes[fetch.fetcher] = _Progress.at_start()
        progress = self._passes[fetch.fetcher]
        is_new_batch = progress.add(fetch, len(request.indices))

        origin = request.certain_origin
        has_sampler = origin is not None and origin.opened == reader.versions
        if _has_weights(reader) and not has_sampler:
            _refuse_ignored_weights(progress, reader)
        if self._shared and not self._shared[0][_IS_TRANSFORMED]:
            self._refuse_missing_transform(progress, is_new_batch, reader)

    def _refuse_missing_transform(self, progress: _Progress, is_new_batch: bool, reader: Reader) -> None:
        rounds = int(self._shared[0][_ROUNDS])
        begins_round = is_new_batch and progress.worker == 0 and progress.batches > 1
        if begins_round:
            self._shared[0][_ROUNDS] = min(rounds + 1, _PATIENCE)
        is_overdue = rounds >= _PATIENCE and progress.batches_in_pass > 1
        has_had_a_pass = progress.is_at_end(len(reader)) and progress.batches > progress.most_ahead
        if is_overdue or has_had_a_pass:
            raise ArgumentError(
                "The dataset's transform has not been applied, since a DataLoader gives samples as they are read.",
                remedy=(
                    "To apply it, use a WindowLoader, or pass each batch through dataset.to_device(batch, device) as "
                    "it comes. For the samples as they are, give the DataLoader dataset.with_transform(None)."
                ),
            )


def _refuse_ignored_weights(progress: _Progress, reader: Reader) -> None:
    if progress.batches_in_pass > _LOOK or progress.is_at_end(len(reader)):
        raise ArgumentError(
            "This DataLoader ignores the dataset's weights, windows_per_episode or epoch_length, which say how "
            "often a window comes.",
            remedy=(
                "To apply them, use a WindowLoader, or give it batch_sampler=WindowSampler(dataset, ...). To leave "
                "that to its own sampler, make the dataset without them."
            ),
        )


def _has_weights(reader: Reader) -> bool:
    if any(member.picks for member in reader.members):
        return True
    return reader.mixing is not None and bool(reader.mixing.weights or reader.mixing.epoch_length)


# By the functions of their transform: those that have seen no `to_device` yet.
_waiting: dict[Hashable, weakref.WeakSet[Omissions]] = {}


def omissions_for(reader: Reader) -> Omissions:
    has_transform = any(reader.stages)
    omissions = Omissions(has_transform)
    if has_transform:
        _waiting.setdefault(_functions_of(reader), weakref.WeakSet()).add(omissions)
    return omissions


def note_transform(own: Omissions, reader: Reader) -> None:
    """A dataset's `to_device` serves all that were given the same functions, such as those of a `ConcatDataset`."""
    own.note_transform()
    for other in _waiting.pop(_functions_of(reader), ()):
        other.note_transform()


def _functions_of(reader: Reader) -> Hashable:
    by_member = []
    for stages in reader.stages:
        by_member.append(tuple((stage.column, id(stage.function)) for stage in stages))
    return tuple(by_member)
