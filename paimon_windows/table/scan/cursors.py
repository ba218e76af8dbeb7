"""Chosen rows of some splits. A split can only be read from its start, so each has a cursor that stays where it is."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ...errors import TableError
from ..snapshot import Snapshot, Split
from .side_files import SectionedDescriptors
from .splits import stream_split

_MOST_OPEN_SPLITS = 16


class RowReader:
    """Reads each split once if its rows are asked for in about their order, and holds one batch of each open split."""

    def __init__(self, snapshot: Snapshot, columns: Sequence[str], keys_only: bool = False):
        self._snapshot = snapshot
        self._columns = columns
        self._keys_only = keys_only
        self._cursors: dict[str, _SplitCursor] = {}  # by the split's key, the least recently used first

    def take(self, splits: Sequence[Split], numbers: np.ndarray, positions: np.ndarray) -> pa.Table:
        """Row `i` is the one at `positions[i]` of `splits[numbers[i]]`. There is at least one, and none comes twice."""
        order = np.lexsort((positions, numbers))
        used, starts = np.unique(numbers[order], return_index=True)
        used_splits = [splits[number] for number in used.tolist()]
        self._close_finished(unless={split.key for split in used_splits})

        parts = []
        for split, wanted in zip(used_splits, np.split(positions[order], starts[1:]), strict=True):
            parts.append(self._cursor(split).take(wanted))
        rows = pa.concat_tables(parts)

        is_in_stored_order = (np.diff(order) > 0).all()
        if is_in_stored_order:
            return rows
        return rows.take(np.argsort(order))

    def _cursor(self, split: Split) -> _SplitCursor:
        cursor = self._cursors.pop(split.key, None)
        if cursor is None:
            cursor = _SplitCursor(self._snapshot, split, self._columns, self._keys_only)
        self._cursors[split.key] = cursor
        if len(self._cursors) > _MOST_OPEN_SPLITS:
            oldest = next(iter(self._cursors))
            self._cursors.pop(oldest).close()
        return cursor

    def _close_finished(self, unless: set[str]) -> None:
        for key, cursor in list(self._cursors.items()):
            if cursor.has_given_last_row and key not in unless:
                self._cursors.pop(key).close()

    def close(self) -> None:
        while self._cursors:
            _, cursor = self._cursors.popitem()
            cursor.close()


class _SplitCursor:
    """Goes on from the batch that it holds, and starts again for rows that lie before that."""

    def __init__(self, snapshot: Snapshot, split: Split, columns: Sequence[str], keys_only: bool):
        self._snapshot = snapshot
        self._split = split
        self._columns = columns
        self._keys_only = keys_only
        # pypaimon would open every side file of the split for these.
        self._sectioned = {
            name: SectionedDescriptors(snapshot, split, name) for name in columns if name in split.sectioned
        }
        self.has_given_last_row = False
        self._start_reading()

    def _start_reading(self) -> None:
        streamed = [name for name in self._columns if name not in self._sectioned]
        self._batches = stream_split(self._snapshot, self._split, streamed, self._keys_only)
        self._batch = pa.record_batch({})
        self._start = 0  # the position of the batch's first row

    @property
    def _stop(self) -> int:
        return self._start + len(self._batch)

    def take(self, positions: np.ndarray) -> pa.Table:
        """`positions` are sorted and distinct."""
        if positions[0] < self._start:
            self.close()
            self._start_reading()

        parts = []
        rest = positions
        while len(rest):
            while rest[0] >= self._stop:
                self._advance()
            count = rest.searchsorted(self._stop)
            parts.append(_rows_at(self._batch, rest[:count] - self._start))
            rest = rest[count:]
        self.has_given_last_row = positions[-1] + 1 >= self._split.stored_rows

        rows = pa.Table.from_batches(parts)
        for name, descriptors in self._sectioned.items():
            rows = rows.append_column(name, descriptors.take(positions))
        return rows.select(self._columns)

    def _advance(self) -> None:
        batch = next(self._batches, None)
        if batch is None:
            raise TableError(f"{self._split.files[0]} has fewer rows than a moment ago.", remedy="Restore the file.")
        self._start = self._stop
        self._batch = batch

    def close(self) -> None:
        self._batches.close()


def _rows_at(batch: pa.RecordBatch, places: np.ndarray) -> pa.RecordBatch:
    """Without a copy if they are neighbours."""
    first = int(places[0])
    are_neighbours = places[-1] - first == len(places) - 1
    if are_neighbours:
        return batch.slice(first, len(places))
    return batch.take(places)
