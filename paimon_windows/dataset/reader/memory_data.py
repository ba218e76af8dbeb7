"""The argument of `from_tensors`, checked and brought into one form."""

from __future__ import annotations

import warnings
from collections.abc import Mapping

import numpy as np
import torch

from ...errors import ArgumentError
from ..columns.base import to_numpy
from .member import Data, InMemoryValues


def as_columns(tensors: object) -> Data:
    """Numbers become tensors on the caller's own memory, which torch shares with a DataLoader's workers."""
    if not isinstance(tensors, Mapping) or not tensors or not all(isinstance(name, str) for name in tensors):
        raise ArgumentError(
            "from_tensors takes a dict from column names to tensors or arrays, with one entry or more.",
            remedy='Give it as {"state": tensor, ...}.',
        )
    data = {name: _as_column(name, values) for name, values in tensors.items()}
    if len({len(values) for values in data.values()}) > 1:
        lengths = ", ".join(f"{name!r} has {len(values):,}" for name, values in data.items())
        raise ArgumentError(
            f"The first dimension must be the rows, and so the same in all columns, but {lengths}.",
            remedy="Give each column one entry for each row.",
        )
    return data


def _as_column(name: str, values: object) -> InMemoryValues:
    if isinstance(values, np.ndarray) and values.dtype.kind in "OUS":  # objects, strings or bytes
        values = values.tolist()
    if isinstance(values, list | tuple) and all(isinstance(item, str | bytes | None) for item in values):
        return list(values)

    # NumPy and torch say in all these ways that the user's values make no array.
    try:
        if isinstance(values, list | tuple) and len({np.shape(item) for item in values}) > 1:
            return [_as_tensor(item).numpy() for item in values]  # for a decoder, such as Ragged
        tensor = _as_tensor(values)
        to_numpy(tensor[:1])  # which fails without an axis, or on another device
    except (TypeError, ValueError, IndexError, RuntimeError) as error:
        raise ArgumentError(
            f"Column {name!r} must be a CPU tensor or array with an axis for the rows, or a list of strings or bytes "
            f"({error}).",
            remedy="Convert it, or leave it out.",
        ) from None
    return tensor


def _as_tensor(values: object) -> torch.Tensor:
    if isinstance(values, torch.Tensor):
        return values.detach()
    array = np.asarray(values)
    runs_backwards = min(array.strides, default=0) < 0
    if runs_backwards or not array.dtype.isnative:  # torch can view neither
        array = np.ascontiguousarray(array, array.dtype.newbyteorder("="))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")  # it is only read
        return torch.from_numpy(array)
