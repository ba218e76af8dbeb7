"""The rules of a lookup: which of its rows count, and the one row that each key has."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ...errors import ArgumentError, DataError
from .. import filter_syntax
from ..filters import Filter
from ..join_keys import KeyNumbers, spell_key
from ..joins import Join
from ..snapshot import Snapshot
from .outlines import RowSource, Spans


def joined_filter(join: Join, snapshot: Snapshot) -> Filter | None:
    """What selects the rows of a joined table, be it a lookup or a stream."""
    if join.source.episodes is not None:
        raise ArgumentError(
            f"The joined table {snapshot.location} has episodes=.",
            remedy="Give those to the dataset's own Source, or select the joined rows with where=.",
        )
    if join.source.where is None:
        return None
    return filter_syntax.parse("where", join.source.where, snapshot.column_names, snapshot.arrow_type)


class LookupIndex:
    """Finds the row of a key. Rows that fail `where`, or that have a null in their key, match nothing.

    `rows` has those that remain, in the table's order, and `keys` their values of `join.on`.
    """

    def __init__(self, join: Join, snapshot: Snapshot, where: Filter | None, source: RowSource):
        if where is None:
            outline = Spans(join.on)
            lines = source.outline(outline)
        else:
            outline = Spans(join.on, [where])
            lines = source.outline(outline)
            lines = lines.filter(lines["test 0"])
        lines = lines.drop_null()

        self.keys = outline.values_in(lines)
        self.rows = np.asarray(lines["row"], np.int64)
        self._key_numbers = KeyNumbers(self.keys)
        self._refuse_duplicates(join, snapshot, np.asarray(lines["length"], np.int64))

        # It has one more entry than there are keys, so that the number -1 of an unknown key gives the row -1.
        self._row_by_number = np.full(len(self.rows) + 1, -1)
        self._row_by_number[self._key_numbers.numbers] = self.rows

    def _refuse_duplicates(self, join: Join, snapshot: Snapshot, lengths: np.ndarray) -> None:
        numbers = self._key_numbers.numbers
        counts = np.bincount(numbers, lengths)[numbers]
        is_repeated = counts > 1
        if is_repeated.any():
            at = int(is_repeated.argmax())
            raise DataError(
                f"{snapshot.location} has {counts[at]:.0f} rows with {spell_key(join.on, self.keys, at)}, and a "
                "lookup takes one for each key.",
                join.on[0],
                self.keys[0][at].as_py(),
                remedy="Remove the duplicates, select one with where=, or join it as a stream by time_key=.",
            )

    def rows_for(self, keys: Sequence[pa.Array]) -> np.ndarray:
        """The row of each key, or -1 if it has none."""
        return self._row_by_number[self._key_numbers.find(keys)]
