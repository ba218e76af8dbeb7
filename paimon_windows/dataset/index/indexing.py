"""Streams a few columns of each split into an outline, once per node."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import closing
from functools import partial

import numpy as np
import pyarrow as pa

from ... import runtime
from ...cache.disk import DiskCache
from ...cache.policy import entry_name
from ...cache.store.block import read_table, write_table
from ...digests import digest
from ...plan.frames import bounds_of
from ...table.index.key_checks import IndexedSplit, KeyCheck, require_same_rows
from ...table.index.outlines import FrameRuns, Outline
from ...table.snapshot import Snapshot, Split


class Indexer:
    """Outlines some splits. The first outline counts their rows, and every later read must give the same `keys`.

    `spare` is a cheap column, which is read where nothing else would be.
    """

    def __init__(self, snapshot: Snapshot, disk: DiskCache, keys: list[str], splits: Sequence[Split], spare: str):
        self.name = f"snapshot {snapshot.version.snapshot_id} of {snapshot.location}"
        self.indexed: list[IndexedSplit] = []
        self._snapshot = snapshot
        self._disk = disk
        self._keys = keys
        self._splits = splits
        self._spare = spare

    @property
    def bounds(self) -> np.ndarray:
        return bounds_of(np.array([each.rows for each in self.indexed], np.int64))

    def narrow(self, numbers: Sequence[int]) -> None:
        """From now on there are only those splits, and rows count through them."""
        self.indexed = [self.indexed[number] for number in numbers]
        self._splits = [each.split for each in self.indexed]

    def outline(self, outline: Outline, only: Sequence[int] | None = None) -> pa.Table:
        """Its lines for all splits, or `only` for some. Rows count through all."""
        numbers = range(len(self._splits)) if only is None else only
        splits = [self._splits[number] for number in numbers]
        found = {split.key: self._cached(outline, split) for split in splits}
        missing = [split for split in splits if found[split.key] is None]
        build, rows = partial(self._build, outline), sum(split.stored_rows for split in missing)
        built = iter(runtime.each(build, missing, self._snapshot.useful_threads, "Indexing", rows))
        results = [found[split.key] or next(built) for split in splits]
        self.indexed = self.indexed or [indexed for indexed, _ in results]
        for number, (indexed, _) in zip(numbers, results, strict=True):
            require_same_rows(self.indexed[number], indexed.check, outline.columns, self._snapshot)
        tables = [lines.replace_schema_metadata() for _, lines in results if len(lines)]
        table = pa.concat_tables(tables) if tables else self._blank(outline)
        starts = self.bounds[list(numbers)].repeat([len(lines) for _, lines in results])
        return table.drop_columns("row").append_column("row", pa.array(np.asarray(table["row"], np.int64) + starts))

    def _columns(self, outline: Outline) -> list[str]:
        return list(dict.fromkeys([*self._keys, *outline.columns])) or [self._spare]

    def _blank(self, outline: Outline) -> pa.Table:
        schema = pa.schema({name: self._snapshot.arrow_type(name) for name in self._columns(outline)})
        return outline(pa.RecordBatch.from_pylist([], schema), 0, self.name)

    def _entry(self, outline: Outline, split: Split) -> str:
        return entry_name("index", "outline", digest(split.key, self._keys, outline.name))

    def _cached(self, outline: Outline, split: Split) -> tuple[IndexedSplit, pa.Table] | None:
        if split.is_plain and not self._keys and outline == FrameRuns([], None):
            whole = pa.table({"group": [0], "frame": [0], "row": [0], "length": [split.stored_rows]})
            return IndexedSplit(split, [split.stored_rows]), whole[: min(split.stored_rows, 1)]
        data = self._disk.read(self._entry(outline, split))
        if data is None:
            return None
        lines = read_table(pa.py_buffer(data))
        return IndexedSplit(split, json.loads(lines.schema.metadata[b"check"])), lines

    def _build(self, outline: Outline, split: Split) -> tuple[IndexedSplit, pa.Table]:
        with self._disk.lock(self._entry(outline, split)):
            if cached := self._cached(outline, split):
                return cached
            check, tables = KeyCheck(self._keys), []
            with closing(self._snapshot.read(split, self._columns(outline), 32)) as batches:
                for batch in batches:
                    tables.append(outline(batch, check.state[0], f"{split.files[0]} in {self._snapshot.location}"))
                    check.update(batch)
                    runtime.advance(len(batch))
            lines = pa.concat_tables(tables).combine_chunks() if tables else self._blank(outline)
            lines = lines.replace_schema_metadata({"check": json.dumps(check.state)})
            write_table(self._disk, self._entry(outline, split), lines)
            return IndexedSplit(split, check.state), lines
