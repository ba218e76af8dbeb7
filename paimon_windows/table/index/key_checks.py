"""Checks that every read of a split gives the rows that were indexed, in the same order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from isal.isal_zlib import crc32

from ...errors import TableError
from ..snapshot import Snapshot, Split

_Bytes: TypeAlias = bytes | memoryview | pa.Buffer


class KeyCheck:
    """Sums up the keys of a split in their order, so that a later read can be held against the indexed one."""

    def __init__(self, keys: Sequence[str]):
        self._keys = keys
        self.state = [0] * (1 + 2 * len(keys))  # the row count, then two checksums for each key

    @property
    def rows(self) -> int:
        return self.state[0]

    def update(self, batch: pa.RecordBatch) -> None:
        self.state[0] += len(batch)
        for number, name in enumerate(self._keys):
            for slot, part in enumerate(_as_bytes(batch[name]), 1 + 2 * number):
                self.state[slot] = crc32(part, self.state[slot])


def _as_bytes(column: pa.Array) -> tuple[_Bytes, _Bytes]:
    """Two parts whose checksums do not depend on where batches end: numbers and nothing, or lengths and text."""
    if pa.types.is_floating(column.type) or pa.types.is_temporal(column.type):
        column = column.view(pa.type_for_alias(f"int{column.type.bit_width}"))
    if pa.types.is_integer(column.type):
        if column.null_count:
            column = column.fill_null(-1)
        return np.asarray(column, np.int64).data, b""

    if not pa.types.is_binary(column.type):
        column = column.cast(pa.string())
    texts = column.fill_null("")
    as_one_list = pa.ListArray.from_arrays([0, len(texts)], texts)
    joined = pc.binary_join(as_one_list, pa.scalar("", texts.type))[0]
    return np.asarray(pc.binary_length(texts)).data, joined.as_buffer()


@dataclass(frozen=True)
class IndexedSplit:
    split: Split
    check: list[int]  # the final state of a `KeyCheck`

    @property
    def rows(self) -> int:
        return self.check[0]


def require_same_rows(indexed: IndexedSplit, check: list[int], columns: list[str], snapshot: Snapshot) -> None:
    if check != indexed.check:
        raise TableError(
            f"{indexed.split.files[0]} of {snapshot.location} gave {check[0]:,} rows of {columns} that are not the "
            f"{indexed.rows:,} rows that were indexed.",
            remedy="If the file was changed in place, restore it or run `paimon-windows cache clear`.",
        )
