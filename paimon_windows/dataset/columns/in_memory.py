"""Columns whose values are in memory already: a tensor, or a list."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch

from ...cache.store.hints import ReadHints
from ...cache.store.inline import Payload, Payloads
from .base import Column, ColumnInfo, FrameSpec, Values, to_numpy


class TensorColumn(Column):
    def __init__(self, info: ColumnInfo, tensor: torch.Tensor):
        super().__init__(info)
        self._tensor = tensor

    def _find_frame_spec(self) -> FrameSpec:
        return FrameSpec(tuple(self._tensor.shape[1:]), self._tensor.dtype)

    def read(self, rows: np.ndarray, skip: np.ndarray | None, hints: ReadHints) -> Values:
        # Viewed anew each time, because spawning a worker moves the tensor to shared memory.
        array = to_numpy(self._tensor)
        if not array.flags.c_contiguous:  # take() would copy all of it first
            return Values(array[rows])
        out = hints.allocate((len(rows), *array.shape[1:]), array.dtype)
        return Values(array.take(rows, axis=0, out=out, mode="clip"))


class ListColumn(Column):
    is_tensor = False

    def __init__(self, info: ColumnInfo, values: Sequence[object]):
        super().__init__(info)
        self._values = values

    def read(self, rows: np.ndarray, skip: np.ndarray | None, hints: ReadHints) -> Values:
        return Values([self._values[row] for row in rows.tolist()])


class ListPayloads(Payloads):
    def __init__(self, values: Sequence[Payload]):
        self._values = values

    def read(self, rows: list[int], hints: ReadHints) -> Sequence[Payload]:
        return [self._values[row] for row in rows]
