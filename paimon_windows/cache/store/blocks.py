"""Serves any rows of any column from the cache's blocks, and reads a split when the cache lacks it."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from functools import partial
from itertools import accumulate, pairwise
from typing import TypeVar

import numpy as np

from ... import runtime
from ...digests import digest
from ...plan.frames import FrameIndex, Ranges
from ...runtime import allowances
from ...table.index.key_checks import IndexedSplit, KeyCheck, require_same_rows
from ...table.snapshot import Snapshot
from ..demands import Footprint
from ..disk import DiskCache
from ..ledger import BLOCK_BYTES
from ..policy import Tier
from .block import Block, MappedBlocks
from .filling import Choice, ColumnFill, block_name, read_bounds
from .hints import ReadHints

T = TypeVar("T")
Part = tuple[Block, list[int]]  # a block, and places in its array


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
        self._held: allowances.Holder[tuple[str, int], tuple[Block, float]] = allowances.Holder(allowances.HELD)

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
            splits = np.unique(self.frames.row_ranges(frames).cut(bounds)[0])
            return float(np.diff(bounds)[splits].sum() * row_bytes + len(splits) * BLOCK_BYTES)

        return Footprint(self._owners[column], tier, measure, is_whole_splits=True)

    def _key(self, column: str, split: int) -> str:
        return f"{self._owners[column]}-{self.splits[split].split.key}"

    def by_split(self, rows: list[int]) -> dict[int, list[int]]:
        """Sorted rows, divided among their splits."""
        groups, at = {}, 0
        while at < len(rows):
            split = bisect_right(self.split_bounds, rows[at]) - 1
            stop = bisect_left(rows, self.split_bounds[split + 1], at)
            groups[split], at = rows[at:stop], stop
        return groups

    def parts(self, column: str, rows: list[int], hints: ReadHints) -> list[Part]:
        """The blocks that hold `rows`, which are sorted and distinct. Taken together, the places follow `rows`."""
        groups = self.by_split(rows)
        found = {split: self._at_hand(column, split, wanted) for split, wanted in groups.items()}
        missing = [split for split, parts in found.items() if parts is None]
        runtime.count("block_hits", len(found) - len(missing))
        if missing:
            loaded = self._each(lambda split: self._load(column, split, groups[split], hints), missing)
            found.update(zip(missing, loaded, strict=True))
        return [part for parts in found.values() for part in parts or ()]

    def cached_parts(self, column: str, rows: list[int]) -> list[Part]:
        """Those of the parts that the cache has."""
        groups = self.by_split(rows).items()
        return [part for split, wanted in groups for part in self._cached(column, split, wanted) or ()]

    def cached_range(self, column: str, start: int, stop: int) -> list[tuple[Block, slice]]:
        """The blocks with those rows of one split, and their places. It is empty unless the cache has them all."""
        split, found = bisect_right(self.split_bounds, start) - 1, []
        while start < stop:
            if not (parts := self._cached(column, split, [start])):
                return []
            ((block, (place,)),) = parts
            count = min(stop - start, len(block.array) - place)
            found.append((block, slice(place, place + count)))
            start += count
        runtime.count("block_hits")
        return found

    def sample(self, column: str) -> Block:
        """A block with some of the column's values, by which to judge the size of the others."""
        ((block, _),) = self.parts(column, self.frames.rows(np.arange(1)).tolist(), ReadHints())
        return block

    def prefetch(self, splits: Iterable[int]) -> None:
        """Brings those splits into the cache, as far as the policy wants them there."""
        if missing := [split for split in splits if self._lacking(split)]:
            self._each(self._prefetch, missing)

    def _each(self, work: Callable[[int], T], splits: list[int]) -> list[T]:
        rows = sum(self.splits[split].rows for split in splits)
        return runtime.each(work, splits, self.snapshot.useful_threads, "Fetching", rows)

    def _find_bounds(self, column: str, split: int) -> list[int] | None:
        """As the cache has them now. Another worker or rank may have cut the column differently."""
        bounds = read_bounds(self.disk, self._key(column, split), self.splits[split].rows)
        if bounds is not None:
            self._bounds[column, split] = bounds
        return bounds

    def _admits(self, column: str, split: int) -> bool:
        return self.disk.admits(block_name(self._key(column, split), 0, 0))

    def _lacking(self, split: int) -> list[str]:
        """The columns that belong in the cache, and are not there in full."""

        def is_there(column: str) -> bool:
            bounds, key = self._find_bounds(column, split), self._key(column, split)
            if bounds is None or len(bounds) == 2:
                return bounds is not None
            return all(self.disk.has(block_name(key, *ends)) for ends in pairwise(bounds))

        return [column for column in self._owners if self._admits(column, split) and not is_there(column)]

    def _at_hand(self, column: str, split: int, rows: list[int]) -> list[Part] | None:
        parts = self._cached(column, split, rows)
        if parts is None and (held := self._held.get((column, split))) is not None:
            block, pass_start = held
            if pass_start != self.disk.pass_start and self._admits(column, split):
                return None  # each pass gives the cache another chance
            assert block.rows is not None
            if rows[-1] <= block.rows[-1] and block.rows[places := block.places(rows)].tolist() == rows:
                return [(block, places)]
        return parts

    def _cached(self, column: str, split: int, rows: list[int]) -> list[Part] | None:
        bounds = self._bounds.get((column, split)) or self._find_bounds(column, split)
        if bounds is None:
            return None
        key, first = self._key(column, split), self.split_bounds[split]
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

    def _prefetch(self, split: int) -> None:
        with self.disk.lock(self.splits[split].split.key):
            if lacking := self._lacking(split):
                self._read(split, dict.fromkeys(lacking, _no_rows))

    def _load(self, column: str, split: int, rows: list[int], hints: ReadHints) -> list[Part]:
        with self.disk.lock(self.splits[split].split.key):
            self._find_bounds(column, split)
            if parts := self._at_hand(column, split, rows):
                return parts
            is_admitted, is_lost = self._admits(column, split), (column, split) in self._bounds
            if is_admitted and is_lost and self.disk.keeps(block_name(self._key(column, split), 0, 0)):
                self.disk.warn("lost data that had to be read again, so it is too small, damaged or was cleared")
            holds = is_lost or not is_admitted
            wanted: dict[str, Choice] = dict.fromkeys(self._lacking(split), _no_rows)
            wanted[column] = partial(self._rows_to_hold, column, split, rows, hints if holds else None)
            kept = self._read(split, wanted)[column]
            if holds:
                self._held.keep((column, split), (kept, self.disk.pass_start), kept.array.nbytes + 8 * len(kept.array))
            return self._cached(column, split, rows) or [(kept, kept.places(rows))]

    def _read(self, split: int, wanted: Mapping[str, Choice]) -> dict[str, Block]:
        """Streams those columns of a split into the cache, and returns the chosen rows of each."""
        indexed, check = self.splits[split], KeyCheck(self._keys)
        fills = {name: ColumnFill(self.disk, self._key(name, split), rows) for name, rows in wanted.items()}
        row_bytes = 2 * indexed.split.bytes // indexed.split.stored_rows + 64
        columns = list(dict.fromkeys([*self._keys, *fills]))
        with (
            allowances.reading_files(indexed.split.bytes),
            closing(self.snapshot.read(indexed.split, columns, row_bytes)) as batches,
        ):
            for batch in batches:
                check.update(batch)
                for column, fill in fills.items():
                    fill.add(batch[column])
                runtime.count("bytes_fetched", batch.nbytes)
                runtime.advance(len(batch))
        require_same_rows(indexed, check.state, list(fills), self.snapshot)
        runtime.count("block_misses")
        kept = {}
        for column, fill in fills.items():
            self._bounds[column, split], block = fill.finish(self.split_bounds[split])
            if block is not None:
                kept[column] = block
        return kept

    def _rows_to_hold(
        self, column: str, split: int, rows: list[int], hints: ReadHints | None, row_bytes: int
    ) -> np.ndarray:
        """`rows` and, with `hints`, those that come up next, all counted from the start of the split."""
        first, stop = self.split_bounds[split : split + 2]
        if hints is None:
            return np.array(rows) - first
        upcoming, share = (None, 1.0) if hints.upcoming is None else hints.upcoming.rows(column)
        # Half of the allowance, since rows that are used up stay in it until newer ones take their place.
        room = int(share * allowances.HELD_BYTES / 2) // ((row_bytes + 8) * len(self._owners))
        if self.split_bounds[-1] <= room:
            return np.arange(stop - first)
        upcoming = np.arange(rows[0], rows[0] + room // 4) if upcoming is None else upcoming[:room]
        return np.union1d(rows, upcoming[(first <= upcoming) & (upcoming < stop)]) - first


def _no_rows(row_bytes: int) -> np.ndarray:
    return np.arange(0)
