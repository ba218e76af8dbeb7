"""Cuts the stream of one column of a split into blocks, and picks out the rows that are wanted right now."""

from __future__ import annotations

import json
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from ..disk import DiskCache
from .block import Block, write_block

BLOCK_BYTES = 8 << 20
_LEAST_BLOCK_BYTES = 1 << 16
_LEAST_BLOCKS = 8  # that the cache's budget should hold

# Gets the size of a row, once that is known, and returns the sorted rows of the split to keep in memory.
RowsToKeep = Callable[[int], np.ndarray]


def block_name(key: str, start: int, stop: int) -> str:
    """`key` stands for one column of one split."""
    return f"block-{key}-{start}-{stop}"


def any_block_name(key: str) -> str:
    """For asking the policy, which treats all blocks of one column of one split alike."""
    return block_name(key, 0, 0)


def _bounds_name(key: str) -> str:
    return f"bounds-{key}"


def read_bounds(disk: DiskCache, key: str, rows: int) -> list[int] | None:
    """Where a column's blocks start, and where the last one stops.

    That list, or a column's only block, is written last and after the keys were checked, so it vouches for the column.
    """
    if disk.has(block_name(key, 0, rows)):
        return [0, rows]
    data = disk.read(_bounds_name(key))
    if data is None:
        return None
    bounds: list[int] = json.loads(bytes(data))
    return bounds


class ColumnFill:
    """Call `add` for each batch of the split, and then `finish`."""

    def __init__(self, disk: DiskCache, key: str, rows_to_keep: RowsToKeep):
        self._disk = disk
        self._key = key
        self._rows = 0  # that were added so far

        self._rows_to_keep = rows_to_keep
        self._kept_rows = np.arange(0)
        self._kept: list[pa.Array] = []

        self._is_stored = disk.admits(any_block_name(key))  # until a write fails
        self._block_bytes = min(BLOCK_BYTES, max(disk.budget // _LEAST_BLOCKS, _LEAST_BLOCK_BYTES))
        self._bounds = [0]
        self._pending: list[pa.Array] = []  # the parts of the next block
        self._pending_bytes = 0

    def add(self, array: pa.Array) -> None:
        size = array.nbytes
        if not self._rows:
            self._kept_rows = self._rows_to_keep(size // len(array) + 1)
        self._keep_from(array)
        self._rows += len(array)
        self._store(array, size)

    def _keep_from(self, array: pa.Array) -> None:
        low, high = self._kept_rows.searchsorted([self._rows, self._rows + len(array)])
        if high > low:
            self._kept.append(array.take(self._kept_rows[low:high] - self._rows))

    def _store(self, array: pa.Array, size: int) -> None:
        rows_in_block = max(1, len(array) * self._block_bytes // max(size, 1))
        for start in range(0, len(array), rows_in_block):
            if not self._is_stored:
                return
            part = array[start : start + rows_in_block]
            part_bytes = size * len(part) // len(array)
            if self._pending_bytes + part_bytes > self._block_bytes:
                self._write_pending()
            self._pending.append(part)
            self._pending_bytes += part_bytes

    def _write_pending(self) -> None:
        if self._pending and self._is_stored:
            array = self._pending[0]
            if len(self._pending) > 1:
                array = pa.concat_arrays(self._pending)
            start = self._bounds[-1]
            stop = start + len(array)
            self._bounds.append(stop)
            self._is_stored = write_block(self._disk, block_name(self._key, start, stop), array)
        self._pending = []
        self._pending_bytes = 0

    def finish(self) -> list[int]:
        """Publishes the column, and returns the bounds of its blocks."""
        self._write_pending()
        has_several_blocks = len(self._bounds) > 2
        if self._is_stored and has_several_blocks:
            self._is_stored = self._disk.put(_bounds_name(self._key), json.dumps(self._bounds).encode())
        if not self._is_stored:
            return [0, self._rows]
        return self._bounds

    def kept_block(self, first_row: int) -> Block:
        """The rows to keep, of which there are some. `first_row` is the number of the split's first row."""
        return Block(pa.concat_arrays(self._kept), rows=self._kept_rows + first_row)
