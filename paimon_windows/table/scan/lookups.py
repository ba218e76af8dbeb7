"""The tables that are joined by key, such as that of the tasks. Each is held in memory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from ...errors import ArgumentError, DataError
from .. import filter_syntax
from ..join_keys import KeyNumbers, spell_key
from ..joins import Join
from ..snapshot import Snapshot


def all_rows(snapshot: Snapshot, columns: Sequence[str]) -> pa.Table:
    """Of a small table. None of `columns` is a BLOB."""
    schema = pa.schema({name: snapshot.arrow_type(name) for name in columns})
    batches = [batch for split in snapshot.plan(columns) for batch in snapshot.read(split, columns, 256)]
    return pa.Table.from_batches(batches) if batches else schema.empty_table()


class LookupInMemory:
    """`names` maps each column that it gives to the name that it has in the joined table."""

    def __init__(self, join: Join, snapshot: Snapshot, names: Mapping[str, str]):
        if join.source.episodes is not None:
            raise ArgumentError(
                f"The joined table {snapshot.location} has episodes=.", remedy="Select its rows with where=."
            )
        text = join.source.where
        where = filter_syntax.parse("where", text, snapshot.column_names, snapshot.arrow_type) if text else None
        rows = all_rows(snapshot, list(dict.fromkeys([*join.on, *names.values(), *(where.columns if where else ())])))
        rows = rows.filter(where.mask(rows)) if where else rows
        for key in join.on:
            rows = rows.filter(rows[key].is_valid())
        keys = [rows[key].combine_chunks() for key in join.on]
        self.on, self._keys = join.on, KeyNumbers(keys)
        if len(self._keys) < len(rows):
            at = int(np.bincount(self._keys.numbers)[self._keys.numbers].argmax())
            raise DataError(
                f"{snapshot.location} has several rows with {spell_key(join.on, keys, at)}, and a lookup takes one "
                "for each key.",
                remedy="Remove the duplicates, or select one with where=.",
            )
        by_key = np.argsort(self._keys.numbers)
        self._values = {name: rows[stored].take(by_key).combine_chunks() for name, stored in names.items()}

    def values(self, rows: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
        """For rows that have its keys. A key without a row gives nulls."""
        numbers = self._keys.find([rows[key] for key in self.on])
        return {name: values.take(pa.array(numbers, mask=numbers < 0)) for name, values in self._values.items()}
