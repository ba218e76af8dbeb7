"""A `WindowLoader` as Trainer sees it, in place of a `DataLoader`."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from typing import Any

import torch

from ..dataset.base import BaseDataset
from ..dataset.reader.reader import Reader
from ..device.copies import BatchDict
from ..errors import ArgumentError
from ..loader.collation import Collation
from ..loader.window_loader import WindowLoader
from ..plan.hashing import derive
from ..plan.order import epoch_key
from ..transforms.randomness import borrowed_globals
from ..transforms.stages import Stage


class Batches:
    """A loader's batches as a model's inputs. `settings` are the loader's arguments."""

    loader_type = WindowLoader

    def __init__(self, dataset: BaseDataset, collation: Collation, keeps_workers: bool, **settings: Any):
        if collation.is_in_workers:
            dataset = _ending_with(collation, dataset)
        self.loader = self.loader_type(dataset, **settings)
        self._collation = collation
        self._keeps_workers = keeps_workers

    @property
    def dataset(self) -> BaseDataset:
        return self.loader.dataset

    def __len__(self) -> int:
        return len(self.loader)

    def set_epoch(self, epoch: int) -> None:
        self.loader.set_epoch(epoch)

    def __iter__(self) -> Iterator[Any]:
        epoch = self.loader.epoch
        for batch in self.loader:
            is_last = self.loader.epoch != epoch
            if is_last and not self._keeps_workers:
                self.loader.close()  # now, since Trainer counts the batches and never asks for one more
            if self._collation.is_in_workers:
                yield batch
            else:
                yield self._collated(batch)

    def _collated(self, batch: BatchDict) -> Any:
        """A collator's draws follow from the position. Trainer restores the generators only after it has collated."""
        cursor = self.loader._cursor
        with borrowed_globals(torch.device("cpu")) as seed:
            key = epoch_key(cursor.ordering.seed, cursor.position.epoch)
            seed(derive(key, cursor.position.done, cursor.share.rank))
            return self._collation(batch)


def _ending_with(collation: Collation, dataset: BaseDataset) -> BaseDataset:
    """The same windows, with the collation as a last `InWorkers` step of the transform."""
    reader = dataset._reader
    late = [stage.function for stage in chain(*reader.stages) if not stage.is_in_workers]
    if late:
        raise ArgumentError(
            f"The data_collator is InWorkers, but it follows {late[0]!r}, which is not.",
            remedy="Wrap every step of the dataset's transform= in InWorkers, or pass the bare collator.",
        )
    last = Stage(None, collation, repeat=max(map(len, reader.stages)), is_in_workers=True)
    stages = [(*own, last) for own in reader.stages]
    return dataset._with_reader(Reader(reader.given, stages, reader.mixing))
