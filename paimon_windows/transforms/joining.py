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
    outlines = {_outline(part) for part in parts}
    if len(outlines) > 1:
        raise Unjoinable(" and ".join(sorted(outlines)))
    if isinstance(first, Mapping):
        return {name: join([part[name] for part in parts], join_values) for name in first}
    if isinstance(first, tuple):
        members = [join(each, join_values) for each in zip(*parts, strict=True)]
        return tuple_like(first, members)
    if dataclasses.is_dataclass(first) and not isinstance(first, type):
        names = [field.name for field in dataclasses.fields(first) if field.init]
        fields = {}
        for name in names:
            fields[name] = join([getattr(part, name) for part in parts], join_values)
        return dataclasses.replace(first, **fields)
    return join_values(parts)


def tuple_like(model: tuple[Any, ...], members: list[Any]) -> Any:
    """A named tuple keeps its class."""
    return getattr(model, "_make", tuple)(members)


def length_of(value: Any) -> int:
    """The windows that a column has values for, or 0 if it is no list and has no axis."""
    has_axis = isinstance(value, torch.Tensor | np.ndarray) and value.ndim > 0
    if has_axis or isinstance(value, list):
        return len(value)
    return 0


def form_of(values: Any) -> str:
    """What a column of a batch is, apart from the number of its windows."""
    if isinstance(values, torch.Tensor):
        return f"{values.dtype} {tuple(values.shape[1:])}"
    return _outline(values)


def require_one_form(tensors: Sequence[torch.Tensor], first_axis: int) -> None:
    """Refuses tensors of different shapes, or of different dtypes, which torch would promote in silence."""
    forms = {f"{each.dtype} {tuple(each.shape[first_axis:])}" for each in tensors}
    if len(forms) > 1:
        raise Unjoinable(" and ".join(sorted(forms)))


def _outline(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"a dict of {sorted(map(str, value))}"
    if isinstance(value, tuple):
        return f"a tuple of {len(value)}"
    if isinstance(value, torch.Tensor):
        return "a tensor"
    if dataclasses.is_dataclass(value):
        return f"a {type(value).__name__}"
    return "other values"
