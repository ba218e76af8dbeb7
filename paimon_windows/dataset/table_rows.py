"""The rows of one version of a Paimon table, read through the cache."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from ..decode import numbers, video
from ..decode.options import EncodedImage
from ..digests import digest
from ..errors import ArgumentError, TableError
from ..processes import PerProcess
from ..store.blobs import BlobPayloads
from ..store.blocks import BlockStore
from ..store.context import ReadContext
from ..store.folder import Folder
from ..store.frames import FrameCache
from ..store.inline import InlinePayloads
from ..store.runs import Indexer
from ..table import filters
from ..table.snapshot import Snapshot, Split
from ..table.source import Source
from ..table.versions import Version
from .columns import Column, NumberColumn, ObjectColumn, Site
from .recipe import Recipe
from .rows import Rows, check_key_types
from .video_column import VideoColumn

_DESCRIPTOR_BYTES = 28


def _is_binary(kind: pa.DataType) -> bool:
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


class TableRows(Rows):
    def __init__(self, source: Source, snapshot: Snapshot, recipe: Recipe):
        super().__init__(recipe)
        self.source = source
        self.snapshot = snapshot
        self.version = snapshot.version
        self.spec = spec = recipe.windows.resolve(snapshot.column_names)
        check_key_types(spec, snapshot.arrow_type)
        self.types = {name: snapshot.arrow_type(name) for name in spec.columns}
        self.decoders = recipe.decoders(spec.columns, [name for name in self.types if _is_binary(self.types[name])])
        for name in snapshot.videos.intersection(spec.columns):
            video.require_av()
            if not isinstance(self.decoders[name], EncodedImage):
                raise ArgumentError(
                    f"{name!r} holds frames of videos, so its entry in decode= must be an EncodedImage."
                )
        self.folder = Folder(recipe.cache)
        self.folder.trim()
        self._store: PerProcess[BlockStore] = PerProcess()

        where = self._where = None if source.where is None else filters.parse(source.where, snapshot)
        cheapest = min(spec.columns, key=lambda name: (name in self.decoders, pa.types.is_nested(self.types[name])))
        scanned = list(dict.fromkeys([*spec.keys, *(where.columns if where else [])])) or [cheapest]
        planned = snapshot.plan(list(dict.fromkeys([*scanned, *spec.columns])))
        splits = [split for split in planned if where is None or where.may_match(split, snapshot)]
        indexed = Indexer(snapshot, self.folder, spec.keys, where, scanned).index(splits)
        name = f"snapshot {snapshot.version.snapshot_id} of {snapshot.location}"
        if not any(len(runs) for _, runs in indexed):
            if where is not None and planned:
                raise ArgumentError(f"where={source.where!r} matches no row of {name}, which leaves no samples.")
            allowed = " that the catalog lets you read" if snapshot.restrictions else ""
            raise TableError(f"The table is empty: {name} has no rows{allowed}. Write rows, or name another version.")
        self.frames, used = self._index(
            [runs for _, runs in indexed],
            [split.rows for split, _ in indexed],
            source.episodes,
            name if where is None else f"{name}, filtered by where=,",
        )
        self.splits = [indexed[number][0] for number in used]

    @property
    def store(self) -> BlockStore:
        return self._store.get(
            lambda: BlockStore(self.snapshot, self.splits, self.spec.keys, self.spec.columns, self.folder)
        )

    def _column(self, site: Site) -> Column:
        name, make_cache = site.name, partial(self._frame_cache, site.name)
        options = self.decoders.get(name)
        if options is None:
            return (ObjectColumn if numbers.number_dtype(self.types[name]) is None else NumberColumn)(site, self.store)
        if name in self.snapshot.videos and isinstance(options, EncodedImage):
            return VideoColumn(site, options, make_cache, self.store)
        payloads = (BlobPayloads if name in self.snapshot.blobs else InlinePayloads)(self.store, name)
        return self._binary_column(site, payloads, make_cache)

    def _frame_cache(self, column: str, frame_bytes: int, recipe: list[object]) -> FrameCache | None:
        # Decoding a video frame costs its whole group of pictures, so even a cache that evicts pays for it.
        setting = self.recipe.cache.decoded
        insists = setting is True or (setting == "auto" and column in self.snapshot.videos)
        if self.folder.budget and (insists or (setting == "auto" and self.decoded_frames_fit())):
            return FrameCache(self.store, column, frame_bytes, recipe, insists)
        return None

    def decoded_bytes(self, split: int) -> int:
        pixel_columns = [name for name, options in self.decoders.items() if isinstance(options, EncodedImage)]
        forms = [self.columns[name].form(ReadContext()) for name in pixel_columns]
        return self.splits[split].rows * sum(math.prod(shape) * dtype.itemsize for shape, dtype in forms if dtype)

    def decoded_frames_fit(self) -> bool:
        """Beyond the page cache, reading raw frames from many disks is slower than decoding them."""
        decoded = sum(map(self.decoded_bytes, range(len(self.splits))))
        encoded = sum(self.describe(split)[1] for split in range(len(self.splits)))
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        return decoded + encoded <= 0.9 * self.folder.budget and decoded <= memory / 2

    def describe(self, split: int) -> tuple[Split, int]:
        stored, blobs = self.splits[split].split, self.snapshot.blobs.intersection(self.spec.columns)
        size = stored.bytes + _DESCRIPTOR_BYTES * len(blobs) * self.splits[split].rows
        if not self.snapshot.is_local:
            size += sum(stored.side_bytes.get(name, 0) for name in blobs)
        return stored, size

    def prefetch(self, splits: Sequence[int], context: ReadContext) -> None:
        self.store.prefetch(splits, context)

    def rebuilt(self, recipe: Recipe, version: Version | None) -> TableRows:
        snapshot = self.snapshot if version is None or version == self.version else self.source.open_version(version)
        return TableRows(self.source, snapshot, recipe)

    def identity(self) -> dict[str, Any]:
        where, episodes = None if self._where is None else str(self._where), self.source.episodes
        return {
            "where": where if where is None or len(where) <= 200 else f"{where[:150]}... {digest(where)}",
            "episodes": episodes
            and (list(episodes) if len(episodes) <= 8 else f"{len(episodes)} keys {digest(episodes)}"),
            "row filters and masks": self.snapshot.restrictions and digest(self.snapshot.restrictions),
        }

    def remembered(self, key: str, compute: Callable[[], bytes]) -> bytes:
        key = digest(key, [split.split.key for split in self.splits], self.frames.run_row, self.frames.run_bounds)
        with self.folder.lock("result", key, ReadContext()):
            if (data := self.folder.get(f"result-{key}")) is not None:
                return bytes(data.to_pybytes())
            result = compute()
            self.folder.put(f"result-{key}", [result], len(result))
            return result
