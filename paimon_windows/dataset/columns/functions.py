"""A column whose frames a function makes, from one stored value at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from ... import runtime
from ...cache.store.hints import ReadHints
from ...media.options import BadValue, numpy_dtype, torch_dtype
from .base import Column, ColumnInfo, DerivedColumn, FrameSpec, Values, to_numpy


class Result(NamedTuple):
    """What the function has made of one row, and the slots of the batch that want it."""

    row: int
    slots: list[int]
    array: np.ndarray
    dtype: torch.dtype


class FunctionColumn(DerivedColumn):
    is_slow = True

    def __init__(self, info: ColumnInfo, inner: Column, function: Callable[[Any], Any]):
        super().__init__(info, inner)
        self._function = function

    def decoding(self) -> list[Any] | None:
        return None  # nothing tells one function from another

    def results(self, rows: np.ndarray, skip: np.ndarray | None, hints: ReadHints) -> Iterator[Result]:
        slots: dict[int, list[int]] = {}
        for slot, row in enumerate(rows.tolist()):
            if skip is None or not skip[slot]:
                slots.setdefault(row, []).append(slot)
        values = self._inner.read(np.array(list(slots)), None, replace(hints, pool=None)).data if slots else ()
        for row, value in zip(slots, values, strict=True):
            runtime.check()
            try:
                array, dtype = _as_array(self._function(value))
            except BadValue as fault:
                raise self.info.error(row, fault) from None
            except Exception as error:
                problem = f"the function in decode= raised {type(error).__name__}: {str(error).rstrip('.')}."
                raise self.info.error(row, f"{problem} Mend it, or leave the row out with where=.") from error
            yield Result(row, slots[row], array, dtype)

    def _find_frame_spec(self) -> FrameSpec:
        (first,) = self.results(np.array([next(self.info.first_rows())]), None, ReadHints())
        return FrameSpec(first.array.shape, first.dtype)

    def allocate(self, count: int, hints: ReadHints) -> np.ndarray:
        shape, dtype = self.frame_spec()
        assert dtype is not None
        return hints.allocate((count, *shape), numpy_dtype(torch.int16 if dtype == torch.bfloat16 else dtype))

    def read(self, rows: np.ndarray, skip: np.ndarray | None, hints: ReadHints) -> Values:
        frame_spec, out = self.frame_spec(), self.allocate(len(rows), hints)
        with runtime.timing("decode"):
            for row, slots, array, dtype in self.results(rows, skip, hints):
                if (array.shape, dtype) != frame_spec:
                    raise self.info.error(
                        row,
                        f"the function in decode= gave {FrameSpec(array.shape, dtype)}, but {frame_spec} for the "
                        "column's first frame. Make all alike or, if only the first axis varies, use "
                        "Ragged(length, decode=function).",
                    )
                for slot in slots:
                    out[slot] = array
        return Values(out)


def _as_array(result: Any) -> tuple[np.ndarray, torch.dtype]:
    if isinstance(result, torch.Tensor):
        return to_numpy(result.detach().cpu()), result.dtype
    array = np.asarray(result)
    if array.dtype.kind not in "biufc":
        raise BadValue(
            f"decoding gave a {type(result).__name__} of {array.dtype}, which no tensor holds. The function in decode= "
            "must return numbers, as an array, a tensor or lists."
        )
    return array, torch_dtype(array.dtype.newbyteorder("="))
