"""`drop_columns`: takes columns out of the schema, and then their values out of the latest version's files."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from ... import arguments, runtime
from ...errors import ArgumentError
from ...table.paimon import schemas
from ...table.paimon.types import ManifestEntry
from ...table.scan.groups import FileGroup
from ..commits import fields
from ..commits.destination import Destination
from ..commits.open_table import OpenTable
from ..commits.staged import StagedEdit
from .editing import Edit, require_editable
from .label_columns import is_indexed
from .pieces import whole_piece
from .rewriting import Rewriting, can_rewrite


def drop_columns(
    table: Any,
    names: str | Iterable[str],
    *,
    catalog: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> int:
    """Removes labels, derived columns and stored frames, as one new version of the table. Returns its snapshot id.

    Earlier versions still have them, until `expire` frees those. Any other name is an `ArgumentError`, and nothing is
    changed. `paimon-windows inspect` lists the names.
    """
    wanted = _checked_names(names)
    opened = OpenTable.open(Destination.of(table, catalog, storage_options))
    require_droppable(opened, wanted)
    if not wanted:
        return opened.id
    opened.require_exclusive()
    return drop_from(opened, wanted).id


def _checked_names(names: object) -> list[str]:
    if isinstance(names, str):
        return [names]
    if isinstance(names, Iterable):
        listed = list(names)
        if all(isinstance(name, str) for name in listed):
            return list(dict.fromkeys(listed))
    raise ArgumentError(f"names must be a list of texts, not {names!r}.", remedy='Give one such as ["embedding"].')


def require_droppable(table: OpenTable, names: Iterable[str]) -> None:
    require_editable(table, remedy="Drop the column with Flink or Spark.")
    for name in names:
        _require_droppable(table, name)


def _droppable(table: OpenTable) -> list[str]:
    """A camera that only some episodes have is optional too, but is footage that nothing can make again."""
    return [field.name for field in table.schema if fields.is_optional(field) and field.name not in table.cameras]


def _require_droppable(table: OpenTable, name: str) -> None:
    droppable = _droppable(table)
    if name in droppable:
        if is_indexed(table, name):
            raise ArgumentError(f"{table} has an index of {name!r}, so nothing was changed.", remedy="Drop that first.")
        return
    if name not in table.schema.names and _may_be_half_dropped(table, name):
        return

    remedy = "It has no labels, derived columns or stored frames."
    if droppable:
        remedy = f"Name some of its labels, derived columns and stored frames: {arguments.listing(droppable)}."
    if name in table.schema.names:
        raise ArgumentError(f"{name!r} is a recorded column of {table}, so nothing was changed.", remedy=remedy)
    raise ArgumentError(
        f"{table} has no column {name!r}, so nothing was changed.", remedy=arguments.nearest_or(name, droppable, remedy)
    )


def _may_be_half_dropped(table: OpenTable, name: str) -> bool:
    """Whether it was a column once, and a drop is still to be finished. That may have named it beside others."""
    contents = table.contents
    if not any(contents.has_dropped_columns(entry.file) for entry in contents.entries):
        return False
    for schema_id in reversed(range(table.table.table_schema.id)):
        if any(field.name == name for field in contents.schema_of(schema_id).fields):
            return True
    return False


def drop_from(table: OpenTable, names: Sequence[str]) -> OpenTable:
    """The table afterwards. If it fails after the schema has changed, it or `compact` removes the values next time."""
    field_ids = {field.id for field in table.table.fields if field.name in names}
    # By their ids, since another writer may drop one and give its name to a new column.
    while remaining := [field.name for field in table.table.fields if field.id in field_ids]:
        table = table.altered([schemas.drop_column(name) for name in remaining], {})
    return finish_drop(table, names)


def has_unfinished_drop(table: OpenTable, names: Collection[str]) -> bool:
    """Whether a dropped column of such a name still has files of its own, which pypaimon fails on."""
    contents = table.contents
    namesakes = [entry.file for entry in contents.entries if set(entry.file.write_cols or ()).intersection(names)]
    return any(contents.has_dropped_columns(file) and not contents.columns_in(file) for file in namesakes)


def finish_drop(table: OpenTable, names: Sequence[str]) -> OpenTable:
    """Commits the removal of all values whose columns the schema has lost."""
    edit = Edit(table.destination)
    return edit.run(partial(_stage, edit, names), table)


def _stage(edit: Edit, names: Sequence[str], table: OpenTable) -> StagedEdit:
    contents = table.contents
    groups = [group for group in contents.groups() if any(map(contents.has_dropped_columns, group.files))]
    rewriting = Rewriting(edit, table)
    removed: list[ManifestEntry] = []
    with runtime.progress("Dropping", len(groups), "files") as bar:
        for group in groups:
            if _shares_a_file(table, group) and can_rewrite(table):
                piece = whole_piece(table, group)
                rewriting.remove(group, kept=[piece])
                rewriting.write([piece], contents.is_live(group))
            else:
                removed += [entry for entry in group.entries if not contents.columns_in(entry.file)]
            bar.update(1)
    return StagedEdit(
        base=table.version,
        action="drop",
        added=tuple(rewriting.added),
        removed=(*removed, *rewriting.removed),
        deleted_rows=rewriting.deleted_rows,
        columns=tuple(names),
    )


def _shares_a_file(table: OpenTable, group: FileGroup) -> bool:
    """Whether a dropped column lies in one file with a column that stays."""
    contents = table.contents
    return any(contents.has_dropped_columns(file) and contents.columns_in(file) for file in group.files)
