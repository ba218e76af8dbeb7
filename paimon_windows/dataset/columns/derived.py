"""The columns that `derive` has made. Each reads back as it was given, whichever form the table keeps it in."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ...cache.demands import Footprint
from ...cache.store.blocks import BlockStore
from ...cache.store.hints import ReadHints
from ...cache.store.inline import Payload, Payloads
from ...errors import DataError, TableError
from ...plan.frames import Ranges
from ...table.derived_columns import DerivedValues, LaterFormat
from ...table.filter_syntax import quoted
from ...table.snapshot import Snapshot
from .base import Column, ColumnInfo, FrameSpec, Values, WrappingColumn, bits_dtype, to_numpy
from .decoders import StoredColumn
from .values import BytesColumn, NumberColumn, ObjectColumn

NOT_DERIVED = "derive has not computed it yet, in this version of the table."


def derive_again(argument: str, column: str) -> str:
    """The remedy for `NOT_DERIVED`. `argument` takes the filter that leaves such frames out."""
    return (
        "Run derive again, on all of its ranks, and open the dataset once all have finished. Or take only the frames "
        f'that have a value, with {argument}="{quoted(column)} IS NOT NULL".'
    )


def require_readable(snapshot: Snapshot, columns: Sequence[str]) -> None:
    for name in columns:
        derivation = snapshot.derivations.get(name)
        if isinstance(derivation, LaterFormat):
            raise TableError(
                f"Column {name!r} of {snapshot.location} was derived by a later release, in the format "
                f"{derivation.name}.",
                remedy="Upgrade paimon-windows, or leave the column out.",
            )


def _not_derived(info: ColumnInfo, row: int) -> DataError:
    return info.error(row, NOT_DERIVED, remedy=derive_again("where", info.stored))


def _frame_spec(derivation: DerivedValues) -> FrameSpec:
    return FrameSpec(derivation.shape, getattr(torch, derivation.dtype))


@dataclass(frozen=True)
class AsDerived:
    """The default in `decode=` for a derived BLOB column, which has bytes or arrays."""

    def open_column(self, stored: StoredColumn) -> Column:
        return stored.values


class DerivedPayloads(Payloads):
    """The bytes of a derived BLOB column, where a null is an error."""

    def __init__(self, info: ColumnInfo, inner: Payloads):
        self._info = info
        self._inner = inner

    def read(self, rows: list[int], hints: ReadHints) -> Sequence[Payload]:
        payloads = self._inner.read(rows, hints)
        for row, payload in zip(rows, payloads, strict=True):
            if payload is None:
                raise _not_derived(self._info, row)
        return payloads

    def prefetch(self, rows: np.ndarray) -> None:
        self._inner.prefetch(rows)

    def footprints(self) -> list[Footprint]:
        return self._inner.footprints()

    def frame_entries(self, frames: Ranges) -> set[str]:
        return self._inner.frame_entries(frames)


class DerivedArrays(WrappingColumn):
    """Large arrays, each of which is a BLOB of its bytes."""

    def __init__(self, info: ColumnInfo, payloads: Payloads, derivation: DerivedValues):
        super().__init__(info, BytesColumn(info, payloads, copies=False))
        self._derivation = derivation

    def _find_frame_spec(self) -> FrameSpec:
        return _frame_spec(self._derivation)

    def read(self, rows: np.ndarray, skip: np.ndarray | None, hints: ReadHints) -> Values:
        shape, dtype = self.frame_spec()
        assert dtype is not None
        out = hints.allocate((len(rows), *shape), bits_dtype(dtype))
        size = math.prod(shape) * out.itemsize
        memory = out.reshape(-1).view(np.uint8).data
        for slot, payload in enumerate(self._inner.read(rows, skip, hints).data):
            if payload is None:  # its slot is skipped
                continue
            if len(payload) != size:
                raise self.info.error(
                    rows[slot],
                    f"it has {len(payload):,} bytes, but the column was derived as {self.frame_spec()}, of {size:,}.",
                    remedy="Another program has changed it. Derive it again with overwrite=True.",
                )
            memory[slot * size : (slot + 1) * size] = payload
        return Values(out)


class DerivedNumbers(NumberColumn):
    """Single numbers and small arrays, which the table may keep in a wider type."""

    def __init__(self, info: ColumnInfo, store: BlockStore, derivation: DerivedValues):
        super().__init__(info, store)
        self._derivation = derivation

    def _find_frame_spec(self) -> FrameSpec:
        return _frame_spec(self._derivation)

    def read(self, rows: np.ndarray, skip: np.ndarray | None, hints: ReadHints) -> Values:
        stored = super().read(rows, skip, hints).data
        dtype = self.frame_spec().dtype
        assert dtype is not None
        if dtype == torch.bfloat16:
            return Values(to_numpy(torch.from_numpy(stored).to(dtype)))
        return Values(stored.astype(bits_dtype(dtype), copy=False))

    def _error_at(self, row: int, value: Any) -> DataError:
        if value is None and self._derivation.is_idle_marks:
            return self.info.error(row, "its episode is not marked yet.", remedy="Run `mark-idle` again.")
        if value is None:
            return _not_derived(self.info, row)
        return super()._error_at(row, value)


class DerivedTexts(ObjectColumn):
    def read(self, rows: np.ndarray, skip: np.ndarray | None, hints: ReadHints) -> Values:
        values = super().read(rows, skip, hints)
        for slot, text in enumerate(values.data):
            is_skipped = skip is not None and skip[slot]
            if text is None and not is_skipped:
                raise _not_derived(self.info, int(rows[slot]))
        return values
