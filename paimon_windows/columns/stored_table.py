"""The selected rows of one table at one version, as a source of columns: a member's own, or a joined one."""

from __future__ import annotations

from collections.abc import Sequence

from ..cache.disk import DiskCache
from .base import Column, ColumnInfo
from .kinds import Decode, table_column
from ..plan.frames import FrameIndex
from ..store.blocks import BlockStore
from ..store.indexing import IndexedSplit
from ..table.snapshot import Snapshot
from ..tasks import PerProcess


class StoredTable:
    def __init__(
        self,
        snapshot: Snapshot,
        splits: Sequence[IndexedSplit],
        frames: FrameIndex,
        keys: list[str],
        columns: Sequence[str],
        disk: DiskCache,
    ):
        self.splits = splits
        self.frames = frames
        self._arguments = snapshot, splits, frames, keys, list(dict.fromkeys(columns)), disk
        self._store: PerProcess[BlockStore] = PerProcess()

    @property
    def store(self) -> BlockStore:
        return self._store.get(lambda: BlockStore(*self._arguments))

    def column(self, info: ColumnInfo, options: Decode | None = None, caches_frames: bool = False) -> Column:
        return table_column(info, self.store, options, caches_frames)

    def content(self) -> list[object]:
        """What tells these rows from all others, for `digest`."""
        return [[each.split.key for each in self.splits], self.frames.run_row, self.frames.run_bounds]
