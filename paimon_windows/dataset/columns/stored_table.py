"""The selected rows of one table at one version, as a source of columns: a member's own, or a joined one."""

from __future__ import annotations

from collections.abc import Sequence

from ...cache.disk import DiskCache
from ...cache.store.blobs import BlobPayloads
from ...cache.store.blocks import BlockStore
from ...cache.store.inline import InlinePayloads, Payloads
from ...media.options import ImageOptions
from ...plan.frames import FrameIndex
from ...runtime import PerProcess
from ...table import numbers
from ...table.index.key_checks import IndexedSplit
from ...table.lerobot import is_language
from ...table.metadata import Metadata
from ...table.snapshot import Snapshot
from .base import Column, ColumnInfo
from .decoders import Decode, StoredColumn, open_column
from .values import BytesColumn, LanguageColumn, NumberColumn, ObjectColumn
from .video import VideoColumn


class StoredTable:
    def __init__(
        self,
        snapshot: Snapshot,
        metadata: Metadata,
        splits: Sequence[IndexedSplit],
        frames: FrameIndex,
        keys: list[str],
        columns: Sequence[str],
        disk: DiskCache,
    ):
        self.snapshot = snapshot
        self.splits = splits
        self.frames = frames
        self._metadata = metadata
        self._keys = keys
        self._columns = list(dict.fromkeys(columns))
        self._disk = disk
        self._store: PerProcess[BlockStore] = PerProcess()

    @property
    def store(self) -> BlockStore:
        return self._store.get(self._open_store)

    def _open_store(self) -> BlockStore:
        return BlockStore(self.snapshot, self.splits, self.frames, self._keys, self._columns, self._disk)

    def column(self, info: ColumnInfo, options: Decode | None = None, caches_frames: bool = False) -> Column:
        """`options` is its value in `decode=`, which a binary column must have."""
        if options is not None:
            return open_column(options, self._for_decoder(info, caches_frames))
        if numbers.number_dtype(self.snapshot.arrow_type(info.stored)) is None:
            return self._objects(info)
        return NumberColumn(info, self.store)

    def _objects(self, info: ColumnInfo) -> Column:
        if is_language(self.snapshot, info.stored):
            return LanguageColumn(info, self.store)
        return ObjectColumn(info, self.store)

    def _for_decoder(self, info: ColumnInfo, caches_frames: bool) -> StoredColumn:
        store = self.store
        inner = info.without_frame_spec()
        payloads = None
        values: Column
        if info.stored in self.snapshot.videos:
            values = VideoColumn(inner, ImageOptions(), None, store if caches_frames else None, store)
        elif numbers.is_binary(self.snapshot.arrow_type(info.stored)):
            payloads = self._payloads(info.stored)
            values = BytesColumn(inner, payloads)
        else:
            values = self._objects(inner)
        return StoredColumn(info, values, payloads, store, self._metadata, caches_frames)

    def _payloads(self, column: str) -> Payloads:
        if column in self.snapshot.blobs:
            return BlobPayloads(self.store, column)
        return InlinePayloads(self.store, column)

    def content(self) -> list[object]:
        """What tells these rows from all others, for `digest`."""
        return [[each.split.key for each in self.splits], self.frames.run_row, self.frames.run_bounds]
