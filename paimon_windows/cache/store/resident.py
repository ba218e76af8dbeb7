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
_CHUNK_BITS = 8
_CHUNK_ROWS = 1 << _CHUNK_BITS
_LEAST_CHUNKS = 1024  # with fewer, as for wide rows, they would not hold the open episodes
_ABSENT, _GOOD, _BAD = range(3)

# Takes sorted, distinct rows to their values, and to which of them are bad.
Gather = Callable[[list[int], ReadHints], tuple[np.ndarray, np.ndarray]]
# Gives the values of the rows from a start to a stop, if the cache has them all and none is bad.
ReadCached = Callable[[int, int, ReadHints], np.ndarray | None]


class _RecentChunks:
    """The parts of a large column that were read lately, 256 rows at a time. The oldest make way.

    Each split starts a new chunk. So a row has a *padded* number too, as if each split were filled up to whole chunks.
    """

    def __init__(self, split_bounds: np.ndarray, shape: tuple[int, ...], dtype: np.dtype, read: ReadCached):
        self._read = read
        self._split_bounds = split_bounds
        chunks_in_split = (np.diff(split_bounds) + _CHUNK_ROWS - 1) // _CHUNK_ROWS
        self._first_chunk = bounds_of(chunks_in_split)
        self._padding_before = self._first_chunk * _CHUNK_ROWS - split_bounds  # for each split

        places = RESIDENT_BYTES // (math.prod(shape) * dtype.itemsize * _CHUNK_ROWS)
        self.is_useful = places >= _LEAST_CHUNKS
        self._values = np.empty((places * _CHUNK_ROWS, *shape), dtype)
        # -1 stands for none in both. `_place_of` has a spare entry at its end for the chunk -1.
        self._place_of = np.full(self._first_chunk[-1] + 1, -1)
        self._chunk_at = np.full(places, -1)
        self._next_place = 0
        self._lock = threading.Lock()

    def take(self, rows: np.ndarray, hints: ReadHints) -> np.ndarray | None:
        """None if they cannot all be held."""
        padded = rows + self._padding_before.take(containing(self._split_bounds, rows))
        chunks = padded >> _CHUNK_BITS
        with self._lock:
            for _ in range(2):  # since a chunk that was there may make way for one that was not
                places = self._place_of.take(chunks)
                if places.min() >= 0:
                    return self._values.take(padded + ((places - chunks) << _CHUNK_BITS), axis=0)
                missing = np.unique(chunks[places < 0]).tolist()
                if len(missing) > len(self._chunk_at) // 4:
                    return None
                if not all(self._fill(chunk, hints) for chunk in missing):
                    return None
        return None

    def _fill(self, chunk: int, hints: ReadHints) -> bool:
        """False if the cache lacks some of its rows."""
        split = int(containing(self._first_chunk, chunk))
        start = chunk * _CHUNK_ROWS - int(self._padding_before[split])
        stop = min(start + _CHUNK_ROWS, int(self._split_bounds[split + 1]))
        values = self._read(start, stop, hints)
        if values is None:
            return False

        place = self._next_place
        self._next_place = (place + 1) % len(self._chunk_at)
        self._place_of[self._chunk_at[place]] = -1
        self._values[place * _CHUNK_ROWS :][: len(values)] = values
        self._place_of[chunk] = place
        self._chunk_at[place] = chunk
        return True


class Resident:
    """Fills a split at a time. Untouched pages take no memory, so a rank pays only for its own splits."""

    def __init__(self, store: BlockStore, shape: tuple[int, ...], dtype: np.dtype, read: ReadCached):
        """A column that does not fit has its recent parts held, which `read` gives."""
        self._store = store
        self._bounds = np.array(store.split_bounds)
        rows = store.split_bounds[-1]
        self.fits = rows * math.prod(shape) * dtype.itemsize <= RESIDENT_BYTES
        held_rows = rows if self.fits else 0
        self._values = np.empty((held_rows, *shape), dtype)
        self._status = np.zeros(held_rows, np.int8)  # all _ABSENT
        self._is_complete = False  # every row is there, and good

        self._chunks: _RecentChunks | None = None
        if not self.fits:
            self._chunks = _RecentChunks(self._bounds, shape, dtype, read)

    def take(self, rows: np.ndarray, gather: Gather, hints: ReadHints) -> tuple[np.ndarray, np.ndarray | None]:
        """The values of `rows`, and which are bad, if any may be."""
        if not self.fits:
            return self._take_of_large(rows, gather, hints)
        if not self._is_complete:
            status = self._status.take(rows)
            if not (status == _GOOD).all():
                self._fill(np.unique(rows[status == _ABSENT]), gather, hints)
                return self._values.take(rows, axis=0), self._status.take(rows) == _BAD
        return self._values.take(rows, axis=0), None

    def _take_of_large(
        self, rows: np.ndarray, gather: Gather, hints: ReadHints
    ) -> tuple[np.ndarray, np.ndarray | None]:
        if self._chunks is not None and self._chunks.is_useful:
            held = self._chunks.take(rows, hints)
            if held is not None:
                return held, None
        distinct, slots = np.unique(rows, return_inverse=True)
        values, is_bad = gather(distinct.tolist(), hints)
        return values[slots], is_bad[slots]

    def _fill(self, absent: np.ndarray, gather: Gather, hints: ReadHints) -> None:
        if not len(absent):
            return
        splits = np.unique(containing(self._bounds, absent)).tolist()
        self._store.prefetch(splits)
        for split in splits:
            start, stop = self._store.split_bounds[split : split + 2]
            was_filled_meanwhile = self._status[start] != _ABSENT and self._status[stop - 1] != _ABSENT
            if not was_filled_meanwhile:
                values, is_bad = gather(list(range(start, stop)), hints)
                self._values[start:stop] = values  # before the status, which other threads go by
                self._status[start:stop] = np.where(is_bad, _BAD, _GOOD)
        self._is_complete = bool((self._status == _GOOD).all())
