"""Streams a few columns of each split into an outline, once for a node, and keeps it in the cache.

A table that is recorded episode by episode has thousands of small splits, and an entry of the cache costs about as
much as reading one. So neighbouring small splits form a *bundle*, which has one entry:

    splits    s s s s s s s s s s s s s s s s s s s s s s s s s s s s s
    entries   [----- bundle -----] [------- bundle -------] s s s s s s      the last ones wait for more

A bundle ends where a split's own key says so. After a commit has changed or removed a split, the bundles therefore
soon end where they did before, and are found in the cache again.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

import pyarrow as pa

from ... import runtime
from ...cache.disk import DiskCache
from ...cache.policy import entry_name
from ...cache.store.block import read_table, write_table
from ...digests import digest
from ...table.filled_rows import stream_for_filters
from ...table.index.key_checks import IndexedSplit, KeyCheck
from ...table.index.outlines import FrameRuns, Outline
from ...table.snapshot import Snapshot, Split

_SMALL_SPLIT_ROWS = 8192
_SHORTEST_BUNDLE = 24
_LONGEST_BUNDLE = 128
_END_MARK = "0"  # the last hex digit of the keys that may end a bundle
_LABEL = "Indexing"


class SplitOutline(NamedTuple):
    indexed: IndexedSplit
    lines: pa.Table  # whose rows count from the start of the split


def bundles_of(splits: Sequence[Split]) -> list[list[Split]]:
    """Large splits are in no bundle, and nor are the last small ones."""
    bundles = []
    bundle = []
    for split in splits:
        if split.stored_rows > _SMALL_SPLIT_ROWS:
            continue
        bundle.append(split)
        may_end = len(bundle) >= _SHORTEST_BUNDLE and split.key.endswith(_END_MARK)
        if may_end or len(bundle) == _LONGEST_BUNDLE:
            bundles.append(bundle)
            bundle = []
    return bundles


class CachedOutline:
    """One outline of a table's splits. `columns` are read for it, and each split's `keys` among them are summed up."""

    def __init__(self, outline: Outline, snapshot: Snapshot, disk: DiskCache, keys: list[str], columns: list[str]):
        self._outline = outline
        self._snapshot = snapshot
        self._disk = disk
        self._keys = keys
        self._columns = columns
        self._name = digest(keys, outline.name)
        self._only_counts_rows = not keys and outline == FrameRuns([], None)

    def of(self, splits: Sequence[Split], bundles: Sequence[list[Split]]) -> list[SplitOutline]:
        """The outline of each of `splits`. The table's `bundles` may have others too, which are never read."""
        found: dict[str, SplitOutline] = {}
        if self._only_counts_rows:
            found = {split.key: _all_rows_of(split) for split in splits if split.is_plain}

        wanted = {split.key for split in splits} - found.keys()
        for each in self._from_bundles(bundles, wanted):
            found[each.indexed.split.key] = each
        for each in self._one_by_one([split for split in splits if split.key not in found]):
            found[each.indexed.split.key] = each
        return [found[split.key] for split in splits]

    def blank(self) -> pa.Table:
        """The lines of no rows."""
        schema = pa.schema({name: self._snapshot.arrow_type(name) for name in self._columns})
        return self._outline(pa.RecordBatch.from_pylist([], schema), 0, "")

    def _from_bundles(self, bundles: Sequence[list[Split]], wanted: set[str]) -> list[SplitOutline]:
        """Of the bundles that the cache has, and of those that are wanted whole."""
        found = []
        missing = []
        for bundle in bundles:
            is_wanted = [split.key in wanted for split in bundle]
            if not any(is_wanted):
                continue
            if cached := self._load(bundle):
                found += cached
            elif all(is_wanted):
                missing.append(bundle)
        if not missing:
            return found

        with runtime.progress(_LABEL, sum(map(_stored_rows, missing)), "rows") as bar:
            for bundle in missing:
                found += self._build_bundle(bundle)
                bar.update(_stored_rows(bundle))
        return found

    def _one_by_one(self, splits: Sequence[Split]) -> list[SplitOutline]:
        found = []
        missing = []
        for split in splits:
            if cached := self._load([split]):
                found += cached
            else:
                missing.append(split)
        threads = self._snapshot.useful_threads
        return found + runtime.each(self._build_single, missing, threads, _LABEL, _stored_rows(missing))

    def _build_bundle(self, bundle: list[Split]) -> list[SplitOutline]:
        with self._disk.lock(self._entry(bundle)):
            if cached := self._load(bundle):  # by another rank, while this one waited for the lock
                return cached
            threads = self._snapshot.useful_threads
            outlines = runtime.each(self._load_or_read, bundle, threads, _LABEL, _stored_rows(bundle))
            self._save(outlines)
            return outlines

    def _build_single(self, split: Split) -> SplitOutline:
        with self._disk.lock(self._entry([split])):
            if cached := self._load([split]):
                return cached[0]
            outline = self._read(split)
            self._save([outline])
            return outline

    def _load_or_read(self, split: Split) -> SplitOutline:
        """On a growing table, a split has had an entry of its own before it came into a bundle."""
        if cached := self._load([split]):
            return cached[0]
        return self._read(split)

    def _read(self, split: Split) -> SplitOutline:
        check = KeyCheck(self._keys)
        place = f"{split.files[0]} in {self._snapshot.location}"
        parts = []
        with closing(stream_for_filters(self._snapshot, split, self._columns)) as batches:
            for batch in batches:
                parts.append(self._outline(batch, check.rows, place))
                check.update(batch)
                runtime.advance(len(batch))
        return SplitOutline(IndexedSplit(split, check.state), self.joined(parts))

    def joined(self, parts: Sequence[pa.Table]) -> pa.Table:
        """Those lines as one table."""
        parts = [lines for lines in parts if len(lines)]
        if not parts:
            return self.blank()
        if len(parts) == 1:
            return parts[0]
        return pa.concat_tables(parts).combine_chunks()

    def _entry(self, splits: Sequence[Split]) -> str:
        return entry_name("index", "outline", digest([self._name, *(split.key for split in splits)]))

    def _save(self, outlines: Sequence[SplitOutline]) -> None:
        """An entry has the lines of all its splits, and notes each split's check and its number of lines."""
        notes = [[each.indexed.check, len(each.lines)] for each in outlines]
        lines = self.joined([each.lines for each in outlines])
        name = self._entry([each.indexed.split for each in outlines])
        write_table(self._disk, name, lines.replace_schema_metadata({"splits": json.dumps(notes)}))

    def _load(self, splits: Sequence[Split]) -> list[SplitOutline] | None:
        data = self._disk.read(self._entry(splits))
        if data is None:
            return None
        lines = read_table(pa.py_buffer(data))
        notes = json.loads(lines.schema.metadata[b"splits"])
        lines = lines.replace_schema_metadata()

        outlines = []
        start = 0
        for split, (check, count) in zip(splits, notes, strict=True):
            outlines.append(SplitOutline(IndexedSplit(split, check), lines.slice(start, count)))
            start += count
        return outlines


def _stored_rows(splits: Sequence[Split]) -> int:
    return sum(split.stored_rows for split in splits)


def _all_rows_of(split: Split) -> SplitOutline:
    """Without keys and a filter, a plain split is one run, whose length the manifest tells."""
    lines = pa.table({"group": [0], "frame": [0], "row": [0], "length": [split.stored_rows]})
    if not split.stored_rows:
        lines = lines.slice(0, 0)
    return SplitOutline(IndexedSplit(split, [split.stored_rows]), lines)
