"""Warns where a stock `DataLoader` leaves a dataset's weights or its transform unused, as a trainer's own does."""

from __future__ import annotations

import mmap
import warnings
from multiprocessing.context import get_spawning_popen
from typing import Any

import torch

from ..errors import PaimonWindowsWarning
from ..reading.reader import Reader
from .callers import call_of
from .sampled import Origin

# The batches after which `to_device` should have been called: trainers read ahead, and so do a DataLoader's workers.
_PATIENCE, _PATIENCE_IN_WORKERS = 4, 12


def indices_in_fetch() -> Any:
    """What the `DataLoader` that is calling was given by its sampler, or None if no `DataLoader` is calling."""
    fetch = call_of("torch", "_MapDatasetFetcher.fetch", "_IterableDatasetFetcher.fetch")
    return None if fetch is None else fetch["possibly_batched_index"]


class Omissions:
    """Belongs to one dataset. Its copies in a `DataLoader`'s workers see whether `to_device` has been called."""

    def __init__(self, has_transform: bool, shared: Any = None):
        self._flags: list[Any] = []
        if has_transform:  # a fork shares the map, and a spawned worker gets a tensor
            self._flags.append(mmap.mmap(-1, 1) if shared is None else shared)
        self._latest: Any = None
        self._batches = self._windows = 0
        self._warned: set[str] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        if not self._flags or get_spawning_popen() is None:
            return Omissions, (bool(self._flags),)
        self._flags[1:] = self._flags[1:] or [torch.tensor([self._flags[0][0]]).share_memory_()]
        return Omissions, (True, self._flags[1])

    def note_transform(self) -> None:
        for flag in self._flags:
            flag[0] = 1

    def note_fetch(self, fetch: Any, origin: Origin | None, reader: Reader, windows: int) -> None:
        """`fetch` is from `indices_in_fetch`. A wrapper may ask for its windows one by one."""
        mixing = reader.mixing
        has_weights = any(each.picks for each in reader.members) or (mixing and (mixing.weights or mixing.epoch_length))
        if has_weights and (origin is None or origin.opened != reader.versions):
            self._warn(
                "This DataLoader ignores the dataset's weights, windows_per_episode or epoch_length, which say how "
                "often a window comes. Give it batch_sampler=WindowSampler(dataset, ...), or use a WindowLoader."
            )
        if not self._flags or self._flags[0][0]:
            return
        self._batches, self._latest = self._batches + (fetch is not self._latest), fetch
        self._windows += windows
        if torch.utils.data.get_worker_info() is not None:
            is_overdue = self._batches > _PATIENCE_IN_WORKERS
        else:
            is_overdue = self._batches > _PATIENCE or (self._batches > 1 and self._windows >= len(reader))
        if is_overdue:
            self._warn(
                "The dataset's transform has not been applied, since a DataLoader gives samples as they are read. "
                "Pass each batch through dataset.to_device(batch, device), or use a WindowLoader."
            )

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warnings.warn(message, PaimonWindowsWarning, stacklevel=4)
