"""Serves any rows of any column from the cache's blocks, and reads a split when the cache lacks it."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from functools import partial
from itertools import accumulate, chain, pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from ... import runtime
from ...digests import digest
from ...plan.frames import FrameIndex, Ranges
from ...runtime import allowances
from ...table.index.key_checks import IndexedSplit, KeyCheck, require_same_rows
from ...table.scan.splits import stream_split
from ...table.snapshot import Snapshot
from ..demands import Footprint
from ..disk import DiskCache
from ..ledger import DISK_BLOCK_BYTES
from ..policy import Tier
from .block import Block, MappedBlocks
from .filling import ColumnFill, RowsToKeep, any_block_name, block_name, read_bounds
from .hints import ReadHints

T = TypeVar("T")
Part = tuple[Block, list[int]]  # a block, and places in its array

_ROW_NUMBER_BYTES = 8


class _HeldRows(NamedTuple):
    """Rows of one column of one split that the cache did not take, and that stay in memory."""

    block: Block
    pass_start: float  # of the pass that has read them


class BlockStore:
    """Belongs to one process, and is shared by its threads. Rows count through all `splits`.

    What the cache does not keep is read through: the rows that come up next then stay in memory.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        splits: Sequence[IndexedSplit],
        frames: FrameIndex,
        keys: list[str],
        columns: list[str],
        disk: DiskCache,
    ):
        self.snapshot = snapshot
        self.splits = splits
        self.frames = frames
        self.disk = disk
        self.mapped = MappedBlocks(disk)
        self.split_bounds = [0, *accumulate(split.rows for split in splits)]
        self._keys = keys
        self._owners = {column: self.owner(column) for column in columns}
        # Where the blocks of a column of a split started when this process last had it, even if the cache did not.
        self._bounds: dict[tuple[str, int], list[int]] = {}
        self._held: allowances.Holder[tuple[str, int], _HeldRows] = allowances.Holder(allowances.HELD)

    def owner(self, *parts: object) -> str:
        """The name under which the policy knows some entries of this table."""
        return digest(self.snapshot.schema_key, *parts)[:12]

    def footprint(self, column: str, tier: Tier, row_bytes: float | None = None) -> Footprint:
        """Without `row_bytes`, it goes by a sample."""
        if row_bytes is None:
            values = self.sample(column).array
            row_bytes = values.nbytes / len(values)

        def measure(frames: Ranges) -> float:
            bounds = self.frames.split_bounds
            touched, _ = self.frames.row_ranges(frames).cut(bounds)
            splits = np.unique(touched)
            return float(np.diff(bounds)[splits].sum() * row_bytes + len(splits) * DISK_BLOCK_BYTES)

        return Footprint(self._owners[column], tier, measure, is_whole_splits=True)

    def split_of(self, row: int) -> int:
        return bisect_right(self.split_bounds, row) - 1

    def by_split(self, rows: list[int]) -> dict[int, list[int]]:
        """Sorted rows, divided among their splits."""
        divided = {}
        done = 0
        while done < len(rows):
            split = self.split_of(rows[done])
            end = bisect_left(rows, self.split_bounds[split + 1], done)
            divided[split] = rows[done:end]
            done = end
        return divided

    def parts(self, column: str, rows: list[int], hints: ReadHints) -> list[Part]:
        """The blocks that hold `rows`, which are sorted and distinct. Taken together, the places follow `rows`."""
        wanted = self.by_split(rows)
        found = {split: self._at_hand(column, split, wanted[split]) for split in wanted}
        missing = [split for split in wanted if not found[split]]
        runtime.count("block_hits", len(found) - len(missing))
        if missing:
            loaded = self._side_by_side(lambda split: self._load(column, split, wanted[split], hints), missing)
            found.update(zip(missing, loaded, strict=True))
        return list(chain.from_iterable(found.values()))

    def cached_parts(self, column: str, rows: list[int]) -> list[Part]:
        """Those of the parts that the cache has."""
        parts = []
        for split, wanted in self.by_split(rows).items():
            parts += self._cached(column, split, wanted)
        return parts

    def cached_range(self, column: str, start: int, stop: int) -> list[tuple[Block, slice]]:
        """The blocks with those rows of one split, and their places. It is empty unless the cache has them all."""
        split = self.split_of(start)
        found = []
        while start < stop:
            parts = self._cached(column, split, [start])
            if not parts:
                return []
            block, (place,) = parts[0]
            count = min(stop - start, len(block.array) - place)
            found.append((block, slice(place, place + count)))
            start += count
        runtime.count("block_hits")
        return found

    def sample(self, column: str) -> Block:
        """A block with some of the column's values, by which to judge the size of the others."""
        first_row = self.frames.rows(np.arange(1)).tolist()
        block, _ = self.parts(column, first_row, ReadHints())[0]
        return block

    def prefetch(self, splits: Iterable[int]) -> None:
        """Brings those splits into the cache, as far as the policy wants them there."""
        missing = [split for split in splits if self._lacking(split)]
        if missing:
            self._side_by_side(self._prefetch, missing)

    def _side_by_side(self, work: Callable[[int], T], splits: list[int]) -> list[T]:
        rows = sum(self.splits[split].rows for split in splits)
        return runtime.each(work, splits, self.snapshot.useful_threads, "Fetching", rows)

    # What is there already. Each way gives all of `rows`, or else an empty list.

    def _at_hand(self, column: str, split: int, rows: list[int]) -> list[Part]:
        return self._cached(column, split, rows) or self._in_memory(column, split, rows)

    def _cached(self, column: str, split: int, rows: list[int]) -> list[Part]:
        bounds = self._bounds.get((column, split)) or self._find_bounds(column, split)
        if bounds is None:
            return []
        key = self._key(column, split)
        first_row = self.split_bounds[split]
        parts = []
        done = 0
        while done < len(rows):
            number = bisect_right(bounds, rows[done] - first_row)
            start, stop = bounds[number - 1 : number + 1]
            block = self.mapped.get(block_name(key, start, stop), first_row + start)
            if block is None:
                return []
            end = bisect_left(rows, first_row + stop, done)
            parts.append((block, block.places(rows[done:end])))
            done = end
        return parts

    def _in_memory(self, column: str, split: int, rows: list[int]) -> list[Part]:
        held = self._held.get((column, split))
        if held is None:
            return []
        is_of_earlier_pass = held.pass_start != self.disk.pass_start
        if is_of_earlier_pass and self._admits(column, split):
            return []  # each pass gives the cache another chance

        held_rows = held.block.rows
        assert held_rows is not None
        if rows[-1] > held_rows[-1]:
            return []
        places = held.block.places(rows)
        if held_rows[places].tolist() != rows:
            return []
        return [(held.block, places)]

    def _key(self, column: str, split: int) -> str:
        return f"{self._owners[column]}-{self.splits[split].split.key}"

    def _find_bounds(self, column: str, split: int) -> list[int] | None:
        """As the cache has them now. Another worker or rank may have cut the column differently."""
        bounds = read_bounds(self.disk, self._key(column, split), self.splits[split].rows)
        if bounds is not None:
            self._bounds[column, split] = bounds
        return bounds

    def _admits(self, column: str, split: int) -> bool:
        return self.disk.admits(any_block_name(self._key(column, split)))

    def _is_cached_in_full(self, column: str, split: int) -> bool:
        bounds = self._find_bounds(column, split)
        if bounds is None:
            return False
        if len(bounds) == 2:  # the only block, which has just been found
            return True
        key = self._key(column, split)
        return all(self.disk.has(block_name(key, start, stop)) for start, stop in pairwise(bounds))

    def _lacking(self, split: int) -> list[str]:
        """The columns that belong in the cache, and are not there in full."""
        sectioned = self.splits[split].split.sectioned  # which `sections.py` reads, one side file at a time
        wanted = [column for column in self._owners if column not in sectioned and self._admits(column, split)]
        return [column for column in wanted if not self._is_cached_in_full(column, split)]

    # Reading a split. Its lock makes the other threads and processes of the node wait for the one that reads.

    def _prefetch(self, split: int) -> None:
        with self.disk.lock(self.splits[split].split.key):
            lacking = self._lacking(split)
            if lacking:
                self._read(split, dict.fromkeys(lacking, _no_rows))

    def _load(self, column: str, split: int, rows: list[int], hints: ReadHints) -> list[Part]:
        """Reads the split for those rows, and caches all columns that the cache lacks of it on the way."""
        with self.disk.lock(self.splits[split].split.key):
            self._find_bounds(column, split)
            parts = self._at_hand(column, split, rows)  # if whoever held the lock has read them
            if parts:
                return parts

            is_admitted = self._admits(column, split)
            was_read_before = (column, split) in self._bounds
            if is_admitted and was_read_before and self.disk.keeps(any_block_name(self._key(column, split))):
                self.disk.warn("lost data that had to be read again, so it is too small, damaged or was cleared")
            reads_through = was_read_before or not is_admitted

            rows_to_keep: dict[str, RowsToKeep] = dict.fromkeys(self._lacking(split), _no_rows)
            if reads_through:
                rows_to_keep[column] = partial(self._with_upcoming, column, split, rows, hints)
            else:
                rows_to_keep[column] = lambda row_bytes: np.array(rows) - self.split_bounds[split]
            kept = self._read(split, rows_to_keep)[column].kept_block(self.split_bounds[split])

            if reads_through:
                size = kept.array.nbytes + _ROW_NUMBER_BYTES * len(kept.array)
                self._held.keep((column, split), _HeldRows(kept, self.disk.pass_start), size)
            return self._cached(column, split, rows) or [(kept, kept.places(rows))]

    def _read(self, split: int, rows_to_keep: Mapping[str, RowsToKeep]) -> dict[str, ColumnFill]:
        """Streams those columns of a split into the cache."""
        indexed = self.splits[split]
        check = KeyCheck(self._keys)
        fills = {name: ColumnFill(self.disk, self._key(name, split), rows) for name, rows in rows_to_keep.items()}
        columns = list(dict.fromkeys([*self._keys, *fills]))
        with (
            allowances.reading_files(indexed.split.bytes),
            closing(stream_split(self.snapshot, indexed.split, columns)) as batches,
        ):
            for batch in batches:
                check.update(batch)
                for column, fill in fills.items():
                    fill.add(batch[column])
                runtime.count("bytes_fetched", batch.nbytes)
                runtime.advance(len(batch))

        require_same_rows(indexed, check.state, list(fills), self.snapshot)
        runtime.count("block_misses")
        for column, fill in fills.items():
            self._bounds[column, split] = fill.finish()
        return fills

    def _with_upcoming(self, column: str, split: int, rows: list[int], hints: ReadHints, row_bytes: int) -> np.ndarray:
        """`rows` and as many of those that come up next as there is memory for, counted from the start of the split."""
        first, stop = self.split_bounds[split : split + 2]
        upcoming = None
        share = 1.0
        if hints.upcoming is not None:
            upcoming, share = hints.upcoming.rows(column)

        # Half of the allowance, since rows that are used up stay in it until newer ones take their place.
        allowance = int(share * allowances.HELD_BYTES / 2)
        most_rows = allowance // ((row_bytes + _ROW_NUMBER_BYTES) * len(self._owners))
        if self.split_bounds[-1] <= most_rows:
            return np.arange(stop - first)

        if upcoming is None:  # nothing is known of the order, so it bets on the following rows
            upcoming = np.arange(rows[0], rows[0] + most_rows // 4)
        upcoming = upcoming[:most_rows]
        is_in_split = (first <= upcoming) & (upcoming < stop)
        return np.union1d(rows, upcoming[is_in_split]) - first


def _no_rows(row_bytes: int) -> np.ndarray:
    return np.arange(0)
