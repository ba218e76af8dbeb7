"""Reads any rows of one column into one array. Pixel columns have a module of their own."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from ..decode import numbers
from ..decode.options import BadValue, RawArray, torch_dtype
from ..decode.raw import copy_raw
from ..errors import ArgumentError, DataError
from ..plan.frames import FrameIndex
from ..store.block import as_index
from ..store.blocks import BlockStore
from ..store.context import ReadContext
from ..store.inline import Payloads
from ..store.resident import Resident


class Form(NamedTuple):
    """One frame of a column. Without a dtype, it is a Python object."""

    shape: tuple[int, ...]
    dtype: torch.dtype | None

    def __str__(self) -> str:
        return "list" if self.dtype is None else f"{str(self.dtype).removeprefix('torch.')} {self.shape}"


class Values(NamedTuple):
    """An array with a leading axis for the rows, or a list; and the rows that were masked as corrupt."""

    data: Any
    masked: np.ndarray | None = None


@dataclass(frozen=True)
class Site:
    """A column's place in a dataset. `forms` outlives the column, and travels to other processes."""

    name: str
    frames: FrameIndex
    forms: dict[str, Form]

    def error(self, row: Any, problem: object) -> DataError:
        return self.frames.row_error(self.name, int(row), str(problem))

    def first_rows(self) -> Iterator[int]:
        for start in range(0, len(self.frames), 256):
            yield from self.frames.rows(np.arange(start, min(start + 256, len(self.frames)))).tolist()


class Column(ABC):
    def __init__(self, site: Site):
        self.site = site

    def form(self, context: ReadContext) -> Form:
        if self.site.name not in self.site.forms:
            self.site.forms[self.site.name] = self._find_form(context)
        return self.site.forms[self.site.name]

    def _find_form(self, context: ReadContext) -> Form:
        return Form((), None)

    def chunk_rows(self) -> int:
        """How many rows to read at once when going through all of them."""
        shape, dtype = self.form(ReadContext())
        return 256 if dtype is None else min(max(1, 2**22 // max(1, math.prod(shape))), 2**16)

    @abstractmethod
    def read(self, rows: np.ndarray, skip: np.ndarray | None, context: ReadContext) -> Values:
        """The values of `rows`, in new memory. Slots marked in `skip` may hold anything, and raise nothing."""

    def prefetch(self, rows: np.ndarray, context: ReadContext) -> None:  # noqa: B027
        """Fetches what these rows need beyond their splits' blocks."""

    def pad_value(self, value: Any) -> Any:
        """A user's pad value as one frame of `read`'s result."""
        shape, dtype = self.form(ReadContext())
        if dtype is None:
            return value
        try:
            given = torch.as_tensor(np.array(value) if not isinstance(value, torch.Tensor) else value, device="cpu")
            frame = given.to(dtype)
            if dtype.is_floating_point or dtype.is_complex or frame.tolist() == given.tolist():
                return to_numpy(frame.broadcast_to(shape))
        except (TypeError, ValueError, RuntimeError):
            pass
        raise ArgumentError(
            f'pad_values["{self.site.name}"] is {str(value)[:60]}, which is no frame of {Form(shape, dtype)}. '
            "Give a number that the dtype holds, or an array of that shape."
        )


def to_numpy(tensor: torch.Tensor) -> np.ndarray:
    """NumPy has no bfloat16, so that travels as its bits."""
    return (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


def wanted_rows(rows: np.ndarray, skip: np.ndarray | None) -> list[int]:
    return sorted(set((rows if skip is None else rows[~skip]).tolist()))


def _spread(values: Sequence[Any], distinct: list[int], rows: np.ndarray) -> list[Any]:
    by_row = dict(zip(distinct, values, strict=True))
    return [by_row.get(row) for row in rows.tolist()]


class NumberColumn(Column):
    def __init__(self, site: Site, store: BlockStore):
        super().__init__(site)
        self._store = store
        self._kind = store.snapshot.arrow_type(site.name)
        self._dtype = np.dtype(numbers.number_dtype(self._kind))
        self._resident: Resident | None = None

    def _value(self, row: int, context: ReadContext) -> Any:
        ((block, (place,)),) = self._store.parts(self.site.name, [row], context)
        return block.array[place : place + 1]

    def _find_form(self, context: ReadContext) -> Form:
        if numbers.is_scalar(self._kind):
            return Form((), torch_dtype(self._dtype))
        for row in self.site.first_rows():
            if (shape := numbers.shape_of(self._value(row, context))) is not None:
                return Form(shape, torch_dtype(self._dtype))
        raise self.site.error(
            next(self.site.first_rows()),
            "the list is null or empty, here and in every frame. Leave the column out of columns=.",
        )

    def read(self, rows: np.ndarray, skip: np.ndarray | None, context: ReadContext) -> Values:
        shape = self.form(context).shape
        if self._resident is None:
            self._resident = Resident(self._store, shape, self._dtype)
        values, bad = self._resident.take(rows, self._gather, context)
        if bad is not None and (bad := bad if skip is None else bad & ~skip).any():
            row = int(rows[bad.argmax()])
            raise self.site.error(row, numbers.fault_of(self._value(row, context)[0].as_py(), shape))
        return Values(values)

    def _gather(self, rows: list[int], context: ReadContext) -> tuple[np.ndarray, np.ndarray]:
        shape = self.form(context).shape
        values, bad, at = np.empty((len(rows), *shape), self._dtype), np.zeros(len(rows), bool), 0
        for block, places in self._store.parts(self.site.name, rows, context):
            block_values, block_bad = block.view(numbers.to_numbers, shape)
            values[at : at + len(places)] = block_values[as_index(places)]
            if block_bad is not None:
                bad[at : at + len(places)] = block_bad[as_index(places)]
            at += len(places)
        return values, bad


class ObjectColumn(Column):
    """Strings, and whatever else no tensor holds."""

    def __init__(self, site: Site, store: BlockStore):
        super().__init__(site)
        self._store = store

    def read(self, rows: np.ndarray, skip: np.ndarray | None, context: ReadContext) -> Values:
        distinct = wanted_rows(rows, None)
        values = [
            (block.array, place)
            for block, places in self._store.parts(self.site.name, distinct, context)
            for place in places
        ]
        # Converted for each slot, so that no two samples share a list or dict.
        return Values([numbers.to_object(array[place]) for array, place in _spread(values, distinct, rows)])


class PayloadColumn(Column):
    """A column that is read from the bytes of each row."""

    def __init__(self, site: Site, payloads: Payloads):
        super().__init__(site)
        self._payloads = payloads

    def prefetch(self, rows: np.ndarray, context: ReadContext) -> None:
        self._payloads.prefetch(rows, context)


class BytesColumn(PayloadColumn):
    def read(self, rows: np.ndarray, skip: np.ndarray | None, context: ReadContext) -> Values:
        distinct = wanted_rows(rows, skip)
        values = [None if payload is None else bytes(payload) for payload in self._payloads.read(distinct, context)]
        return Values(_spread(values, distinct, rows))


class RawColumn(PayloadColumn):
    def __init__(self, site: Site, payloads: Payloads, options: RawArray):
        super().__init__(site, payloads)
        self._options = options
        self._dtype = options.dtype.newbyteorder("=")

    def _find_form(self, context: ReadContext) -> Form:
        return Form(tuple(self._options.shape), torch_dtype(self._dtype))

    def read(self, rows: np.ndarray, skip: np.ndarray | None, context: ReadContext) -> Values:
        distinct = wanted_rows(rows, skip)
        payloads = dict(zip(distinct, self._payloads.read(distinct, context), strict=True))
        out = context.allocate((len(rows), *self._options.shape), self._dtype)
        with context.timing("decode"):
            for slot, row in enumerate(rows.tolist()):
                try:
                    if row in payloads:
                        copy_raw(payloads[row], self._options, out[slot, ...])
                except BadValue as fault:
                    raise self.site.error(row, fault) from None
        return Values(out)

    def pad_value(self, value: Any) -> Any:
        if isinstance(value, bytes) and len(value) == self._options.nbytes:
            value = np.frombuffer(value, self._options.dtype).reshape(self._options.shape).astype(self._dtype)
        return super().pad_value(value)
