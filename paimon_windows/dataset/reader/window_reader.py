"""Reads a batch of one member's windows.

window numbers -> anchors -> for each column's offsets: rows and pad masks -> `Column.read` -> tensors
"""

from __future__ import annotations

from collections.abc import Collection

import numpy as np
import torch

from ...cache.store.hints import ReadHints
from ...plan.windows import WindowIndex
from ..columns.base import Column, Values, from_numpy
from .batch import Batch, ColumnBatch, PerWindow
from .member_columns import MemberColumns


class WindowReader:
    def __init__(self, windows: WindowIndex, columns: MemberColumns):
        spec = windows.spec
        self._spec = spec
        self._windows = windows
        self._columns = columns
        self._pad_frames = {name: columns[name].pad_value(value) for name, value in spec.pad_values.items()}
        self._offset_arrays = {offsets: np.array(offsets) for offsets in spec.offsets.values()}
        for name in spec.seconds:
            columns[name].frame_spec()  # which refuses to interpolate what is not floating point

    def read(self, windows: np.ndarray, hints: ReadHints, only: Collection[str] | None = None) -> Batch:
        """The keys, and all columns or `only` those."""
        spec = self._spec
        anchors = self._windows.anchors(windows)
        batch = Batch({}, {})
        for name, keys in zip(spec.keys, self._windows.keys(anchors), strict=False):
            batch.keys[name] = _key_values(keys)

        if only is None:
            only = spec.offsets
        found: dict[tuple[int, ...], tuple[np.ndarray, np.ndarray]] = {}  # columns with equal offsets share these
        for name in only:
            offsets = spec.offsets[name]
            if offsets not in found:
                found[offsets] = self._windows.rows(anchors, self._offset_arrays[offsets])
            rows, is_pad = found[offsets]
            batch.columns[name] = self._read_column(name, rows, is_pad, hints)
        return batch

    def _read_column(self, name: str, rows: np.ndarray, is_pad: np.ndarray, hints: ReadHints) -> ColumnBatch:
        """`rows` and `is_pad` are `(windows, frames)`. Padding has the row of the nearest frame."""
        column = self._columns[name]
        if name in self._pad_frames and is_pad.any():
            skip = is_pad.ravel()
            values = column.read(rows.ravel(), skip, hints)
            values.overwrite(skip, self._pad_frames[name])
        else:
            values = column.read(rows.ravel(), None, hints)

        shape = rows.shape
        if name in self._spec.singles:  # it has no axis for the frames
            shape = rows.shape[:1]
        if values.masked is None:
            mask = is_pad.copy()
        else:
            mask = is_pad.ravel() | values.masked
        extras = {extra: torch.from_numpy(each.reshape(shape)) for extra, each in values.extras.items()}
        return ColumnBatch(_by_window(column, values, shape), torch.from_numpy(mask.reshape(shape)), extras)

    def mask(self, name: str, windows: np.ndarray, hints: ReadHints) -> torch.Tensor:
        """A column's pad mask. Its values are read only if the mask depends on them, or on a stream."""
        spec = self._spec
        if self._columns[name].stored.masks_faults or name in spec.seconds:
            return self.read(windows, hints, [name]).columns[name].is_pad
        anchors = self._windows.anchors(windows)
        _, is_pad = self._windows.rows(anchors, self._offset_arrays[spec.offsets[name]])
        if name in spec.singles:
            is_pad = is_pad[:, 0]
        return torch.from_numpy(is_pad)


def _key_values(keys: np.ndarray) -> PerWindow:
    if keys.dtype == object:  # strings
        return list(keys.tolist())
    return torch.from_numpy(keys)


def _by_window(column: Column, values: Values, shape: tuple[int, ...]) -> PerWindow:
    """The values of all slots, in the shape `(windows, frames)` or `(windows,)`."""
    data = values.data
    if isinstance(data, list):
        if len(shape) == 1:
            return data
        frames = shape[1]
        return [data[start : start + frames] for start in range(0, len(data), frames)]

    return from_numpy(data.reshape(shape + data.shape[1:]), column.frame_spec().dtype)
