"""The selected rows of one table at one version, as a source of columns: a member's own, or a joined one."""

from __future__ import annotations

from collections.abc import Sequence

from ...cache.disk import DiskCache
from ...cache.store.blobs import BlobPayloads
from ...cache.store.blocks import BlockStore
from ...cache.store.inline import InlinePayloads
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
        self.splits = splits
        self._metadata = metadata
        self.frames = frames
        self._arguments = snapshot, splits, frames, keys, list(dict.fromkeys(columns)), disk
        self._store: PerProcess[BlockStore] = PerProcess()

    @property
    def store(self) -> BlockStore:
        return self._store.get(lambda: BlockStore(*self._arguments))

    def column(self, info: ColumnInfo, options: Decode | None = None, caches_frames: bool = False) -> Column:
        """`options` is its value in `decode=`, which a binary column must have."""
        store, name, inner = self.store, info.stored, info.without_frame_spec()
        kind, payloads = store.snapshot.arrow_type(name), None
        objects = LanguageColumn if is_language(store.snapshot, name) else ObjectColumn
        if options is None:
            return (objects if numbers.number_dtype(kind) is None else NumberColumn)(info, store)
        values: Column = objects(inner, store)
        if name in store.snapshot.videos:
            values = VideoColumn(inner, ImageOptions(), None, store if caches_frames else None, store)
        elif numbers.is_binary(kind):
            payloads = (BlobPayloads if name in store.snapshot.blobs else InlinePayloads)(store, name)
            values = BytesColumn(inner, payloads)
        return open_column(options, StoredColumn(info, values, payloads, store, self._metadata, caches_frames))

    def content(self) -> list[object]:
        """What tells these rows from all others, for `digest`."""
        return [[each.split.key for each in self.splits], self.frames.run_row, self.frames.run_bounds]
