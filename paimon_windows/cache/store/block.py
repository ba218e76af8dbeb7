"""A block: some rows of one column of one split, as an Arrow array, in memory or mapped from the cache."""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar, cast

import numpy as np
import pyarrow as pa

from ...runtime.allowances import MAPS, Holder
from ..disk import DiskCache

T = TypeVar("T")

# A map keeps an evicted file's disk space, so all are let go now and then.
_MAP_SECONDS = 10


class Block:
    """Holds the rows from `start` on or, if `rows` is given, exactly those. Rows count through all splits."""

    def __init__(self, array: pa.Array, start: int = 0, rows: np.ndarray | None = None):
        self.array = array
        self.start = start
        self.rows = rows
        self._views: dict[Hashable, object] = {}

    @property
    def is_sparse(self) -> bool:
        return self.rows is not None

    def view(self, make: Callable[..., T], *arguments: Hashable) -> T:
        """`make(array, *arguments)`, worked out once."""
        key = (make, arguments)
        if key not in self._views:
            self._views[key] = make(self.array, *arguments)
        return cast(T, self._views[key])

    def places(self, rows: Sequence[int]) -> list[int]:
        """Where those rows are in the array."""
        if self.rows is None:
            return [row - self.start for row in rows]
        places: list[int] = self.rows.searchsorted(rows).tolist()
        return places


def as_index(places: list[int]) -> slice | np.ndarray:
    """Sorted, distinct places as the cheapest NumPy index."""
    are_neighbours = places[-1] - places[0] == len(places) - 1
    if are_neighbours:
        return slice(places[0], places[-1] + 1)
    return np.array(places)


def write_table(disk: DiskCache, name: str, table: pa.Table) -> bool:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return disk.put(name, sink.getvalue())


def write_block(disk: DiskCache, name: str, array: pa.Array) -> bool:
    return write_table(disk, name, pa.table({"values": array}))


def read_table(data: pa.Buffer) -> pa.Table:
    return pa.ipc.open_stream(data, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()


class MappedBlocks:
    """The blocks that this process has mapped. Threads share it: a lost update only maps a block again."""

    def __init__(self, disk: DiskCache):
        self._disk = disk
        self._open: Holder[str, tuple[Block, int]] = Holder(MAPS)  # each with the size of its entry
        self._since = time.monotonic()

    def get(self, name: str, start: int) -> Block | None:
        """The block of that name, if the cache has it whole."""
        if time.monotonic() - self._since > _MAP_SECONDS:
            self._let_go_of_all()
        known = self._open.get(name)
        if known is not None:
            block, size = known
            if self._disk.is_whole(name, size):
                return block
            self._open.forget(name)

        data = self._disk.get(name)
        if data is None:
            return None
        block = Block(read_table(data).column(0).chunk(0), start)
        self._open.keep(name, (block, data.size))
        return block

    def _let_go_of_all(self) -> None:
        self._since = time.monotonic()
        for name in list(self._open.values):
            self._open.forget(name)
