"""`compact`: merges the small files of numbers and text that appends and labels leave. Videos stay as they are."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from ... import runtime
from ...errors import TableError
from ...table.paimon import data_files, manifests, schema_files
from ...table.paimon.manifests import Change
from ...table.scan.contents import FileGroup
from ..appends import companions, parts
from ..commits import totals
from ..commits.commit import Commit
from ..commits.destination import Destination
from ..commits.open_table import OpenTable
from ..edits.editing import Edit, require_editable
from ..edits.pieces import Piece, Rewriting, can_rewrite, held_columns, pieces_of

_COMPACTED = 1  # Paimon's mark of such a file
# A split is read whole, and its pointers take time and room, however small its files of numbers are.
_MOST_ROWS = 1 << 16
_INSTEAD = "Compact it with the procedure sys.compact of Flink or Spark."


def compact(
    table: Any, *, catalog: Mapping[str, Any] | None = None, storage_options: Mapping[str, Any] | None = None
) -> int:
    """Merges the small files of a table and of its companions, so that it opens quickly. Returns its snapshot id.

    The rows stay the same, and so do earlier versions. `expire` then frees the files that were merged.
    """
    opened = OpenTable.open(Destination.of(table, catalog, storage_options))
    require_editable(opened, _INSTEAD)
    if not can_rewrite(opened):
        raise TableError(f"{opened} has columns that point to BLOBs outside its own files.", remedy=_INSTEAD)
    frames = _compacted(opened)
    for stream in companions.streams(frames).values():
        _compacted(stream)
    for kind in companions.named_by(frames):
        if (companion := companions.find(frames, kind)) is not None:
            _mend_schemas(Commit(companion.destination).run(_plan_companion, companion))
    return frames.id


def _compacted(table: OpenTable) -> OpenTable:
    edit = Edit(table.destination)
    # What is appended meanwhile is left for the next call, so that a lost race does not merge anything again.
    table = edit.run(partial(_plan, edit, table.next_row_id), table)
    _mend_schemas(table)
    # A commit lists what it removes, so only the next can forget that.
    return Edit(table.destination).run(_relisting, table) if _has_dead_entries(table) else table


def _mend_schemas(table: OpenTable) -> None:
    if table.destination.directory is not None:  # else they are a server's
        table.call("mend the schemas of", partial(schema_files.mend, table.table))


def _runs(table: OpenTable, pieces: Iterable[Piece]) -> Iterator[list[Piece]]:
    """Pieces that can share their files, as many as make a part of an import."""
    limits = np.array([_MOST_ROWS, parts.HELD_BYTES, parts.STREAMED_BYTES])
    run: list[Piece] = []
    used = np.zeros(3, np.int64)
    for piece in pieces:
        needed = _size(piece)
        is_full = (used + needed > limits).any()
        if run and (is_full or not _can_follow(table, run[-1], piece)):
            yield run
            run = []
            used[:] = 0
        run.append(piece)
        used += needed
    if run:
        yield run


def _size(piece: Piece) -> np.ndarray:
    """Its rows, about the bytes of their numbers and text, and those of their cameras."""
    group = piece.group
    group_bytes = sum(file.file_size for file in (*group.row_files, *group.vector_files))
    camera_bytes = sum(file.file_size for file in piece.camera_files)
    return np.array([piece.row_count, group_bytes * piece.row_count // group.anchor.row_count, camera_bytes])


def _can_follow(table: OpenTable, earlier: Piece, later: Piece) -> bool:
    return (
        earlier.first_row_id + earlier.row_count == later.first_row_id
        and earlier.cameras == later.cameras
        and _vectors(table, earlier.group) == _vectors(table, later.group)
    )


def _vectors(table: OpenTable, group: FileGroup) -> set[str]:
    """Arrow cannot read a null vector back from Parquet, so rows that lack one keep files of their own."""
    columns = held_columns(table, [group])
    return {name for name in columns if pa.types.is_fixed_size_list(table.schema.field(name).type)}


def _is_compact(table: OpenTable, run: list[Piece]) -> bool:
    """Whether the run is one whole group already, with each column in one file."""
    group = run[0].group
    vectors = [name for file in group.vector_files for name in table.contents.columns_in(file)]
    return len(run) == 1 and run[0].is_whole_group and len(group.row_files) == 1 and len(vectors) == len(set(vectors))


def _rewritten(edit: Edit, table: OpenTable, end_row: int) -> Rewriting:
    contents = table.contents
    groups = [group for group in contents.groups() if group.anchor.first_row_id < end_row]
    pieces = {group.names: pieces_of(table, group, contents.is_live(group)) for group in groups}
    runs = []
    untouched = set()
    for run in _runs(table, chain.from_iterable(pieces.values())):
        if _is_compact(table, run):
            untouched.add(run[0].group.names)
        else:
            runs.append(run)

    rewriting = Rewriting(edit, table)
    for group in groups:
        if group.names not in untouched:
            rewriting.remove(group, pieces[group.names])
    with runtime.progress("Compacting", sum(map(len, runs)), "files") as bar:
        for run in runs:
            is_live = [contents.is_live(piece.group)[piece.start : piece.stop] for piece in run]
            rewriting.write(run, np.concatenate(is_live))
            bar.update(len(run))
    return rewriting


def _plan(edit: Edit, end_row: int, table: OpenTable) -> Change | None:
    notes = totals.notes_of(table)
    rewriting = _rewritten(edit, table, end_row)
    if not rewriting.removed and not notes.unindexed:
        return None
    index_added, index_removed = table.contents.deletion_entries(rewriting.deleted)
    if notes.unindexed:
        values = range(notes.next_index - notes.unindexed, notes.next_index)
        first = table.next_row_id - notes.unindexed
        index_added += table.call(
            "index", partial(data_files.index_counter, table.table, totals.COUNTER, values, first)
        )
    added = [replace(file, file_source=_COMPACTED) for file in rewriting.added]
    properties = notes.after("compact", unindexed=0).properties
    return Change(properties, added, rewriting.removed, index_added, index_removed, is_compaction=True)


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
