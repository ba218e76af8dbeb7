"""Makes one batch of what a transform gave for several parts of it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch


class Unjoinable(Exception):
    """The parts make no batch. The message says what they are; the caller adds whose, and the remedy."""


def join(parts: Sequence[Any], join_values: Callable[[Sequence[Any]], Any]) -> Any:
    """Joins dicts, tuples and dataclasses member by member, and leaves the rest to `join_values`."""
    first = parts[0]
    if len(outlines := {_outline(part) for part in parts}) > 1:
        raise Unjoinable(" and ".join(sorted(outlines)))
    if isinstance(first, Mapping):
        return {name: join([part[name] for part in parts], join_values) for name in first}
    if isinstance(first, tuple):
        members = [join(each, join_values) for each in zip(*parts, strict=True)]
        return first._make(members) if hasattr(first, "_make") else tuple(members)
    if dataclasses.is_dataclass(first) and not isinstance(first, type):
        names = [field.name for field in dataclasses.fields(first) if field.init]
        return dataclasses.replace(first, **{n: join([getattr(part, n) for part in parts], join_values) for n in names})
    return join_values(parts)


def length_of(value: Any) -> int:
    """The windows that a column has values for, or 0 if it is no list and has no axis."""
    has_axis = isinstance(value, torch.Tensor | np.ndarray) and value.ndim > 0
    return len(value) if has_axis or isinstance(value, list) else 0


def form_of(values: Any) -> str:
    """What a column of a batch is, apart from the number of its windows."""
    return f"{values.dtype} {tuple(values.shape[1:])}" if isinstance(values, torch.Tensor) else _outline(values)


def require_one_form(tensors: Sequence[torch.Tensor], first_axis: int) -> None:
    """torch would promote dtypes in silence."""
    if len(frame_specs := {f"{each.dtype} {tuple(each.shape[first_axis:])}" for each in tensors}) > 1:
        raise Unjoinable(" and ".join(sorted(frame_specs)))


def _outline(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"a dict of {sorted(map(str, value))}"
    if isinstance(value, tuple):
        return f"a tuple of {len(value)}"
    if isinstance(value, torch.Tensor):
        return "a tensor"
    return f"a {type(value).__name__}" if dataclasses.is_dataclass(value) else "other values"
