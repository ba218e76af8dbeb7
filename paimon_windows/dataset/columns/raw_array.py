"""`RawArray`: the decoder of bytes that already are an array."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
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
        shape = arguments.integers("shape", [self.shape] if isinstance(self.shape, int) else self.shape, None)
        arguments.integers("shape", shape[shape[:1] == (-1,) :], 1)
        object.__setattr__(self, "shape", shape)
        try:
            dtype = numpy_dtype(self.dtype) if isinstance(self.dtype, torch.dtype) else np.dtype(self.dtype)
            torch_dtype(dtype.newbyteorder("="))
        except TypeError:
            raise ArgumentError(
                f'dtype must be a NumPy number type that torch has, such as "uint8" or ">u2", not {self.dtype!r}.'
            ) from None
        object.__setattr__(self, "dtype", dtype)
        if self.nbytes >= 2**31:
            raise ArgumentError(
                f"A RawArray must be under 2 GiB, and {self.shape} of {dtype} is {self.nbytes:,} bytes."
            )

    @property
    def nbytes(self) -> int:
        """Of a value or, if the shape starts with -1, of one of its items."""
        return abs(math.prod(self.shape)) * int(self.dtype.itemsize)

    def view(self, payload: Payload) -> np.ndarray:
        if payload is None:
            raise BadValue("the value is null. Fill it in, or leave the row out with where=.")
        varies = -1 in self.shape
        if len(payload) % self.nbytes if varies else len(payload) != self.nbytes:
            raise BadValue(
                f"it has {len(payload):,} bytes, but a RawArray of shape {self.shape} and dtype {self.dtype} has "
                f"{'a multiple of ' * varies}{self.nbytes:,}. Correct the shape or dtype in decode=."
            )
        return np.frombuffer(payload, self.dtype).reshape(self.shape)

    def open_column(self, stored: StoredColumn) -> Column:
        if -1 in self.shape:
            raise ArgumentError(
                f'decode["{stored.info.name}"] has a shape that starts with -1, but a batch needs one length.',
                remedy="Write Ragged(length, decode=RawArray(...)).",
            )
        return _RawColumn(stored, self)


class _RawColumn(FunctionColumn):
    is_slow = False

    def __init__(self, stored: StoredColumn, options: RawArray):
        super().__init__(stored.info, BytesColumn(stored.info, stored.require_payloads(), copies=False), options.view)
        self._options = options

    def _find_frame_spec(self) -> FrameSpec:
        return FrameSpec(tuple(self._options.shape), torch_dtype(self._options.dtype.newbyteorder("=")))

    def decoding(self) -> list[Any]:
        return [repr(self._options)]

    def pad_value(self, value: Any) -> Any:
        if isinstance(value, bytes) and len(value) == self._options.nbytes:
            value = self._options.view(value).astype(self._options.dtype.newbyteorder("="))
        return super().pad_value(value)
