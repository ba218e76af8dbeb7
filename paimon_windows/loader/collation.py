"""From a loader's batch to the inputs of a Hugging Face model. Worker processes import this without transformers."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from .. import arguments
from ..device.copies import BatchDict
from ..errors import ArgumentError
from ..transforms.in_workers import InWorkers


@dataclass(frozen=True)
class Collation:
    """Keeps the names in `wanted`, or all, and gives the batch to `collator` as a list of samples.

    A batch is collated already, so a collator that `is_optional` gets only one that has more than tensors.
    """

    wanted: Collection[str] | None
    collator: Callable[[list[Any]], Any] | None
    is_optional: bool
    keys: Collection[str]  # which a sample has as Python numbers

    @property
    def is_in_workers(self) -> bool:
        return isinstance(self.collator, InWorkers)

    @property
    def needs_host(self) -> bool:
        """Whether the loader must leave batches on the CPU, where users' collators expect their samples."""
        return self.collator is not None and not self.is_optional and not self.is_in_workers

    def __call__(self, batch: BatchDict) -> Any:
        kept = {name: values for name, values in batch.items() if self.wanted is None or name in self.wanted}
        if not kept:
            raise ArgumentError(
                f"The batch has {arguments.listing(batch)}, and the model's forward takes none of those.",
                remedy=(
                    "Rename them in the dataset's transform=, or pass remove_unused_columns=False to let a "
                    "data_collator see them."
                ),
            )
        is_ready = self.is_optional and all(isinstance(each, torch.Tensor | np.ndarray) for each in kept.values())
        if self.collator is None or is_ready:
            return {_as_trainer_names(name): _as_tensor(values) for name, values in kept.items()}
        for name in self.keys:
            if isinstance(kept.get(name), torch.Tensor):
                kept[name] = kept[name].tolist()
        return self.collator(_samples(kept))


def _as_trainer_names(name: str) -> str:
    """As Trainer's default collator does."""
    if name in ("label", "label_ids"):
        return "labels"
    return name


def _as_tensor(values: object) -> object:
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":  # booleans and numbers
        return torch.tensor(values)
    return values


def _samples(batch: Mapping[str, Any]) -> list[dict[str, Any]]:
    columns = dict(batch)
    for name, values in batch.items():
        if isinstance(values, Mapping):
            columns[name] = _samples(values)
    lengths = {name: _length(values) for name, values in columns.items()}
    if len(set(lengths.values())) > 1 or None in lengths.values():
        raise ArgumentError(
            f"A data_collator takes one sample for each window, but the batch has these lengths: {lengths}.",
            remedy="Let the transform keep an entry for each window, or do without the data_collator.",
        )
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def _length(values: object) -> int | None:
    if isinstance(values, list | tuple):
        return len(values)
    if isinstance(values, torch.Tensor | np.ndarray) and values.ndim > 0:
        return len(values)
    return None
