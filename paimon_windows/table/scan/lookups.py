"""The tables that are joined by key, such as that of the tasks. Each is held in memory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import closing

import numpy as np
import pyarrow as pa

from ..index.lookups import LookupIndex, joined_filter
from ..index.outlines import Outline, tested_columns
from ..joins import Join
from ..snapshot import Snapshot
from .splits import stream_split


def all_rows(snapshot: Snapshot, columns: Sequence[str]) -> pa.Table:
    """Of a small table. None of `columns` is a BLOB."""
    batches: list[pa.RecordBatch] = []
    for split in snapshot.plan(columns):
        with closing(stream_split(snapshot, split, columns)) as stream:
            batches += stream
    if not batches:
        return pa.schema({name: snapshot.arrow_type(name) for name in columns}).empty_table()
    return pa.Table.from_batches(batches)


class _OneBatch:
    """A `RowSource` of rows that have been read already."""

    def __init__(self, batch: pa.RecordBatch, name: str):
        self.name = name
        self.bounds = np.array([0, len(batch)])
        self._batch = batch

    def outline(self, outline: Outline, only: Sequence[int] | None = None) -> pa.Table:
        return outline(self._batch, 0, self.name)


class LookupInMemory:
    """`names` maps each column that it gives to the name that it has in the joined table."""

    def __init__(self, join: Join, snapshot: Snapshot, names: Mapping[str, str]):
        where = joined_filter(join, snapshot)
        columns = list(dict.fromkeys([*join.on, *names.values(), *tested_columns(where)]))
        table = all_rows(snapshot, columns)
        batch = pa.record_batch({name: table[name].combine_chunks() for name in columns})

        self.on = join.on
        self._index = LookupIndex(join, snapshot, where, _OneBatch(batch, str(snapshot.location)))
        self._values = {name: batch[stored] for name, stored in names.items()}

    def values(self, frames: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
        """For frames that have its keys. A key without a row gives nulls."""
        rows = self._index.rows_for([frames[key] for key in self.on])
        rows_or_nulls = pa.array(rows, mask=rows < 0)
        return {name: values.take(rows_or_nulls) for name, values in self._values.items()}
