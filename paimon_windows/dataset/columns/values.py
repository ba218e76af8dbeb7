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
from ...media.options import torch_dtype
from ...table import numbers
from ...table.lerobot import TOOL_CALLS
from .base import Column, ColumnInfo, FrameSpec, Values, spread, wanted_rows

_TEXT_BYTES = 32  # a guess


class NumberColumn(Column):
    def __init__(self, info: ColumnInfo, store: BlockStore):
        super().__init__(info)
        self._store = store
        self._kind = store.snapshot.arrow_type(info.stored)
        self._dtype = np.dtype(numbers.number_dtype(self._kind))
        self._resident: Resident | None = None

    def _value(self, row: int, hints: ReadHints) -> Any:
        ((block, (place,)),) = self._store.parts(self.info.stored, [row], hints)
        return block.array[place : place + 1]

    def footprints(self) -> list[Footprint]:
        shape = self.frame_spec().shape
        row_bytes = math.prod(shape) * self._dtype.itemsize + 4 * len(shape) * math.prod(shape[:-1])
        return [self._store.footprint(self.info.stored, Tier.SMALL, row_bytes)]

    def _find_frame_spec(self) -> FrameSpec:
        if numbers.is_scalar(self._kind):
            return FrameSpec((), torch_dtype(self._dtype))
        for row in self.info.first_rows():
            if (shape := numbers.shape_of(self._value(row, ReadHints()))) is not None:
                return FrameSpec(shape, torch_dtype(self._dtype))
        raise self.info.error(
            next(self.info.first_rows()),
            "the list is null or empty, here and in every frame. Leave the column out of columns=.",
        )

    def read(self, rows: np.ndarray, skip: np.ndarray | None, hints: ReadHints) -> Values:
        shape = self.frame_spec().shape
        if self._resident is None:
            self._resident = Resident(self._store, shape, self._dtype, self._cached_range)
        values, bad = self._resident.take(rows, self._gather, hints)
        if bad is not None and (bad := bad if skip is None else bad & ~skip).any():
            row = int(rows[bad.argmax()])
            raise self.info.error(row, self._fault_of(self._value(row, hints)[0].as_py()))
        return Values(values)

    def _from_block(self, block: Block, places: slice | np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """The frames at those places, and which of them are bad, if any may be."""
        values, bad = block.view(numbers.to_numbers, self.frame_spec().shape)
        return values[places], None if bad is None else bad[places]

    def _fault_of(self, value: Any) -> str:
        return numbers.fault_of(value, self.frame_spec().shape)

    def _cached_range(self, start: int, stop: int, hints: ReadHints) -> np.ndarray | None:
        pieces = []
        for block, places in self._store.cached_range(self.info.stored, start, stop):
            values, bad = self._from_block(block, places)
            if bad is not None and bad.any():
                return None
            pieces.append(values)
        return np.concatenate(pieces) if pieces else None

    def _gather(self, rows: list[int], hints: ReadHints) -> tuple[np.ndarray, np.ndarray]:
        shape = self.frame_spec().shape
        values, bad, at = np.empty((len(rows), *shape), self._dtype), np.zeros(len(rows), bool), 0
        for block, places in self._store.parts(self.info.stored, rows, hints):
            values[at : at + len(places)], block_bad = self._from_block(block, as_index(places))
            if block_bad is not None:
                bad[at : at + len(places)] = block_bad
            at += len(places)
        return values, bad


class ObjectColumn(Column):
    """Strings, and whatever else no tensor holds."""

    is_tensor = False

    def __init__(self, info: ColumnInfo, store: BlockStore):
        super().__init__(info)
        self._store = store

    def footprints(self) -> list[Footprint]:
        is_nested = pa.types.is_nested(self._store.snapshot.arrow_type(self.info.stored))
        return [self._store.footprint(self.info.stored, Tier.SMALL, None if is_nested else _TEXT_BYTES)]

    def read(self, rows: np.ndarray, skip: np.ndarray | None, hints: ReadHints) -> Values:
        distinct = wanted_rows(rows, None)
        values = [
            (block.array, place)
            for block, places in self._store.parts(self.info.stored, distinct, hints)
            for place in places
        ]
        # Converted for each slot, so that no two samples share a list or dict.
        return Values([numbers.to_object(array[place]) for array, place in spread(values, distinct, rows)])


class LanguageColumn(ObjectColumn):
    """Lists of messages, as they were imported from LeRobot."""

    def read(self, rows: np.ndarray, skip: np.ndarray | None, hints: ReadHints) -> Values:
        values = super().read(rows, skip, hints)
        for message in (message for messages in values.data for message in messages or ()):
            message[TOOL_CALLS] = message[TOOL_CALLS] and list(map(json.loads, message[TOOL_CALLS]))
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

    def read(self, rows: np.ndarray, skip: np.ndarray | None, hints: ReadHints) -> Values:
        distinct = wanted_rows(rows, skip)
        values = self._payloads.read(distinct, hints)
        if self._copies:
            values = [None if payload is None else bytes(payload) for payload in values]
        return Values(spread(values, distinct, rows))
