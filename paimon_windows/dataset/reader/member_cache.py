"""What a table's member keeps in the cache, and how it is fetched ahead of the batches that need it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ... import runtime
from ...cache.disk import DiskCache
from ...cache.policy import entry_name
from ...cache.store.blocks import BlockStore
from ...digests import digest
from ...plan.frames import Ranges
from ...plan.windows import WindowIndex
from ...table.blobs.descriptors import DESCRIPTOR_BYTES
from ...table.snapshot import Split
from ...table.stand_ins import stand_ins
from ..columns.pixels import PixelColumn
from ..columns.stored_table import StoredTable
from ..joins.joined_columns import JoinedColumn
from .member_columns import MemberColumns


class MemberCache:
    """`splits` are those of the member's own table that hold a selected frame, and are meant by a split's number."""

    def __init__(self, disk: DiskCache, own: StoredTable, windows: WindowIndex, columns: MemberColumns):
        self.disk = disk
        self.splits = [each.split for each in own.splits]
        self._own = own
        self._windows = windows
        self._columns = columns

    def store_of(self, name: str) -> BlockStore:
        """The blocks of a column, be it of the member's own table or of a joined one."""
        column = self._columns[name]
        if isinstance(column, JoinedColumn):
            return column.store
        return self._own.store

    def fetch_splits(self, splits: Sequence[int]) -> None:
        """Brings the blocks of those splits into the cache."""
        self._own.store.prefetch(splits)

    def prefetch(self, windows: np.ndarray, splits: Sequence[int]) -> None:
        """Brings the blocks of `splits` into the cache, and what `windows` need beside blocks and of joined tables."""
        self.fetch_splits(splits)
        spec = self._windows.spec

        def prefetch_column(name: str) -> None:
            offsets = spec.offsets[name]
            if name in spec.seconds:  # a stream has the anchor's offset once for each of its times
                offsets = tuple(set(offsets))
            self._columns[name].prefetch(self._windows.first_rows(windows, offsets))

        names = [name for name in self._columns if name in self._columns.decoders or self._columns.is_joined(name)]
        threads = 1 if self._own.snapshot.is_local else len(names)
        runtime.each(prefetch_column, names, threads, "Fetching", 0)

    def frame_entries(self, windows: Ranges) -> set[str]:
        """The cache's entries for the decoded frames and the pages of those windows."""
        entries: set[str] = set()
        for name in self._columns.decoders:
            entries |= self._columns[name].frame_entries(self._windows.frame_ranges(windows, name))
        return entries

    def split_bytes(self, split: int) -> int:
        """About how much of the cache a split takes. BLOBs and videos are copied there only from remote tables."""
        snapshot = self._own.snapshot
        indexed = self._own.splits[split]
        blobs = snapshot.blobs & self._columns_read_in(indexed.split)
        size = indexed.split.bytes + DESCRIPTOR_BYTES * len(blobs) * indexed.rows
        if not snapshot.is_local:
            size += sum(indexed.split.side_bytes.get(name, 0) for name in blobs)
        return size

    def _columns_read_in(self, split: Split) -> set[str]:
        """By their names in the table. Stored frames take the place of their camera."""
        columns = set()
        for name in self._columns:
            if self._columns.is_joined(name):
                continue
            stored = self._windows.spec.original(name)
            candidates = stand_ins(self._own.snapshot, stored, self._columns.decoders.get(name))
            columns.add(next(filter(split.has_current_files, candidates), stored))
        return columns

    def split_rows(self) -> dict[str, int]:
        """The rows of each split, by a name for its content."""
        return {each.split.key: each.rows for each in self._own.splits}

    def decoded_row_bytes(self) -> int:
        """What the decoded pictures of one row take."""
        return sum(column.frame_bytes for column in self._columns.values() if isinstance(column, PixelColumn))

    def remembered(self, key: str, content: str, compute: Callable[[], bytes]) -> bytes:
        """The result of `compute`, from the cache if it has one under `key` for the member's `content`."""
        name = entry_name("index", "result", digest(key, content))
        with self.disk.lock(name):
            known = self.disk.read(name)
            if known is not None:
                return bytes(known)
            result = compute()
            self.disk.put(name, result)
            return result
