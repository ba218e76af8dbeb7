"""Calls a function of batches on each window as a batch of its own, so that it draws for each.

Unlike under `PerWindow`, the function keeps the axis of the windows, and all else that a batch may hold.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from ..errors import ArgumentError
from .joining import Unjoinable, length_of, require_one_form, tuple_like
from .per_window import call_for_each
from .randomness import windows_in_step


class _Uncut(list[Any]):
    """A list without an entry for each window. torchvision passes a subclass on as it is, and rebuilds a list."""


def window_by_window(function: Callable[[Any], Any], batch: Any) -> Any:
    leaves = [leaf for leaf in leaves_of(batch) if length_of(leaf)]
    if not leaves:
        return function(batch)
    tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
    rows = len((tensors or leaves)[0])
    # After a step such as `x.flatten(0, 1)`, the frames of a window are neighbours, and still share their draw.
    count = windows_in_step() or rows
    if rows % count:
        count = rows
    results = call_for_each(function, _cut(batch, count), tensors, view=None)
    try:
        return _joined(results)
    except Unjoinable as found:
        raise ArgumentError(
            f"A random torchvision transform draws for each window, and gave {found}, which make no batch.",
            remedy=(
                "End it with a crop or a Resize to one size. To draw once for each batch, write lambda x: transform(x)."
            ),
        ) from None


def leaves_of(value: Any) -> Iterator[Any]:
    if type(value) is dict:
        value = tuple(value.values())
    if isinstance(value, tuple):
        for member in value:
            yield from leaves_of(member)
    else:
        yield value


def _cut(value: Any, count: int) -> list[Any]:
    """Each window's part of the value. Every window gets the whole of one that has no such parts."""
    if type(value) is dict:
        return [dict(zip(value, part, strict=True)) for part in _cut(tuple(value.values()), count)]
    if isinstance(value, tuple):
        members = [_cut(member, count) for member in value]
        return [tuple_like(value, [member[at] for member in members]) for at in range(count)]
    rows, rest = divmod(length_of(value), count)
    if rest or not rows:
        if type(value) is list:
            value = _Uncut(value)
        return [value] * count
    return [_like(value, value[first : first + rows]) for first in range(0, len(value), rows)]


def _joined(parts: Sequence[Any]) -> Any:
    first = parts[0]
    if all(part is first for part in parts):
        if isinstance(first, _Uncut):
            return list(first)
        return first
    if type(first) is dict:
        return {name: _joined([part[name] for part in parts]) for name in first}
    if isinstance(first, tuple):
        return tuple_like(first, [_joined(members) for members in zip(*parts, strict=True)])
    if isinstance(first, torch.Tensor):
        require_one_form(parts, 1)
        return _like(first, torch.cat([torch.atleast_1d(part) for part in parts]))
    if isinstance(first, np.ndarray):
        return np.concatenate(parts)
    if isinstance(first, list):
        return [entry for part in parts for entry in part]
    return list(parts)


def _like(model: Any, value: Any) -> Any:
    """Slices and joins of torchvision's `Mask` or `Video` are plain tensors, which it would treat as pictures."""
    if not any(kind.__name__ == "TVTensor" for kind in type(model).__mro__):
        return value
    value = value.as_subclass(type(model))
    vars(value).update(vars(model))
    return value
