"""Makes one batch of those that a mixture's members have read."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from itertools import chain
from typing import cast

import numpy as np
import torch

from ...cache.store.hints import ReadHints
from ...plan.spec import WindowSpec
from ..columns.base import to_numpy
from .batch import Batch, ColumnBatch, PerWindow


def mixed_batch(
    parts: Mapping[int, Batch], owners: np.ndarray, spec: WindowSpec, unlike: Collection[str], hints: ReadHints
) -> Batch:
    """Takes all but what is `unlike` out of the members' batches, and puts each window into its slot.

    `parts` go by dataset index, `owners` has that of each slot, and `spec` is any member's.
    """
    slots = [np.flatnonzero(owners == number) for number in parts]
    batch = Batch({}, {}, torch.from_numpy(owners))
    for name in spec.keys:
        if name not in unlike:
            batch.keys[name] = _interleaved([part.keys.pop(name) for part in parts.values()], slots, hints)
    for name in spec.columns:
        if name not in unlike:
            batch.columns[name] = _mixed_column([part.columns.pop(name) for part in parts.values()], slots, hints)
    if unlike:
        batch.parts = dict(parts)
    return batch


def _mixed_column(parts: Sequence[ColumnBatch], slots: Sequence[np.ndarray], hints: ReadHints) -> ColumnBatch:
    values = _interleaved([part.values for part in parts], slots, hints)
    is_pad = _interleaved_tensors([part.is_pad for part in parts], slots, hints)
    extras = {}
    for name in parts[0].extras:
        extras[name] = _interleaved_tensors([part.extras[name] for part in parts], slots, hints)
    return ColumnBatch(values, is_pad, extras)


def _interleaved(parts: Sequence[PerWindow], slots: Sequence[np.ndarray], hints: ReadHints) -> PerWindow:
    if isinstance(parts[0], torch.Tensor):
        return _interleaved_tensors(cast(Sequence[torch.Tensor], parts), slots, hints)
    values = list(chain.from_iterable(parts))
    order = np.argsort(np.concatenate(slots))
    return [values[at] for at in order.tolist()]


def _interleaved_tensors(parts: Sequence[torch.Tensor], slots: Sequence[np.ndarray], hints: ReadHints) -> torch.Tensor:
    """In the memory format of the first, such as channels last."""
    first = to_numpy(parts[0])
    frame_axes = sorted(range(1, first.ndim), key=lambda axis: -first.strides[axis])  # as they lie in memory
    stored_shape = (sum(map(len, slots)), *(first.shape[axis] for axis in frame_axes))
    out = hints.allocate(stored_shape, first.dtype).transpose(np.argsort([0, *frame_axes]))
    for part, own_slots in zip(parts, slots, strict=True):
        out[own_slots] = to_numpy(part)
    return torch.from_numpy(out).view(parts[0].dtype)
