"""A column of numbers as one array in memory, so that a batch is a single fancy index: all of it, or its open parts."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable

import numpy as np

from ...plan.frames import bounds_of, containing
from .blocks import BlockStore
from .hints import ReadHints

RESIDENT_BYTES = 64 << 20
_CHUNK_BITS, _LEAST_CHUNKS = 8, 1024  # with fewer, as for wide rows, they would not hold the open episodes
_ABSENT, _GOOD, _BAD = range(3)

# Takes sorted, distinct rows to their values, and to which of them are bad.
Gather = Callable[[list[int], ReadHints], tuple[np.ndarray, np.ndarray]]
# Gives the values of the rows from a start to a stop, if the cache has them all and none is bad.
ReadCached = Callable[[int, int, ReadHints], np.ndarray | None]


class _RecentChunks:
    """The parts of a large column that were read lately, 256 rows at a time. The oldest make way."""

    def __init__(self, split_bounds: np.ndarray, shape: tuple[int, ...], dtype: np.dtype, read: ReadCached):
        self._read = read
        self._split_bounds = split_bounds
        self._first_chunk = bounds_of(-(-np.diff(split_bounds) >> _CHUNK_BITS))  # no chunk spans two splits
        self._shift = (self._first_chunk << _CHUNK_BITS) - split_bounds
        count = RESIDENT_BYTES // (math.prod(shape) * dtype.itemsize << _CHUNK_BITS)
        self._values = np.empty((count << _CHUNK_BITS, *shape), dtype)
        self._place_of = np.full(self._first_chunk[-1] + 1, -1)
        self._chunk_at = np.full(count, -1)
        self._next = 0
        self._lock = threading.Lock()
        self.is_useful = count >= _LEAST_CHUNKS

    def take(self, rows: np.ndarray, hints: ReadHints) -> np.ndarray | None:
        """None if they cannot all be held."""
        numbers = rows + self._shift.take(containing(self._split_bounds, rows))
        chunks = numbers >> _CHUNK_BITS
        with self._lock:
            for _ in range(2):  # since a chunk that was there may make way for one that was not
                places = self._place_of.take(chunks)
                if places.min() >= 0:
                    return self._values.take(numbers + ((places - chunks) << _CHUNK_BITS), axis=0)
                missing = np.unique(chunks[places < 0]).tolist()
                if len(missing) > len(self._chunk_at) // 4 or not all(self._fill(each, hints) for each in missing):
                    break
        return None

    def _fill(self, chunk: int, hints: ReadHints) -> bool:
        split = int(containing(self._first_chunk, chunk))
        start = (chunk << _CHUNK_BITS) - int(self._shift[split])
        values = self._read(start, min(start + (1 << _CHUNK_BITS), int(self._split_bounds[split + 1])), hints)
        if values is None:
            return False
        place, self._next = self._next, (self._next + 1) % len(self._chunk_at)
        self._place_of[self._chunk_at[place]] = -1
        self._values[place << _CHUNK_BITS :][: len(values)] = values
        self._place_of[chunk], self._chunk_at[place] = place, chunk
        return True


class Resident:
    """Fills a split at a time. Untouched pages take no memory, so a rank pays only for its own splits."""

    def __init__(self, store: BlockStore, shape: tuple[int, ...], dtype: np.dtype, read: ReadCached | None = None):
        self._store = store
        self._bounds = np.array(store.split_bounds)
        self.fits = store.split_bounds[-1] * math.prod(shape) * dtype.itemsize <= RESIDENT_BYTES
        count = store.split_bounds[-1] if self.fits else 0
        self._values = np.empty((count, *shape), dtype)
        self._status = np.zeros(count, np.int8)
        self._is_complete = False  # every row is there, and good
        self._chunks = None if self.fits or read is None else _RecentChunks(self._bounds, shape, dtype, read)

    def take(self, rows: np.ndarray, gather: Gather, hints: ReadHints) -> tuple[np.ndarray, np.ndarray | None]:
        """The values of `rows`, and which are bad, if any may be."""
        if not self.fits:
            if self._chunks and self._chunks.is_useful and (held := self._chunks.take(rows, hints)) is not None:
                return held, None
            distinct, slots = np.unique(rows, return_inverse=True)
            values, bad = gather(distinct.tolist(), hints)
            return values[slots], bad[slots]
        found = None if self._is_complete else self._status.take(rows)
        if found is None or (found == _GOOD).all():
            return self._values.take(rows, axis=0), None
        splits = np.unique(containing(self._bounds, rows[found == _ABSENT])).tolist()
        self._store.prefetch(splits)
        for split in splits:
            start, stop = self._store.split_bounds[split : split + 2]
            if self._status[start] == _ABSENT or self._status[stop - 1] == _ABSENT:  # or another thread was quicker
                self._values[start:stop], bad = gather(list(range(start, stop)), hints)
                self._status[start:stop] = np.where(bad, _BAD, _GOOD)
        self._is_complete = bool(splits) and bool((self._status == _GOOD).all())
        return self._values.take(rows, axis=0), self._status.take(rows) == _BAD
