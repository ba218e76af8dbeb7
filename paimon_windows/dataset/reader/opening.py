"""Builds a member: for a new dataset, or again on other versions of its tables."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from ...errors import ArgumentError, DataError, EmptyTable, MissingFileError, NoWindows
from ...table.joined_tables import Tables, Versions
from ...table.lerobot import TASK
from ...table.source import Source
from ..arguments import DatasetArguments
from .earlier_versions import way_back
from .member import Data, EmptyMember, Member
from .memory_member import MemoryMember
from .table_member import TableMember

_TRIES = 4


def open_table_member(source: Source, given: DatasetArguments) -> Member:
    """While the latest version is being opened, another may come and `expire` may remove it. Then that one is taken."""
    for _ in range(_TRIES - 1):
        try:
            return _open_chosen_version(source, given)
        except MissingFileError:
            source.choose_again()
    return _open_chosen_version(source, given)


def _open_chosen_version(source: Source, given: DatasetArguments) -> Member:
    tables = Tables.open(source, given.named, [source.where, given.anchors])
    if given.delta_timestamps is not None:
        given = replace(given, fps=tables.metadata.checked_fps(given.fps))
    try:
        member = build_member(tables, given, given.allow_empty)
    except (DataError, ArgumentError) as error:
        advice = way_back(tables, partial(build_member, given=given, allows_empty=False))
        if advice is None:
            raise
        advised = error.reworded(remedy=f"{error.remedy} {advice}".lstrip())
        raise advised.with_traceback(error.__traceback__) from error.__cause__
    source.settle()
    return member


def build_member(origin: Tables | Data, given: DatasetArguments, allows_empty: bool) -> Member:
    """A table without any row is always allowed, if it may yet grow."""
    if isinstance(origin, Tables):
        spec = given.resolve(origin.own.column_names, list(origin.joined), origin.streamed, origin.own.optional)
    else:
        spec = given.resolve(list(origin))

    try:
        if isinstance(origin, Tables):
            return TableMember(origin, given, spec)
        return MemoryMember(origin, given, spec)
    except (EmptyTable, NoWindows) as error:
        may_grow = isinstance(origin, Tables) and origin.source.may_move
        if allows_empty or (isinstance(error, EmptyTable) and may_grow):
            return EmptyMember(origin, given, spec, error)
        raise


def member_at(member: Member, versions: Versions) -> Member:
    if member.tables is None or versions == member.versions:
        return member
    return build_member(member.tables.at(versions), member.arguments, allows_empty=True)


def tasks_of(member: Member) -> list[str]:
    """The instructions of its frames. It may not read them, so this asks a member that reads nothing else."""
    origin = member.origin
    if isinstance(origin, Tables):
        origin = _with_tasks(origin)
        columns = origin.filterable
    else:
        columns = list(origin)
    if not len(member) or TASK not in columns:
        return []

    if TASK not in member.spec.keys:
        same_frames = replace(
            member.arguments,
            columns=[TASK],
            frame_offsets=None,
            delta_timestamps=None,
            fps=None,
            pad_values=None,
            aliases=None,
            decode=None,
            anchors=None,
            weights=None,
        )
        member = build_member(origin, same_frames, allows_empty=False)
    return member.filled().index.distinct(TASK)


def _with_tasks(tables: Tables) -> Tables:
    """The same versions, with the table of the tasks if there is one. It comes second."""
    with_tasks = Tables.open(tables.source, [TASK], [])
    own, *joined = tables.versions
    if len(with_tasks.versions) > len(tables.versions):
        return with_tasks.at((own, None, *joined))
    return with_tasks.at(tables.versions)
