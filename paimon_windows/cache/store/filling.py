"""Cuts the stream of one column of a split into blocks, and picks out the rows that are wanted right now."""

from __future__ import annotations

import json
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from ..disk import DiskCache
from .block import Block, write_block

BLOCK_BYTES = 8 << 20

# Gets the size of a row, once that is known, and returns the sorted rows of the split to keep in memory.
Choice = Callable[[int], np.ndarray]


def block_name(key: str, start: int, stop: int) -> str:
    return f"block-{key}-{start}-{stop}"


def read_bounds(disk: DiskCache, key: str, rows: int) -> list[int] | None:
    """Where a column's blocks start, and where the last one stops.

    That list, or a column's only block, is written last and after the keys were checked, so it vouches for the column.
    """
    if disk.has(block_name(key, 0, rows)):
        return [0, rows]
    data = disk.read(f"bounds-{key}")
    return None if data is None else json.loads(bytes(data))


class ColumnFill:
    def __init__(self, disk: DiskCache, key: str, choose: Choice):
        self._disk = disk
        self._key = key
        self._choose = choose
        self._block_bytes = min(BLOCK_BYTES, max(disk.budget // 8, 1 << 16))
        self._bounds = [0]
        self._pending: list[pa.Array] = []
        self._pending_bytes = 0
        self._rows = 0
        self._wanted = np.arange(0)
        self._kept: list[pa.Array] = []
        self._is_stored = disk.admits(block_name(key, 0, 0))

    def add(self, array: pa.Array) -> None:
        size = array.nbytes
        if not self._rows:
            self._wanted = self._choose(size // len(array) + 1)
        low, high = self._wanted.searchsorted([self._rows, self._rows + len(array)])
        if high > low:
            self._kept.append(array.take(self._wanted[low:high] - self._rows))
        self._rows += len(array)
        step = max(1, len(array) * self._block_bytes // max(size, 1))
        for start in range(0, len(array), step):
            if not self._is_stored:
                return
            piece = array[start : start + step]
            piece_bytes = size * len(piece) // len(array)
            if self._pending_bytes + piece_bytes > self._block_bytes:
                self._flush()
            self._pending.append(piece)
            self._pending_bytes += piece_bytes

    def _flush(self) -> None:
        if self._pending and self._is_stored:
            array = pa.concat_arrays(self._pending) if len(self._pending) > 1 else self._pending[0]
            self._bounds.append(self._bounds[-1] + len(array))
            self._is_stored = write_block(self._disk, block_name(self._key, *self._bounds[-2:]), array)
        self._pending, self._pending_bytes = [], 0

    def finish(self, first_row: int) -> tuple[list[int], Block | None]:
        """Publishes the column. Returns its bounds, and the wanted rows, numbered from `first_row`."""
        self._flush()
        if self._is_stored and len(self._bounds) > 2:
            self._is_stored = self._disk.put(f"bounds-{self._key}", json.dumps(self._bounds).encode())
        kept = Block(pa.concat_arrays(self._kept), rows=self._wanted + first_row) if self._kept else None
        return self._bounds if self._is_stored else [0, self._rows], kept
