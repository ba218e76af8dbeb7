"""Builds a member: for a new dataset, or again on other versions of its tables."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ...errors import ArgumentError, DataError, EmptyTable, MissingFileError, NoWindows, PaimonWindowsError
from ...table.joined_tables import Tables, Versions
from ...table.lerobot import TASK
from ...table.source import Source
from ..arguments import DatasetArguments
from .member import Data, Member
from .memory_member import MemoryMember
from .table_member import TableMember

_TRIES = 4


def build_member(origin: Tables | Data, given: DatasetArguments, allows_empty: bool) -> Member:
    """A table without any row is always allowed, if it may yet grow."""
    if isinstance(origin, Tables):
        spec = given.resolve(origin.own.column_names, list(origin.joined), origin.streamed, origin.own.optional)
        may_grow = origin.source.may_move
    else:
        spec, may_grow = given.resolve(list(origin)), False
    try:
        return TableMember(origin, given, spec) if isinstance(origin, Tables) else MemoryMember(origin, given, spec)
    except (EmptyTable, NoWindows) as cause:
        if allows_empty or (isinstance(cause, EmptyTable) and may_grow):
            return Member(origin, given, spec, cause.with_traceback(None))
        raise


def member_at(member: Member, versions: Versions) -> Member:
    if member.tables is None or versions == member.versions:
        return member
    return build_member(member.tables.at(versions), member.arguments, allows_empty=True)


def tasks_of(member: Member) -> list[str]:
    """Those of a member with the same frames and no other column, since this one may not read them."""
    origin = member.origin
    if isinstance(origin, Tables):
        with_tasks = Tables.open(origin.source, [TASK], [])
        added = len(with_tasks.versions) - len(origin.versions)  # the table of the tasks, which comes second
        origin = with_tasks.at((origin.versions[0], *[None] * added, *origin.versions[1:]))
    if not len(member) or TASK not in (origin.filterable if isinstance(origin, Tables) else origin):
        return []
    unused = ("frame_offsets", "delta_timestamps", "fps", "pad_values", "aliases", "decode", "anchors", "weights")
    blank: dict[str, Any] = dict.fromkeys(unused) | {"columns": [TASK]}
    if TASK not in member.spec.keys:
        member = build_member(origin, replace(member.arguments, **blank), allows_empty=False)
    return member.filled().distinct(TASK)


def open_table_member(table: Any, given: DatasetArguments) -> Member:
    """While the latest version is being opened, another may come and `expire` may remove it. Then that one is taken."""
    source = table if isinstance(table, Source) else Source(table)
    for _ in range(_TRIES - 1):
        try:
            return _open_member(source, given)
        except MissingFileError:
            source.choose_again()
    return _open_member(source, given)


def _open_member(source: Source, given: DatasetArguments) -> Member:
    tables = Tables.open(source, given.named, [source.where, given.anchors])
    if given.delta_timestamps is not None:
        given = replace(given, fps=tables.metadata.checked_fps(given.fps))
    try:
        member = build_member(tables, given, given.allow_empty)
    except (DataError, ArgumentError) as error:
        with suppress(PaimonWindowsError):
            if way_back := next(_earlier_versions_that_open(tables, given), None):
                error.args = (f"{error} {way_back}",)
        raise
    source.settle()
    return member


def _earlier_versions_that_open(tables: Tables, given: DatasetArguments) -> Iterator[str]:
    """A bad commit must not end a run that was saved before it. This tries a few snapshots, ever further back."""
    for number, source in enumerate(tables.sources):
        ids = (
            [each for each in source.history()[0] if each < (source.snapshot_id or 0)] if source.follows_latest else []
        )
        for snapshot_id in dict.fromkeys([*(ids[-back] for back in (1, 2, 4, 16, 64) if back <= len(ids)), *ids[:1]]):
            with suppress(PaimonWindowsError):
                versions = list(tables.versions)
                versions[number] = source.version_by_id(snapshot_id)
                build_member(tables.at(tuple(versions)), given, allows_empty=False)
                yield (
                    f"This came with a commit after snapshot {snapshot_id} of {source.location}. To resume a run that "
                    f"was saved before that commit, open Source(..., snapshot_id={snapshot_id}), from which "
                    "load_state_dict moves to the run's own snapshot. With pin=, a run never opens later commits."
                )
