"""Naming a device, and copying to it without making the host wait."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, MutableMapping
from operator import is_not
from typing import Any

import numpy as np
import torch

from ..errors import ArgumentError

BatchDict = dict[str, Any]
_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


def parse_device(device: torch.device | str | int | None) -> torch.device:
    """`"cuda"` without an index is left so, since the current device may be set later."""
    name = f"cuda:{device}" if isinstance(device, int) else device
    try:
        parsed = torch.device(name or "cpu")
    except (RuntimeError, TypeError):
        raise ArgumentError(
            f"device must be a torch device, not {device!r}.", remedy='Pass one such as "cpu" or "cuda:0".'
        ) from None
    if parsed.type == "cuda" and (parsed.index or 0) >= torch.cuda.device_count():
        raise ArgumentError(
            f"device={device!r} does not exist, as torch sees {torch.cuda.device_count()} CUDA devices.",
            remedy='Use device="cpu", or a machine and a torch build with CUDA.',
        )
    return parsed


def with_index(device: torch.device) -> torch.device:
    if device == torch.device("cuda"):
        return torch.device("cuda", torch.cuda.current_device())
    return device


def map_tensors(function: Callable[[torch.Tensor], Any], batch: BatchDict) -> BatchDict:
    mapped = dict(batch)
    for name, value in batch.items():
        if isinstance(value, torch.Tensor):
            mapped[name] = function(value)
    return mapped


def map_nested_tensors(function: Callable[[torch.Tensor], Any], value: Any) -> Any:
    """Also inside mappings, lists, tuples and dataclasses, which keep their types."""
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, list | tuple):
        items = [map_nested_tensors(function, item) for item in value]
        has_changed = any(map(is_not, items, value))
        if not has_changed:
            return value
        rebuild = getattr(value, "_make", type(value))  # a named tuple has the former
        return rebuild(items)
    if isinstance(value, MutableMapping):
        twin = copy.copy(value)
        for name, item in value.items():
            twin[name] = map_nested_tensors(function, item)
        return twin
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        record = copy.copy(value)
        for field in dataclasses.fields(value):
            item = map_nested_tensors(function, getattr(value, field.name))
            object.__setattr__(record, field.name, item)  # it may be frozen
        return record
    return value


def signed(x: torch.Tensor) -> torch.Tensor:
    """torch cannot index or flip its wider unsigned types, and moving values does not care about their sign."""
    if x.dtype in _SIGNED:
        return x.view(_SIGNED[x.dtype])
    return x


def pinned(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor, or a copy of it, as one piece of pinned memory."""
    axes = sorted(range(tensor.ndim), key=tensor.stride, reverse=True)
    if not tensor.permute(axes).is_contiguous():
        # `pin_memory` keeps the strides, and cannot write to those of `expand`. A view with gaps would go to the
        # device through memory that is not pinned.
        tensor = tensor.clone()
    if tensor.is_pinned():
        return tensor
    return tensor.pin_memory()


def upload(values: np.ndarray, device: torch.device) -> torch.Tensor:
    """A small table on the device. A plain copy to CUDA would wait for everything that is queued on the stream."""
    tensor = torch.from_numpy(np.ascontiguousarray(values))
    if device.type == "cuda":
        tensor = tensor.pin_memory()
    # On MPS, a copy that does not block would read the memory after it is let go.
    return tensor.to(device, non_blocking=device.type != "mps")
