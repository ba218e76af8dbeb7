"""The rows of a Paimon table and of those joined to it, each at one version, read through the cache."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from ...cache.disk import DiskCache
from ...digests import digest
from ...errors import ArgumentError, EmptyTable, NoWindows, PaimonWindowsError, TableError
from ...media import video
from ...plan.spec import WindowSpec
from ...table import filter_syntax
from ...table.filters import Filter
from ...table.index.outlines import tested_columns
from ...table.joined_tables import Tables, selection_identity
from ...table.numbers import is_binary
from ..arguments import DatasetArguments, EpisodeKey
from ..columns.base import Column, ColumnInfo
from ..columns.decoders import Decode
from ..columns.derived import require_readable
from ..columns.stored_table import StoredTable, Use
from ..index.epochs import EpochRules
from ..index.indexer import Indexer
from ..index.member_index import MemberIndex
from ..index.rates import RateCheck
from ..index.selecting import check_key_types, frame_clock, own_part, select_frames
from ..index.spans import SpanFinder
from ..joins.member_joins import Joins
from .member import FilledMember
from .member_cache import MemberCache


class TableMember(FilledMember):
    """`splits` are those of its own table that hold a selected frame, and `all_splits` those that were indexed."""

    tables: Tables
    cache: MemberCache

    def __init__(self, tables: Tables, given: DatasetArguments, spec: WindowSpec):
        snapshot = tables.own
        self.snapshot = snapshot

        # Check the arguments against the columns.
        check_key_types(spec, snapshot.arrow_type)
        clock = frame_clock(spec, snapshot.arrow_type, snapshot.location)
        binary = [name for name in spec.columns if is_binary(tables.type_of(spec.original(name)))]
        if any(tables.is_video(spec.original(name)) for name in binary):
            video.require_av()
        derived = [name for name in spec.columns if tables.is_derived(spec.original(name))]
        decoders = given.decoders(spec.columns, binary, derived)
        uses = [Use(spec.original(name), decoders.get(name)) for name in spec.columns]
        _refuse_streams(tables, given)
        rules = EpochRules.of(given, spec, tables.filterable, tables.type_of)
        rate_check = RateCheck.of(given, spec, snapshot.column_names, snapshot.arrow_type)
        where = _parsed_where(tables)
        self._where = where

        # Index the joined tables, and plan the own one.
        disk = DiskCache(given.cache)
        disk.trim()
        joins = Joins(tables, spec, uses, [*tested_columns(where), *rules.columns], disk)
        self._joins = joins
        needed = _OwnColumns.of(tables, spec, uses, joins)
        require_readable(snapshot, needed.planned)
        planned = snapshot.plan(needed.planned_with(rate_check))

        # Select the frames. Partitions that the filter rules out are never read.
        candidates = planned
        if own_filter := own_part(where, joins.looked_up):
            candidates = [split for split in planned if own_filter.may_match(split, snapshot)]
        rows = Indexer(snapshot, disk, needed.keys, candidates, needed.cheapest)
        spans = SpanFinder(rows, joins.looked_up)
        frames = select_frames(spec, spans, clock, where, tables.source.episodes, given.holdouts)
        if frames is None:
            raise _no_rows_error(tables, rows.name, has_splits=bool(planned))
        if rate_check is not None:
            rate_check.run(rows, frames)
        self.splits = rows.indexed
        self.all_splits = rows.all_indexed

        # Find the windows. `all_spans` reads nothing, unless an argument names what the selected rows do not have.
        all_spans = SpanFinder(Indexer(snapshot, disk, needed.keys, planned, needed.cheapest), joins.looked_up)
        windows = rules.windows(frames, spec, spans)
        joins.link(frames, spans, clock, all_spans)
        picks = rules.picks(windows, spans, partial(_all_episodes, all_spans, spec), tables.is_derived)

        self._own = StoredTable(snapshot, tables.metadata, self.splits, frames, needed.keys, needed.read, disk)
        source = _TableColumns(tables, self._own, joins, caches_frames=bool(disk.budget and given.cache.decoded))
        super().__init__(tables, given, MemberIndex(windows, picks, rules, spans), source, binary, decoders)
        self.cache = MemberCache(disk, self._own, windows, self.columns)

    def _selection(self) -> dict[str, object]:
        return {
            **selection_identity(self.tables.source, self._where, self.snapshot),
            "joins": self._joins.identity() or None,
        }

    def content(self) -> str:
        return digest(*self._own.content(), *self._joins.content(), self._joins.identity())


@dataclass(frozen=True)
class _OwnColumns:
    """The columns that a member needs of its own table."""

    keys: list[str]  # by which the rows are indexed, and every later read is checked
    read: list[Use]  # for batches
    planned: list[str]  # all, with those that only filters, weights and joins go by
    cheapest: str

    @classmethod
    def of(cls, tables: Tables, spec: WindowSpec, uses: list[Use], joins: Joins) -> _OwnColumns:
        keys = list(spec.keys)
        own_uses = [use for use in uses if use.column not in tables.joined]
        read = [use.column for use in own_uses]
        tested = [name for name in joins.tested if name not in tables.joined]
        cheapest = min([*read, *tested], key=lambda name: _cost(tables.own.arrow_type(name)))

        times = []
        if spec.time_key is not None and spec.uses_time:
            times = [spec.time_key]
        if spec.is_ordered_by_time:
            keys += times
        planned = list(dict.fromkeys([*keys, *tested, *read, *times]))
        if spec.seconds:  # streams are matched to the anchors' times
            own_uses += map(Use, times)
        return cls(keys, own_uses, planned, cheapest)

    def planned_with(self, rate_check: RateCheck | None) -> list[str]:
        if rate_check is None or rate_check.column in self.planned:
            return self.planned
        return [*self.planned, rate_check.column]


@dataclass(frozen=True)
class _TableColumns:
    """The `ColumnSource` of tables."""

    tables: Tables
    own: StoredTable
    joins: Joins
    caches_frames: bool
    has_large_rows = False

    def open(self, info: ColumnInfo, options: Decode | None) -> Column:
        if self.is_joined(info.stored):
            return self.joins.column(info, options, self.caches_frames, self.own)
        return self.own.column(info, options, self.caches_frames)

    def is_joined(self, stored: str) -> bool:
        return stored in self.tables.joined

    def is_video(self, stored: str) -> bool:
        return self.tables.is_video(stored)


def _cost(kind: pa.DataType) -> tuple[bool, bool]:
    """Ranks columns by how much it takes to read them."""
    return is_binary(kind), pa.types.is_nested(kind)


def _parsed_where(tables: Tables) -> Filter | None:
    if not tables.source.where:
        return None
    return filter_syntax.parse("where", tables.source.where, tables.filterable, tables.type_of)


def _all_episodes(all_spans: SpanFinder, spec: WindowSpec) -> list[EpisodeKey]:
    group_key = spec.keys[0]
    keys = all_spans.find([group_key]).values[group_key]
    return list(keys.unique().drop_null().sort().to_pylist())


def _no_rows_error(tables: Tables, name: str, has_splits: bool) -> PaimonWindowsError:
    where = tables.source.where
    if where and has_splits:
        return NoWindows(
            f"where={where!r} matches no row of {name}, which leaves no samples.", remedy="Loosen the filter."
        )
    remedy = "Write rows, or name another version."
    if tables.own.restrictions:
        return TableError(f"The table is empty: {name} has no rows that the catalog lets you read.", remedy=remedy)
    return EmptyTable(f"The table is empty: {name} has no rows.", remedy=remedy)


def _refuse_streams(tables: Tables, given: DatasetArguments) -> None:
    for name in tables.streamed:
        if filter_syntax.mentions(tables.source.where, name):
            raise _stream_error("where", name)
        if filter_syntax.mentions(given.anchors, name):
            raise _stream_error("anchors", name)
        if given.weights == name:
            raise _stream_error("weights", name)


def _stream_error(argument: str, column: str) -> ArgumentError:
    return ArgumentError(
        f"{argument} names {column!r}, which comes from a stream and so has no one value for each frame.",
        remedy=(
            "Use the columns of the table and of its lookups. To filter the stream's rows, give its own Source a "
            "where=."
        ),
    )
