"""`compact`: merges the small files of numbers and text that appends and labels leave. Videos stay as they are."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from .. import tasks
from ..table.internals import is_side_file
from . import companions, internals, manifests, parts, totals
from .commit import Commit
from .contents import FileGroup
from .destination import Destination
from .editing import Edit, require_editable
from .manifests import Change
from .open_table import OpenTable

_COMPACTED = 1  # Paimon's mark of such a file
# A split is read whole, and its pointers take time and room, however small its files of numbers are.
_MOST_ROWS = 1 << 16


def compact(
    table: Any, *, catalog: Mapping[str, Any] | None = None, storage_options: Mapping[str, Any] | None = None
) -> int:
    """Merges the small files of a table and of its companions, so that it opens quickly. Returns its snapshot id.

    The rows stay the same, and so do earlier versions. `expire` then frees the files that were merged.
    """
    opened = OpenTable.open(Destination.of(table, catalog, storage_options))
    require_editable(opened, "Compact it with the procedure sys.compact of Flink or Spark.")
    frames = _compacted(opened)
    for stream in companions.streams(frames).values():
        _compacted(stream)
    for kind in companions.named_by(frames):
        if (companion := companions.find(frames, kind)) is not None:
            Commit(companion.destination).run(_plan_companion, companion)
    return frames.id


def _compacted(table: OpenTable) -> OpenTable:
    edit = Edit(table.destination)
    table = edit.run(partial(_plan, edit), table)
    # A commit lists what it removes, so only the next can forget that.
    return Edit(table.destination).run(_relisting, table) if _has_dead_entries(table) else table


def _runs(table: OpenTable) -> Iterator[list[FileGroup]]:
    """Groups that follow each other and have the same vectors, as many as make a part of an import."""
    run: list[FileGroup] = []
    limits, used = np.array([_MOST_ROWS, parts.HELD_BYTES, parts.STREAMED_BYTES]), np.zeros(3, np.int64)
    for group in table.contents.groups():
        sizes = [sum(e.file.file_size for e in group.entries if is_side_file(e.file) == side) for side in (False, True)]
        needed = np.array([group.anchor.row_count, *sizes])
        follows = run and run[0].anchor.first_row_id + used[0] == group.anchor.first_row_id
        if run and ((used + needed > limits).any() or not follows or _vectors(table, run[0]) != _vectors(table, group)):
            yield run
            run, used = [], 0 * used
        run.append(group)
        used += needed
    yield from [run] if run else []


def _vectors(table: OpenTable, group: FileGroup) -> set[str]:
    """Arrow cannot read a null vector back from Parquet, so rows that lack one keep files of their own."""
    return {name for name in _columns(table, [group]) if pa.types.is_fixed_size_list(table.schema.field(name).type)}


def _columns(table: OpenTable, groups: list[FileGroup]) -> list[str]:
    files = (entry.file for group in groups for entry in group.entries if not is_side_file(entry.file))
    held = {name for file in files for name in table.contents.columns_in(file)}
    return [field.name for field in table.schema if field.name in held and field.type != pa.large_binary()]


def _plan(edit: Edit, table: OpenTable) -> Change | None:
    contents, notes = table.contents, totals.notes_of(table)
    runs = [run for run in _runs(table) if len(run) > 1 or len(run[0].row_files) > 1]
    deleted, added, removed = dict(contents.deleted), [], []
    with tasks.progress("Compacting", sum(map(len, runs)), "files") as bar:

        def merged(run: list[FileGroup]) -> pa.Table:
            columns, read = _columns(table, run), []
            for group in run:
                read.append(contents.read(group, columns))
                bar.update(1)
            return pa.concat_tables(read, promote_options="permissive")

        for run in runs:
            first, origin = run[0].anchor.first_row_id, tuple(group.names for group in run)
            files = edit.files(table, origin, first, partial(merged, run))
            added += [replace(file, file_source=_COMPACTED) for file in files]
            removed += [entry for group in run for entry in group.entries if not is_side_file(entry.file)]
            anchors = [group.anchor for group in run if group.anchor.file_name in deleted]
            if positions := [deleted.pop(each.file_name) + each.first_row_id - first for each in anchors]:
                deleted[files[0].file_name] = np.concatenate(positions)
    if not runs and not notes.unindexed:
        return None
    index_added, index_removed = contents.deletion_entries(deleted)
    if notes.unindexed:
        values, first = range(notes.next_index - notes.unindexed, notes.next_index), table.next_row_id - notes.unindexed
        index_added += table.call("index", partial(internals.index_counter, table.table, totals.COUNTER, values, first))
    properties = notes.after("compact", unindexed=0).properties
    return Change(properties, added, removed, index_added, index_removed, is_compaction=True)


def _has_dead_entries(table: OpenTable) -> bool:
    listed = table.call("list the files of", lambda: manifests.managers(table.table)[0].read_all(table.snapshot))
    return any(manifest.num_deleted_files for manifest in listed)


def _relisting(table: OpenTable) -> Change:
    return Change(
        totals.notes_of(table).after("compact").properties, is_compaction=True, relisted=table.contents.entries
    )


def _plan_companion(table: OpenTable) -> Change | None:
    if len(table.contents.entries) < 2:
        return None
    return companions.replacement(table, companions.all_rows(table), table.properties, is_compaction=True)
