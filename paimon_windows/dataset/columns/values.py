"""Columns whose values lie in the table as they are: numbers, lists of numbers, text and bytes."""

from __future__ import annotations

import json
import math
from typing import Any

import numpy as np
import pyarrow as pa

from ...cache.demands import Footprint
from ...cache.policy import Tier
from ...cache.store.block import Block, as_index
from ...cache.store.blocks import BlockStore
from ...cache.store.hints import ReadHints
from ...cache.store.inline import Payloads
from ...cache.store.resident import Resident
from ...errors import DataError
from ...media.options import torch_dtype
from ...plan.frames import Ranges
from ...table import numbers
from ...table.lerobot import TOOL_CALLS
from .base import Column, ColumnInfo, FrameSpec, Values, spread, wanted_rows

_TEXT_BYTES = 32  # a guess


class NumberColumn(Column):
    """Numbers, and lists of numbers that have one shape in all frames."""

    def __init__(self, info: ColumnInfo, store: BlockStore):
        super().__init__(info)
        self._store = store
        self._kind = store.snapshot.arrow_type(info.stored)
        self._dtype = np.dtype(numbers.number_dtype(self._kind))
        self._resident: Resident | None = None

    def _value(self, row: int, hints: ReadHints) -> pa.Array:
        """An array of that one row."""
        ((block, (place,)),) = self._store.parts(self.info.stored, [row], hints)
        return block.array[place : place + 1]

    def footprints(self) -> list[Footprint]:
        shape = self.frame_spec().shape
        offset_bytes = 4 * len(shape) * math.prod(shape[:-1])  # at most, of Arrow's lists
        row_bytes = math.prod(shape) * self._dtype.itemsize + offset_bytes
        return [self._store.footprint(self.info.stored, Tier.SMALL, row_bytes)]

    def _find_frame_spec(self) -> FrameSpec:
        if numbers.is_scalar(self._kind):
            return FrameSpec((), torch_dtype(self._dtype))
        for row in self.info.first_rows():
            shape = numbers.shape_of(self._value(row, ReadHints()))
            if shape is not None:
                return FrameSpec(shape, torch_dtype(self._dtype))
        raise self.info.error(
            next(self.info.first_rows()),
            "the list is null or empty, here and in every frame.",
            remedy="Leave the column out of columns=.",
        )

    def read(self, rows: np.ndarray, skip: np.ndarray | None, hints: ReadHints) -> Values:
        shape = self.frame_spec().shape
        if self._resident is None:
            self._resident = Resident(self._store, shape, self._dtype, self._cached_range)
        values, is_bad = self._resident.take(rows, self._gather, hints)
        if is_bad is not None:
            self._refuse_bad_rows(rows, is_bad, skip, hints)
        return Values(values)

    def _refuse_bad_rows(self, rows: np.ndarray, is_bad: np.ndarray, skip: np.ndarray | None, hints: ReadHints) -> None:
        if skip is not None:
            is_bad = is_bad & ~skip
        if is_bad.any():
            row = int(rows[is_bad.argmax()])
            raise self._error_at(row, self._value(row, hints)[0].as_py())

    def _from_block(self, block: Block, places: slice | np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """The frames at those places, and which of them are bad, if any may be."""
        values, is_bad = block.view(numbers.to_numbers, self.frame_spec().shape)
        if is_bad is None:
            return values[places], None
        return values[places], is_bad[places]

    def _error_at(self, row: int, value: Any) -> DataError:
        """For a row that `_from_block` has found bad, and its value as Python has it."""
        cause, remedy = numbers.fault_and_remedy(value, self.frame_spec().shape)
        return self.info.error(row, cause, remedy=remedy)

    def _cached_range(self, start: int, stop: int, hints: ReadHints) -> np.ndarray | None:
        """The frames of those rows, if the cache has them all and none is bad."""
        pieces = []
        for block, places in self._store.cached_range(self.info.stored, start, stop):
            values, is_bad = self._from_block(block, places)
            if is_bad is not None and is_bad.any():
                return None
            pieces.append(values)
        if not pieces:
            return None
        return np.concatenate(pieces)

    def _gather(self, rows: list[int], hints: ReadHints) -> tuple[np.ndarray, np.ndarray]:
        """The frames of sorted, distinct rows, and which of them are bad."""
        values = np.empty((len(rows), *self.frame_spec().shape), self._dtype)
        is_bad = np.zeros(len(rows), bool)
        start = 0
        for block, places in self._store.parts(self.info.stored, rows, hints):
            stop = start + len(places)
            frames, are_bad = self._from_block(block, as_index(places))
            values[start:stop] = frames
            if are_bad is not None:
                is_bad[start:stop] = are_bad
            start = stop
        return values, is_bad


class ObjectColumn(Column):
    """Strings, and whatever else no tensor holds."""

    is_tensor = False

    def __init__(self, info: ColumnInfo, store: BlockStore):
        super().__init__(info)
        self._store = store

    def footprints(self) -> list[Footprint]:
        if pa.types.is_nested(self._store.snapshot.arrow_type(self.info.stored)):
            return [self._store.footprint(self.info.stored, Tier.SMALL)]  # which goes by a sample
        return [self._store.footprint(self.info.stored, Tier.SMALL, _TEXT_BYTES)]

    def read(self, rows: np.ndarray, skip: np.ndarray | None, hints: ReadHints) -> Values:
        distinct = wanted_rows(rows, None)
        scalars = []
        for block, places in self._store.parts(self.info.stored, distinct, hints):
            scalars += [block.array[place] for place in places]
        # Converted for each slot, so that no two samples share a list or dict.
        return Values([numbers.to_object(scalar) for scalar in spread(scalars, distinct, rows)])


class LanguageColumn(ObjectColumn):
    """Lists of messages, as they were imported from LeRobot."""

    def read(self, rows: np.ndarray, skip: np.ndarray | None, hints: ReadHints) -> Values:
        values = super().read(rows, skip, hints)
        for messages in values.data:
            for message in messages or ():
                if message[TOOL_CALLS]:  # which are stored as JSON
                    message[TOOL_CALLS] = [json.loads(call) for call in message[TOOL_CALLS]]
        return values


class BytesColumn(Column):
    """The bytes of a binary column. Unless it `copies`, they are views that must not be kept."""

    is_tensor = False

    def __init__(self, info: ColumnInfo, payloads: Payloads, copies: bool = True):
        super().__init__(info)
        self._payloads = payloads
        self._copies = copies

    def prefetch(self, rows: np.ndarray) -> None:
        self._payloads.prefetch(rows)

    def footprints(self) -> list[Footprint]:
        return self._payloads.footprints()

    def frame_entries(self, frames: Ranges) -> set[str]:
        return self._payloads.frame_entries(frames)

    def read(self, rows: np.ndarray, skip: np.ndarray | None, hints: ReadHints) -> Values:
        distinct = wanted_rows(rows, skip)
        values = self._payloads.read(distinct, hints)
        if self._copies:
            values = [None if payload is None else bytes(payload) for payload in values]
        return Values(spread(values, distinct, rows))
