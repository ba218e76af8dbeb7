"""The companion `episodes`: where each episode's frames are, its tasks, and the details that its import gave it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...table.key_columns import EPISODE, INDEX, TASK_INDEX
from ...table.paimon.manifests import Change
from . import companions, small_tables
from .gaps import Gap, JustImported
from .open_table import OpenTable
from .published_statistics import RENUMBERED

_COLUMNS = {
    EPISODE: pa.int64(),
    "tasks": pa.list_(pa.string()),
    "length": pa.int64(),
    "dataset_from_index": pa.int64(),
    "dataset_to_index": pa.int64(),
}


@dataclass
class _Extent:
    """The frames of one episode."""

    first_index: int
    length: int = 0
    tasks: dict[int, None] = field(default_factory=dict)  # their numbers, in order


def first_schema(imported: JustImported | None) -> pa.Schema:
    details = {}
    if imported is not None:
        details = {field.name: field.type for field in imported.detail_schema}
    return pa.schema(details | _COLUMNS)


def plan(table: OpenTable, gap: Gap) -> Change:
    imported = gap.imported
    if imported is not None and gap.lacks_only_imported:
        rows = _rows(table.schema, gap.frames, imported.episodes, _imported_details(imported))
        return Change(gap.properties, small_tables.written(table, rows))

    old = small_tables.all_rows(table)
    new_details: Iterable[pa.Table] = ()
    if imported is not None:
        old = old.filter(~np.isin(old[EPISODE], imported.episodes))
        new_details = _imported_details(imported)
    details = chain([_without_statistics_of(old, gap.relabelled)], new_details)
    all_rows = pa.concat_tables(_rows(table.schema, gap.frames, None, details))
    return small_tables.replacement(table, all_rows.sort_by(EPISODE), gap.properties)


def _without_statistics_of(details: pa.Table, columns: Collection[str]) -> pa.Table:
    stale = tuple(f"stats/{column}/" for column in columns)
    return details.select([name for name in details.column_names if not name.startswith(stale)])


def _imported_details(imported: JustImported) -> Iterator[pa.Table]:
    """With the numbers that the episodes have in the table."""
    start = imported.episodes.start
    is_renumbered = start > 0 or imported.staged.findings.is_renumbered
    for part in imported.details():
        if is_renumbered:
            part = _without_statistics_of(part, RENUMBERED)
        yield part.set_column(part.column_names.index(EPISODE), EPISODE, pc.add(part[EPISODE], start))


def _extents(frames: OpenTable, episodes: Collection[int] | None) -> dict[int, _Extent]:
    """Of those episodes, or of all."""
    extents: dict[int, _Extent] = {}
    wanted = [(INDEX, "min"), (INDEX, "count"), (TASK_INDEX, "distinct")]
    for rows in frames.contents.live_rows([EPISODE, INDEX, TASK_INDEX], episodes):
        for row in rows.group_by(EPISODE, use_threads=False).aggregate(wanted).to_pylist():
            extent = extents.setdefault(row[EPISODE], _Extent(row["index_min"]))
            extent.length += row["index_count"]
            extent.tasks |= dict.fromkeys(row["task_index_distinct"])
    return extents


def _rows(
    schema: pa.Schema, frames: OpenTable, episodes: Collection[int] | None, details: Iterable[pa.Table]
) -> Iterator[pa.Table]:
    """A row for each of those episodes, or for each that the table has, with its details if it has any."""
    unlisted = _extents(frames, episodes)
    texts = companions.read_texts(frames, "tasks")

    def tasks_of(extent: _Extent) -> list[str]:
        return [texts[number] for number in extent.tasks if number in texts]

    def completed(part: pa.Table) -> pa.Table:
        is_wanted = [number in unlisted for number in part[EPISODE].to_pylist()]
        part = part.filter(pa.array(is_wanted, pa.bool_()))
        extents = [unlisted.pop(number) for number in part[EPISODE].to_pylist()]

        columns = dict(zip(part.column_names, part.columns, strict=True))
        columns["length"] = pa.array([extent.length for extent in extents], pa.int64())
        columns["tasks"] = pa.array([tasks_of(extent) for extent in extents], _COLUMNS["tasks"])
        columns["dataset_from_index"] = pa.array([extent.first_index for extent in extents], pa.int64())
        columns["dataset_to_index"] = pc.add(columns["dataset_from_index"], columns["length"])
        return pa.table([_fitted(columns.get(column.name), column.type, len(part)) for column in schema], schema)

    yield from map(completed, details)
    yield completed(pa.table({EPISODE: pa.array(sorted(unlisted), pa.int64())}))


def _fitted(values: pa.Array | None, kind: pa.DataType, count: int) -> pa.Array:
    """Versions of LeRobot give an episode's statistics other shapes and types. Those that do not fit are null."""
    if values is None:
        return pa.nulls(count, kind)
    try:
        return values.cast(kind)
    except pa.ArrowException:
        return pa.nulls(count, kind)
