"""`compact`: merges the small files of numbers and text that appends and labels leave, and forgets deleted episodes.

It commits a batch of rows at a time, so that a race with another writer costs little however large the table is.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from ... import runtime
from ...errors import DataError, TableError
from ...table.paimon import data_files, manifests, schema_files
from ...table.paimon.types import DataFile
from ...table.texts import TEXT_KINDS
from ..commits import companions, totals
from ..commits.destination import Destination
from ..commits.open_table import OpenTable, despite_expiry
from ..commits.publishing import publish
from ..commits.staged import StagedEdit
from ..edits.editing import Edit, from_unexpired, require_editable
from ..edits.pieces import GroupPiece
from ..edits.rewriting import Rewriting, can_rewrite
from .forgetting import listings, texts
from .forgetting.keepers import DeletedRows
from .forgetting.progress import note_forgotten
from .forgetting.side_files import SideFileErasure, has_deletions, is_emptied
from .forgetting.topics import forget_topics
from .merges import Merge, is_compact, merges_of

# A batch ends with the merge that brings it to so many files, or to so many bytes of cameras that it may have to copy.
_BATCH_FILES = 1000
_BATCH_BYTES = 1 << 30
_INSTEAD = "Compact it with the procedure sys.compact of Flink or Spark."


def compact(
    table: Any, *, catalog: Mapping[str, Any] | None = None, storage_options: Mapping[str, Any] | None = None
) -> int:
    """Merges the small files of a table and of its companions, so that it opens quickly. Returns its snapshot id.

    It leaves out all that was a deleted episode's. The other rows stay the same, and so do earlier versions. `expire`
    then frees the files that were replaced. It also brings the companions up to date for pypaimon's LeRobot reader.
    """
    opened = OpenTable.open(Destination.of(table, catalog, storage_options))
    require_editable(opened, remedy=_INSTEAD)
    if not can_rewrite(opened):
        raise TableError(f"{opened} has columns that point to BLOBs outside its own files.", remedy=_INSTEAD)
    opened.require_exclusive()
    deleted_rows = despite_expiry(lambda: DeletedRows(opened.reopened()).count)
    forget_topics(opened)
    uncut: list[DataError] = []
    frames = _compacted(opened, uncut)
    for stream in companions.streams(frames).values():
        _compacted(stream, uncut)
    has_forgotten_texts = False
    if has_deletions(frames):
        outcomes = [texts.forget_texts(frames, kind) for kind in TEXT_KINDS]
        has_forgotten_texts = all(outcomes)
        frames = _publish_without_deleted(frames)
    else:
        publish(frames)
    for companion in _small_companions(frames):
        _mend_schemas(companion)
    if uncut:
        raise uncut[0]
    if has_forgotten_texts:
        note_forgotten(frames, deleted_rows)
    return frames.id


def _small_companions(frames: OpenTable) -> list[OpenTable]:
    found = [companions.find(frames, kind) for kind in companions.named_by(frames)]
    return [companion for companion in found if companion is not None]


def _publish_without_deleted(frames: OpenTable) -> OpenTable:
    """Returns the table afterwards."""
    publish(frames)
    listings.forget_source_files(frames)
    for companion in _small_companions(frames):
        listings.forget_replaced_files(companion)
    return texts.note_latest_tasks(frames)


def _compacted(table: OpenTable, uncut: list[DataError]) -> OpenTable:
    """What is appended meanwhile is left for the next call. A file that cannot be cut adds an error to `uncut`."""
    table.require_exclusive()
    table, erasure = from_unexpired(SideFileErasure, table)
    table, batches = from_unexpired(partial(_batches, erasure), table)
    with runtime.progress("Compacting", table.next_row_id, "rows") as bar:
        for row_ids in batches:
            edit = Edit(table.destination)
            table = edit.run(partial(_stage_batch, edit, erasure, row_ids), table)
            bar.update(len(row_ids))
    error = erasure.finish()
    if error is not None:
        uncut.append(error)
    _mend_schemas(table)
    # A commit lists the files that it removes, so only a further one can forget them.
    return despite_expiry(partial(_relisted, table.destination))


def _batches(erasure: SideFileErasure, table: OpenTable) -> list[range]:
    """Ranges of row ids that cover the table, each of whole groups and whole merges."""
    starts = [0]
    files = 0
    copied_bytes = 0
    for merge in merges_of(table, table.contents.groups()):
        begins_a_group = merge[0].start == 0
        if (files >= _BATCH_FILES or copied_bytes >= _BATCH_BYTES) and begins_a_group:
            starts.append(merge[0].first_row_id)
            files = 0
            copied_bytes = 0
        files += sum(map(_file_count, merge))
        for piece in merge:
            if erasure.is_due(table, piece.group):
                copied_bytes += sum(file.file_size for file in piece.camera_files)
    return [range(start, stop) for start, stop in pairwise([*starts, table.next_row_id])]


def _file_count(piece: GroupPiece) -> int:
    return len(piece.group.names_of_rows) + len(piece.camera_files) + len(piece.derived_files)


def _stage_batch(edit: Edit, erasure: SideFileErasure, row_ids: range, table: OpenTable) -> StagedEdit | None:
    groups = table.contents.groups_starting_in(row_ids)
    rewriting = Rewriting(edit, table)
    compact_groups = set()  # by their first row id, as below
    written: dict[int, list[GroupPiece]] = defaultdict(list)
    copies: list[DataFile] = []
    for stored in merges_of(table, groups):
        merge = [erasure.erased(edit, table, piece) for piece in stored]
        new_files = _side_files_only_of(merge, stored)
        if not new_files and is_compact(table, merge) and is_emptied(table, merge[0].group):
            compact_groups.add(merge[0].first_row_id)
            continue
        copies += new_files
        is_live = [table.contents.is_live(piece.group)[piece.start : piece.stop] for piece in merge]
        rewriting.write(merge, np.concatenate(is_live), all(map(erasure.has_erased_all, merge)))
        for piece in merge:
            written[piece.group.first_row_id].append(piece)
    for group in groups:
        if group.first_row_id not in compact_groups:
            rewriting.remove(group, kept=written[group.first_row_id])

    # The commit of a compaction also indexes the latest rows.
    lacks_index = row_ids.start == 0 and totals.notes_of(table).unindexed > 0
    if not rewriting.removed and not lacks_index:
        return None
    return StagedEdit(
        base=table.version,
        action="compact",
        added=(*(replace(file, file_source=data_files.COMPACTED) for file in rewriting.added), *copies),
        removed=tuple(rewriting.removed),
        deleted_rows=rewriting.deleted_rows,
    )


def _side_files_only_of(merge: Merge, stored: Merge) -> list[DataFile]:
    found = []
    for piece, original in zip(merge, stored, strict=True):
        if piece is not original:
            names = set(original.group.names)
            found += [file for file in (*piece.camera_files, *piece.derived_files) if file.file_name not in names]
    return found


def _relisted(destination: Destination) -> OpenTable:
    """The table with manifests that name no removed file."""
    edit = Edit(destination)
    return edit.run(partial(_stage_relisting, edit), OpenTable.open(destination))


def _stage_relisting(edit: Edit, table: OpenTable) -> StagedEdit | None:
    listed = table.call("list the files of", partial(manifests.manifests_of, table.table, table.snapshot))
    if not any(manifest.num_deleted_files for manifest in listed):
        return None
    return StagedEdit(base=table.version, action="compact", relisting=edit.relisting(table))


def _mend_schemas(table: OpenTable) -> None:
    if table.destination.directory is not None:  # else they are a server's
        table.call("mend the schemas of", partial(schema_files.mend, table.table))
