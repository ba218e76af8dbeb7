"""The selected rows of one table at one version, as a source of columns: a member's own, or a joined one."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from ...cache.disk import DiskCache
from ...cache.store.blobs import BlobPayloads
from ...cache.store.blocks import BlockStore
from ...cache.store.inline import InlinePayloads, Payloads
from ...media.options import ImageOptions
from ...plan.frames import FrameIndex
from ...runtime import PerProcess
from ...table import numbers
from ...table.derived_columns import BYTES, TEXT, DerivedValues
from ...table.index.key_checks import IndexedSplit
from ...table.lerobot import is_language
from ...table.metadata import Metadata
from ...table.snapshot import Snapshot
from ...table.stand_ins import stand_ins
from .base import Column, ColumnInfo
from .decoders import Decode, StoredColumn, open_column
from .derived import DerivedArrays, DerivedNumbers, DerivedPayloads, DerivedTexts
from .pixels import PixelColumn
from .stored_frames import StoredFramesColumn, StoredJpegs
from .values import BytesColumn, LanguageColumn, NumberColumn, ObjectColumn
from .video import VideoColumn


class Use(NamedTuple):
    """A column that batches read, by its name in the table, and its value in `decode=`."""

    column: str
    options: Decode | None = None


class StoredTable:
    def __init__(
        self,
        snapshot: Snapshot,
        metadata: Metadata,
        splits: Sequence[IndexedSplit],
        frames: FrameIndex,
        keys: list[str],
        uses: Sequence[Use],
        disk: DiskCache,
    ):
        self.snapshot = snapshot
        self.splits = splits
        self.frames = frames
        self._metadata = metadata
        self._keys = keys
        # A camera with stored frames has a store of its own, so that it is not fetched along with the other columns.
        columns = [column for column, options in uses if not stand_ins(snapshot, column, options)]
        self._columns = list(dict.fromkeys(columns))
        self._disk = disk
        self._store: PerProcess[BlockStore] = PerProcess()

    @property
    def store(self) -> BlockStore:
        return self._store.get(partial(self._new_store, self._columns))

    def _new_store(self, columns: list[str]) -> BlockStore:
        return BlockStore(self.snapshot, self.splits, self.frames, self._keys, columns, self._disk)

    def column(self, info: ColumnInfo, options: Decode | None = None, caches_frames: bool = False) -> Column:
        """`options` is its value in `decode=`, which a binary column must have."""
        if isinstance(options, ImageOptions) and stand_ins(self.snapshot, info.stored, options):
            return self._with_stored_frames(info, options, caches_frames)
        if options is not None:
            return open_column(options, self._for_decoder(info, self.store, caches_frames))
        derivation = self.snapshot.derivations.get(info.stored)
        if isinstance(derivation, DerivedValues):
            return self._derived(info, derivation)
        if numbers.number_dtype(self.snapshot.arrow_type(info.stored)) is None:
            return self._objects(info)
        return NumberColumn(info, self.store)

    def _with_stored_frames(self, info: ColumnInfo, options: ImageOptions, caches_frames: bool) -> Column:
        camera_store = self._new_store([info.stored])
        original = open_column(options, self._for_decoder(info, camera_store, caches_frames))
        assert isinstance(original, PixelColumn)
        stored = []
        if not original.is_depth:  # whose stored frames could only be its codes
            for name in stand_ins(self.snapshot, info.stored, options):
                stored.append(StoredJpegs(self._new_store([name]), name, info.overlap))
        return StoredFramesColumn(original, options, camera_store, stored)

    def _derived(self, info: ColumnInfo, derivation: DerivedValues) -> Column:
        """Of texts or numbers."""
        if derivation.dtype == TEXT:
            return DerivedTexts(info, self.store)
        if info.stored in self.snapshot.blobs:
            return DerivedArrays(info, self._payloads(info, self.store), derivation)
        return DerivedNumbers(info, self.store, derivation)

    def _objects(self, info: ColumnInfo) -> Column:
        if is_language(self.snapshot, info.stored):
            return LanguageColumn(info, self.store)
        return ObjectColumn(info, self.store)

    def _for_decoder(self, info: ColumnInfo, store: BlockStore, caches_frames: bool) -> StoredColumn:
        inner = info.without_frame_spec()
        derivation = self.snapshot.derivations.get(info.stored)
        payloads = None
        values: Column
        if info.stored in self.snapshot.videos:
            values = VideoColumn(inner, ImageOptions(), None, store if caches_frames else None, store)
        elif isinstance(derivation, DerivedValues) and derivation.dtype != BYTES:
            values = self._derived(inner, derivation)
        elif numbers.is_binary(self.snapshot.arrow_type(info.stored)):
            payloads = self._payloads(info, store)
            values = BytesColumn(inner, payloads)
        else:
            values = self._objects(inner)
        return StoredColumn(info, values, payloads, store, self._metadata, caches_frames)

    def _payloads(self, info: ColumnInfo, store: BlockStore) -> Payloads:
        if info.stored not in self.snapshot.blobs:
            return InlinePayloads(store, info.stored)
        payloads = BlobPayloads(store, info.stored, info.overlap)
        if info.stored in self.snapshot.derivations:
            return DerivedPayloads(info, payloads)
        return payloads

    def content(self) -> list[object]:
        """What tells these rows from all others, for `digest`."""
        return [[each.split.key for each in self.splits], self.frames.run_row, self.frames.run_bounds]
