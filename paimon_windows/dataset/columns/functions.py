"""A column whose frames a function makes, from one stored value at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from ... import runtime
from ...cache.store.hints import ReadHints
from ...media.options import BadValue, torch_dtype
from .base import Column, ColumnInfo, FrameSpec, Values, WrappingColumn, bits_dtype, from_numpy, to_numpy

Function = Callable[[Any], object]  # from a stored value to an array, a tensor or lists


class Result(NamedTuple):
    """What the function has made of one row, and the slots of the batch that want it."""

    row: int
    slots: list[int]
    array: np.ndarray
    dtype: torch.dtype


def users_function(function: Function) -> Function:
    """The same function, whose errors are put down to it and to the row that it was given."""

    def call(value: object) -> object:
        try:
            return function(value)
        except Exception as error:
            raise _blamed(error) from error

    return call


def _blamed(error: Exception) -> BadValue:
    return BadValue(
        f"the function in decode= raised {type(error).__name__}: {str(error).rstrip('.')}",
        remedy="Mend it, or leave the row out with where=.",
    )


class FunctionColumn(WrappingColumn):
    """`function` raises `BadValue` for a value that it cannot take."""

    is_slow = True

    def __init__(self, info: ColumnInfo, inner: Column, function: Function):
        super().__init__(info, inner)
        self._function = function

    def decoding(self) -> list[object] | None:
        return None  # nothing tells one function from another

    def results(self, rows: np.ndarray, skip: np.ndarray | None, hints: ReadHints) -> Iterator[Result]:
        """The function is called once for a row, however many slots want it."""
        slots: dict[int, list[int]] = {}
        for slot, row in enumerate(rows.tolist()):
            if skip is None or not skip[slot]:
                slots.setdefault(row, []).append(slot)
        if not slots:
            return
        values = self._inner.read(np.array(list(slots)), None, replace(hints, pool=None)).data
        if self._inner.is_tensor and self._inner.frame_spec().dtype == torch.bfloat16:  # which no array can be
            values = from_numpy(values, torch.bfloat16)
        for row, value in zip(slots, values, strict=True):
            runtime.check()
            try:
                array, dtype = _as_array(self._function(value))
            except BadValue as fault:
                raise self.info.error_of(row, fault) from fault.__cause__
            yield Result(row, slots[row], array, dtype)

    def result_of(self, row: int) -> Result:
        (result,) = self.results(np.array([row]), None, ReadHints())
        return result

    def _find_frame_spec(self) -> FrameSpec:
        first = self.result_of(next(self.info.first_rows()))
        return FrameSpec(first.array.shape, first.dtype)

    def allocate(self, count: int, hints: ReadHints) -> np.ndarray:
        shape, dtype = self.frame_spec()
        assert dtype is not None
        return hints.allocate((count, *shape), bits_dtype(dtype))

    def read(self, rows: np.ndarray, skip: np.ndarray | None, hints: ReadHints) -> Values:
        frame_spec = self.frame_spec()
        out = self.allocate(len(rows), hints)
        with runtime.timing("decode"):
            for row, slots, array, dtype in self.results(rows, skip, hints):
                if (array.shape, dtype) != frame_spec:
                    raise self.info.error(
                        row,
                        f"the function in decode= gave {FrameSpec(array.shape, dtype)}, but {frame_spec} for the "
                        "column's first frame.",
                        remedy="Make all alike or, if only the first axis varies, use Ragged(length, decode=function).",
                    )
                for slot in slots:
                    out[slot] = array
        return Values(out)


def _as_array(result: object) -> tuple[np.ndarray, torch.dtype]:
    try:
        if isinstance(result, torch.Tensor):
            return to_numpy(result.detach().cpu()), result.dtype
        array = np.asarray(result)
        if array.dtype.kind in "biufc":
            return array, torch_dtype(array.dtype.newbyteorder("="))
    except (TypeError, ValueError, RuntimeError) as error:  # by which NumPy and torch refuse a shape or a dtype
        raise _blamed(error) from error
    raise BadValue(
        f"decoding gave a {type(result).__name__} of {array.dtype}, which no tensor holds",
        remedy="The function in decode= must return numbers, as an array, a tensor or lists.",
    )
