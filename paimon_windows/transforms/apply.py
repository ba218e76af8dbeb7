"""Runs the transforms of a dataset, or of each member of a mixture, on a batch."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..errors import ArgumentError
from ..plan.hashing import derive, hashes
from .image import ImageTransform
from .randomness import drawing_from, seeded_globals
from .standardize import Standardize

Batch = dict[str, Any]
Transforms = Mapping[str, Callable[[Any], Any]]
DATASET_INDEX = "dataset_index"


@dataclass(frozen=True)
class Draws:
    """What the randomness of one batch comes from."""

    epoch_key: int
    windows: np.ndarray
    rank: int


def apply_transforms(
    batch: Batch, members: Sequence[Transforms], owners: np.ndarray | None, draws: Draws | None, device: torch.device
) -> Batch:
    """`owners` is the member of each sample of a mixture, on the host."""
    columns = [column for column in batch if any(column in transforms for transforms in members)]
    if not columns:
        return batch
    keys = None if draws is None else hashes(derive(draws.epoch_key), draws.windows)
    result = dict(batch)
    for column in columns:
        functions = [transforms.get(column) for transforms in members]
        if owners is None or all(function is functions[0] for function in functions):
            result[column] = _run(functions[0], column, batch[column], keys, draws, device)
            continue
        slots = {member: np.flatnonzero(owners == member) for member in np.unique(owners).tolist()}
        parts = [
            _run(functions[member], column, _take(batch[column], at), None if keys is None else keys[at], draws, device)
            for member, at in slots.items()
        ]
        result[column] = _take(_join(column, parts), np.argsort(np.concatenate(list(slots.values()))))
    return result


def _run(
    function: Any, column: str, values: Any, keys: np.ndarray | None, draws: Draws | None, device: torch.device
) -> Any:
    if function is None:
        return values
    with drawing_from(keys):
        if type(function) in (ImageTransform, Standardize):
            try:
                return function(values)
            except ArgumentError as error:
                raise ArgumentError(f"The transform of column {column!r}: {error}") from None
        if keys is None or draws is None:
            return function(values)
        seed = derive(
            int(np.bitwise_xor.reduce(hashes(keys, np.arange(len(keys))))), draws.rank, zlib.crc32(column.encode())
        )
        with seeded_globals(seed, device):
            return function(values)


def _take(values: Any, slots: np.ndarray) -> Any:
    if isinstance(values, torch.Tensor):
        return values.index_select(0, torch.from_numpy(slots).to(values.device))
    return [values[slot] for slot in slots]


def _join(column: str, parts: list[Any]) -> Any:
    if not any(isinstance(part, torch.Tensor) for part in parts):
        return [value for part in parts for value in part]
    forms = {f"{part.dtype} {tuple(part.shape[1:])}" if isinstance(part, torch.Tensor) else "lists" for part in parts}
    if len(forms) > 1:
        raise ArgumentError(
            f"The members' transforms of column {column!r} give {' and '.join(sorted(forms))}, which make no batch. "
            "Give every member a transform with the same output."
        )
    return torch.cat(parts)
