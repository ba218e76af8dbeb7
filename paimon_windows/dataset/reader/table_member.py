"""The rows of a Paimon table and of those joined to it, each at one version, read through the cache."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa

from ...cache.disk import DiskCache
from ...cache.policy import entry_name
from ...cache.store.blocks import BlockStore
from ...digests import digest
from ...errors import ArgumentError, EmptyTable, NoWindows, TableError
from ...media import video
from ...plan.spec import WindowSpec
from ...table import filter_syntax
from ...table.blobs.descriptors import DESCRIPTOR_BYTES
from ...table.index.clocks import clock_of
from ...table.joined_tables import Tables, selection_identity
from ...table.numbers import is_binary
from ...table.snapshot import Split
from ..arguments import DatasetArguments
from ..columns.base import Column, ColumnInfo
from ..columns.pixels import PixelColumn
from ..columns.stored_table import StoredTable
from ..index.epochs import EpochRules
from ..index.frames import check_key_types, own_part, select_frames
from ..index.indexing import Indexer
from ..index.scanning import Scanner
from ..joins.columns import JoinedColumn
from ..joins.joins import Joins
from .member import FilledMember


class TableMember(FilledMember):
    tables: Tables
    disk: DiskCache

    def __init__(self, tables: Tables, given: DatasetArguments, spec: WindowSpec):
        self.snapshot = tables.own
        snapshot, source = tables.own, tables.source
        check_key_types(spec, snapshot.arrow_type)
        clock = None
        if spec.time_key is not None:
            clock = clock_of(spec.time_key, snapshot.arrow_type(spec.time_key), spec.time_unit, snapshot.location)
        binary = [name for name in spec.columns if is_binary(tables.type_of(spec.original(name)))]
        if any(tables.is_video(spec.original(name)) for name in binary):
            video.require_av()
        _refuse_streams(tables, {"where": source.where, "anchors": given.anchors}, given.weight_columns)
        rules = EpochRules.of(given, spec, tables.filterable, tables.type_of)
        where = self._where = (
            filter_syntax.parse("where", source.where, tables.filterable, tables.type_of) if source.where else None
        )
        self.disk = DiskCache(given.cache)
        self.disk.trim()

        self._joins = joins = Joins(tables, spec, [*(where.columns if where else []), *rules.columns], self.disk)
        times = [clock.column] if clock and spec.uses_time else []
        keys = [*spec.keys, *(times if spec.is_ordered_by_time else [])]
        read = [name for name in map(spec.original, spec.columns) if name not in tables.joined]
        scanned = [name for name in joins.scanned if name not in tables.joined]
        planned = snapshot.plan(list(dict.fromkeys([*keys, *scanned, *read, *times])))
        spare = min([*read, *scanned], key=lambda name: _cost(snapshot.arrow_type(name)))
        own = own_part(where, joins.looked_up)
        splits = [split for split in planned if own is None or own.may_match(split, snapshot)]
        rows = Indexer(snapshot, self.disk, keys, splits, spare)
        scanner = Scanner(rows, joins.looked_up)
        frames = select_frames(spec, scanner, clock, where, source.episodes, given.holdouts)
        if frames is None:
            if where is not None and planned:
                raise NoWindows(f"where={source.where!r} matches no row of {rows.name}, which leaves no samples.")
            allowed = " that the catalog lets you read" if snapshot.restrictions else ""
            kind = TableError if snapshot.restrictions else EmptyTable
            raise kind(f"The table is empty: {rows.name} has no rows{allowed}. Write rows, or name another version.")

        whole = Scanner(Indexer(snapshot, self.disk, keys, planned, spare), joins.looked_up)

        def all_episodes() -> list[Any]:
            everything = whole.scan(spec.keys[:1])
            return list(everything.values[spec.keys[0]].unique().drop_null().sort().to_pylist())

        windows = rules.windows(frames, spec, scanner)
        joins.link(frames, scanner, clock, whole)
        self.splits = rows.indexed
        read += times if spec.seconds else []
        self._own = StoredTable(snapshot, tables.metadata, self.splits, frames, keys, read, self.disk)
        super().__init__(tables, given, rules, scanner, windows, rules.picks(windows, scanner, all_episodes), binary)

    @property
    def store(self) -> BlockStore:
        return self._own.store

    def _column(self, info: ColumnInfo) -> Column:
        options, caches_frames = self.decoders.get(info.name), bool(self.disk.budget and self.arguments.cache.decoded)
        if self.is_joined(info.name):
            return self._joins.column(info, options, caches_frames, self._own)
        return self._own.column(info, options, caches_frames)

    def is_joined(self, column: str) -> bool:
        return self.spec.original(column) in self.tables.joined

    def is_video(self, column: str) -> bool:
        return self.tables.is_video(self.spec.original(column))

    def store_of(self, column: str) -> BlockStore:
        """Of its own table or of a joined one."""
        return found.store if isinstance(found := self.columns[column], JoinedColumn) else self.store

    def decoded_row_bytes(self) -> int:
        return sum(column.frame_bytes for column in self.columns.values() if isinstance(column, PixelColumn))

    def describe(self, split: int) -> tuple[Split, int]:
        stored = self.splits[split].split
        blobs = self.snapshot.blobs.intersection(map(self.spec.original, self.spec.columns))
        size = stored.bytes + DESCRIPTOR_BYTES * len(blobs) * self.splits[split].rows
        if not self.snapshot.is_local:
            size += sum(stored.side_bytes.get(name, 0) for name in blobs)
        return stored, size

    def split_rows(self) -> dict[str, int]:
        return {each.split.key: each.rows for each in self.splits}

    def fetch_splits(self, splits: Sequence[int]) -> None:
        self.store.prefetch(splits)

    def _selection(self) -> dict[str, Any]:
        return {
            **selection_identity(self.tables.source, self._where, self.snapshot),
            "joins": self._joins.identity() or None,
        }

    def content(self) -> str:
        return digest(*self._own.content(), *self._joins.content(), self._joins.identity())

    def remembered(self, key: str, compute: Callable[[], bytes]) -> bytes:
        name = entry_name("index", "result", digest(key, self.content()))
        with self.disk.lock(name):
            if (data := self.disk.read(name)) is not None:
                return bytes(data)
            result = compute()
            self.disk.put(name, result)
            return result


def _cost(kind: pa.DataType) -> tuple[bool, bool]:
    return is_binary(kind), pa.types.is_nested(kind)


def _refuse_streams(tables: Tables, texts: dict[str, str | None], weights: list[str]) -> None:
    for name in tables.streamed:
        uses = [argument for argument, text in texts.items() if filter_syntax.mentions(text, name)] + ["weights"] * (
            name in weights
        )
        if uses:
            raise ArgumentError(
                f"{uses[0]} names {name!r}, which comes from a stream and so has no one value for each frame.",
                remedy=(
                    "Use the columns of the table and of its lookups. To filter the stream's rows, give its own Source "
                    "a where=."
                ),
            )
