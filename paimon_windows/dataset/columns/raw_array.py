"""`RawArray`: the decoder of bytes that already are an array."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from ... import arguments
from ...cache.store.inline import Payload
from ...errors import ArgumentError
from ...media.options import BadValue, numpy_dtype, torch_dtype
from .base import Column, FrameSpec
from .decoders import StoredColumn
from .functions import FunctionColumn
from .values import BytesColumn


@dataclass(frozen=True)
class RawArray:
    """A column whose bytes are an array of `shape` in C order, read to `(F, *shape)`.

    `dtype` is a NumPy spelling, so `">u2"` is big-endian. Tensors come in the machine's byte order. Inside a `Ragged`,
    the shape starts with -1.
    """

    shape: Sequence[int]
    dtype: Any = "uint8"

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", _checked_shape(self.shape))
        object.__setattr__(self, "dtype", _checked_dtype(self.dtype))
        if self.nbytes >= 2**31:
            raise ArgumentError(
                f"A RawArray must be under 2 GiB, and {self.shape} of {self.dtype} is {self.nbytes:,} bytes.",
                remedy="Give the shape of one frame.",
            )

    @property
    def nbytes(self) -> int:
        """Of a value or, if the shape starts with -1, of one of its items."""
        return abs(math.prod(self.shape)) * int(self.dtype.itemsize)

    def view(self, payload: Payload) -> np.ndarray:
        if payload is None:
            raise BadValue("the value is null", remedy="Fill it in, or leave the row out with where=.")
        if -1 in self.shape:
            if len(payload) % self.nbytes:
                raise self._wrong_size(len(payload), f"a multiple of {self.nbytes:,}")
        elif len(payload) != self.nbytes:
            raise self._wrong_size(len(payload), f"{self.nbytes:,}")
        return np.frombuffer(payload, self.dtype).reshape(self.shape)

    def _wrong_size(self, size: int, expected: str) -> BadValue:
        return BadValue(
            f"it has {size:,} bytes, but a RawArray of shape {self.shape} and dtype {self.dtype} has {expected}",
            remedy="Correct the shape or dtype in decode=.",
        )

    def open_column(self, stored: StoredColumn) -> Column:
        if -1 in self.shape:
            raise ArgumentError(
                f'decode["{stored.info.name}"] has a shape that starts with -1, but a batch needs one length.',
                remedy="Write Ragged(length, decode=RawArray(...)).",
            )
        return _RawColumn(stored, self)


def _checked_shape(given: Sequence[int] | int) -> tuple[int, ...]:
    if isinstance(given, int):
        given = [given]
    shape = arguments.integers("shape", given, None)
    fixed_sizes = shape
    if shape[:1] == (-1,):
        fixed_sizes = shape[1:]
    arguments.integers("shape", fixed_sizes, 1)
    return shape


def _checked_dtype(given: npt.DTypeLike | torch.dtype) -> np.dtype:
    try:
        if isinstance(given, torch.dtype):
            dtype = numpy_dtype(given)
        else:
            dtype = np.dtype(given)
        torch_dtype(dtype.newbyteorder("="))
    except TypeError:  # from NumPy or from torch, whichever lacks it
        raise ArgumentError(
            f'dtype must be a NumPy number type that torch has, such as "uint8" or ">u2", not {given!r}.',
            remedy="Name the type in which the bytes were written.",
        ) from None
    return dtype


class _RawColumn(FunctionColumn):
    is_slow = False

    def __init__(self, stored: StoredColumn, options: RawArray):
        payloads = BytesColumn(stored.info, stored.require_payloads(), copies=False)
        super().__init__(stored.info, payloads, options.view)
        self._options = options

    def _find_frame_spec(self) -> FrameSpec:
        return FrameSpec(tuple(self._options.shape), torch_dtype(self._options.dtype.newbyteorder("=")))

    def decoding(self) -> list[object]:
        return [repr(self._options)]

    def pad_value(self, value: object) -> object:
        if isinstance(value, bytes) and len(value) == self._options.nbytes:
            value = self._options.view(value).astype(self._options.dtype.newbyteorder("="))
        return super().pad_value(value)
