"""Some splits of a table as one sequence of rows, which can be outlined."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ...cache.disk import DiskCache
from ...plan.frames import bounds_of
from ...table.index.key_checks import IndexedSplit, require_same_rows
from ...table.index.outlines import Outline
from ...table.snapshot import Snapshot, Split
from .cached_outlines import CachedOutline, bundles_of


class Indexer:
    """Outlines some splits. The first outline counts their rows, and every later read must give the same `keys`.

    `spare` is a cheap column, which is read where nothing else would be.
    """

    def __init__(self, snapshot: Snapshot, disk: DiskCache, keys: list[str], splits: Sequence[Split], spare: str):
        self.name = f"snapshot {snapshot.version.snapshot_id} of {snapshot.location}"
        self.indexed: list[IndexedSplit] = []
        self.all_indexed: list[IndexedSplit] = []  # with those that `narrow` has left out
        self._snapshot = snapshot
        self._disk = disk
        self._keys = keys
        self._splits = splits
        self._bundles = bundles_of(splits)  # `narrow` leaves them, so that other selections share their entries
        self._spare = spare

    @property
    def bounds(self) -> np.ndarray:
        return bounds_of(np.array([each.rows for each in self.indexed], np.int64))

    def narrow(self, numbers: Sequence[int]) -> None:
        """Leaves only those splits, through which rows then count."""
        self.indexed = [self.indexed[number] for number in numbers]
        self._splits = [each.split for each in self.indexed]

    def outline(self, outline: Outline, only: Sequence[int] | None = None) -> pa.Table:
        """Its lines for all splits, or `only` for some. Rows count through all."""
        numbers = list(range(len(self._splits)) if only is None else only)
        columns = list(dict.fromkeys([*self._keys, *outline.columns])) or [self._spare]
        cached = CachedOutline(outline, self._snapshot, self._disk, self._keys, columns)
        found = cached.of([self._splits[number] for number in numbers], self._bundles)

        if not self.indexed:
            self.indexed = [each.indexed for each in found]
            self.all_indexed = self.indexed
        for number, each in zip(numbers, found, strict=True):
            require_same_rows(self.indexed[number], each.indexed.check, outline.columns, self._snapshot)

        lines = cached.joined([each.lines for each in found])
        split_starts = self.bounds[numbers].repeat([len(each.lines) for each in found])
        rows = np.asarray(lines["row"], np.int64) + split_starts
        return lines.drop_columns("row").append_column("row", pa.array(rows))
