"""Serves any rows of any column from the block cache, and reads a split when the cache lacks it."""

from __future__ import annotations

import threading
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from functools import partial
from itertools import accumulate
from typing import TypeVar

import numpy as np
from cachetools import LRUCache

from ..digests import digest
from ..errors import TableError
from ..table.snapshot import Snapshot
from .block import Block, MappedBlocks
from .context import ReadContext
from .filling import ColumnFill, block_name, read_bounds
from .folder import Folder
from .runs import IndexedSplit, KeyCheck

# When the cache cannot keep a split, the rows that come up next stay in memory, up to this size.
HELD_BYTES = 128 << 20
# pypaimon may hold a whole file while it is read, so only so many bytes of files are read at once.
_READING_BYTES = 512 << 20

T = TypeVar("T")
Part = tuple[Block, list[int]]  # a block, and places in its array


class BlockStore:
    """Belongs to one process, and is shared by its threads. Rows count through all `splits`."""

    def __init__(
        self, snapshot: Snapshot, splits: Sequence[IndexedSplit], keys: list[str], columns: list[str], folder: Folder
    ):
        self.snapshot = snapshot
        self.splits = splits
        self.folder = folder
        self.mapped = MappedBlocks(folder)
        self.split_bounds = [0, *accumulate(split.rows for split in splits)]
        # Set once the cache has proved unable to keep what is read.
        self.is_tight = not folder.budget
        self._keys = keys
        self._columns = columns
        self._layouts: dict[tuple[str, int], tuple[str, list[int]]] = {}
        self._held: LRUCache = LRUCache(2 * HELD_BYTES, getsizeof=lambda block: min(block.array.nbytes, HELD_BYTES))
        self._held_lock = threading.Lock()

    def key(self, column: str, split: int) -> str:
        return digest(self.splits[split].split.key, column)

    def by_split(self, rows: list[int]) -> dict[int, list[int]]:
        """Sorted rows, divided among their splits."""
        groups, at = {}, 0
        while at < len(rows):
            split = bisect_right(self.split_bounds, rows[at]) - 1
            stop = bisect_left(rows, self.split_bounds[split + 1], at)
            groups[split], at = rows[at:stop], stop
        return groups

    def parts(self, column: str, rows: list[int], context: ReadContext) -> list[Part]:
        """The blocks that hold `rows`, which are sorted and distinct. Taken together, the places follow `rows`."""
        groups = self.by_split(rows)
        found = {split: self._at_hand(column, split, wanted) for split, wanted in groups.items()}
        missing = [split for split, parts in found.items() if parts is None]
        context.count("block_hits", len(found) - len(missing))
        if missing:
            loaded = self._each(lambda split, inner: self._load(column, split, groups[split], inner), missing, context)
            found.update(zip(missing, loaded, strict=True))
        return [part for parts in found.values() for part in parts or ()]

    def prefetch(self, splits: Iterable[int], context: ReadContext) -> None:
        """Brings the splits into the cache, unless it has shown that it cannot keep them."""
        if not self.is_tight and (missing := [split for split in splits if self._lacking(split)]):
            self._each(self._prefetch, missing, context)

    def note_loss(self) -> None:
        self.is_tight = True
        self.folder.warn("lost data that had to be read again, so it is too small, damaged or was cleared")

    def _each(self, work: Callable[[int, ReadContext], T], splits: list[int], context: ReadContext) -> list[T]:
        largest = max(self.splits[split].split.bytes for split in splits)
        threads = min(max(_READING_BYTES // max(largest, 1), 1), self.snapshot.useful_threads)
        return context.each(work, splits, threads, "Fetching", sum(self.splits[split].rows for split in splits))

    def _layout(self, column: str, split: int) -> tuple[str, list[int]] | None:
        if (column, split) not in self._layouts:
            key = self.key(column, split)
            bounds = read_bounds(self.folder, key, self.splits[split].rows)
            if bounds is None:
                return None
            self._layouts[column, split] = key, bounds
        return self._layouts[column, split]

    def _lacking(self, split: int) -> list[str]:
        return [column for column in self._columns if self._layout(column, split) is None]

    def _at_hand(self, column: str, split: int, rows: list[int]) -> list[Part] | None:
        parts = self._cached(column, split, rows)
        if parts is None and self.is_tight:
            with self._held_lock:
                block = self._held.get((column, split))
            if block is not None and rows[-1] <= block.rows[-1]:
                places = block.places(rows)
                return [(block, places)] if block.rows[places].tolist() == rows else None
        return parts

    def _cached(self, column: str, split: int, rows: list[int]) -> list[Part] | None:
        layout = self._layout(column, split)
        if layout is None:
            return None
        (key, bounds), first = layout, self.split_bounds[split]
        parts, at = [], 0
        while at < len(rows):
            number = bisect_right(bounds, rows[at] - first)
            start, stop = bounds[number - 1 : number + 1]
            end = bisect_left(rows, first + stop, at)
            block = self.mapped.get(block_name(key, start, stop), first + start)
            if block is None:
                return None
            parts.append((block, block.places(rows[at:end])))
            at = end
        return parts

    def _prefetch(self, split: int, context: ReadContext) -> None:
        with self.folder.lock("split", self.splits[split].split.key, context):
            if not self.is_tight and (lacking := self._lacking(split)):
                self._read(split, {column: [] for column in lacking}, context)

    def _load(self, column: str, split: int, rows: list[int], context: ReadContext) -> list[Part]:
        with self.folder.lock("split", self.splits[split].split.key, context):
            # Another worker or rank may have read it meanwhile, and cut it differently.
            key = self.key(column, split)
            if bounds := read_bounds(self.folder, key, self.splits[split].rows):
                self._layouts[column, split] = key, bounds
            if parts := self._at_hand(column, split, rows):
                return parts
            if (column, split) in self._layouts:
                self.note_loss()
            others = [] if self.is_tight else self._lacking(split)
            kept = self._read(split, {**{other: [] for other in others}, column: rows}, context)[column]
            if self.is_tight:
                with self._held_lock:
                    self._held[column, split] = kept
            return self._cached(column, split, rows) or [(kept, kept.places(rows))]

    def _read(self, split: int, wanted: dict[str, list[int]], context: ReadContext) -> dict[str, Block]:
        """Streams those columns of a split into the cache, and returns the wanted rows of each."""
        indexed, first = self.splits[split], self.split_bounds[split]
        fills = {
            column: ColumnFill(
                self.folder, self.mapped, self.key(column, split), partial(self._keep, split, rows, context)
            )
            for column, rows in wanted.items()
        }
        check = KeyCheck(self._keys)
        row_bytes = 2 * indexed.split.bytes // indexed.split.stored_rows + 64
        with closing(self.snapshot.read(indexed.split, [*self._keys, *fills], row_bytes)) as batches:
            for batch in batches:
                context.check()
                check.update(batch)
                for column, fill in fills.items():
                    fill.add(batch[column])
                context.count("bytes_fetched", batch.nbytes)
                context.advance(len(batch))
        if check.state != indexed.check:
            raise TableError(
                f"{indexed.split.files[0]} of {self.snapshot.location} gave {check.state[0]:,} rows of {list(fills)} "
                f"that are not the {indexed.rows:,} rows that were indexed. If the file was changed in place, restore "
                "it or run `paimon-windows cache --clear`."
            )
        context.count("block_misses")
        kept = {}
        for column, fill in fills.items():
            bounds, block = fill.finish(first)
            if fill.stored:
                self._layouts[column, split] = self.key(column, split), bounds
            self.is_tight |= not fill.stored
            if block is not None:
                kept[column] = block
        return kept

    def _keep(self, split: int, rows: list[int], context: ReadContext, row_bytes: int) -> np.ndarray:
        """The rows to keep from a read, counted from the start of the split."""
        first, stop = self.split_bounds[split : split + 2]
        kept = np.array(rows, np.int64)
        if rows and self.is_tight:
            room = HELD_BYTES // (row_bytes * len(self._columns))
            if self.split_bounds[-1] <= room:
                return np.arange(stop - first)
            if context.upcoming is not None:
                upcoming = context.upcoming()[:room]
                kept = np.union1d(kept, upcoming[(first <= upcoming) & (upcoming < stop)])
        return kept - first
