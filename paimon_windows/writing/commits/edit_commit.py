"""Commits staged edits: labels, derived values, deletions and compactions."""

from __future__ import annotations

import uuid
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from ...errors import ArgumentError, TableError
from ...table.notes import Notes, Stamps
from ...table.paimon import data_files
from ...table.paimon.manifests import Change
from ...table.paimon.types import DataFile, IndexEntry, ManifestEntry
from ..identity import ledger
from . import companions, lineage, table_info, totals
from .commit import Commit
from .open_table import OpenTable
from .staged import StagedEdit

_LEAVING_ROWS_ALONE = ("append", "expire")  # these change none of the files that were there before them


class Outdated(TableError):
    """Another change has come since an edit was staged, which must be staged again from the latest version."""


def commit_edits(table: OpenTable, edits: Sequence[StagedEdit], sender: Commit) -> OpenTable:
    """`edits` have one action."""
    _require_apart(table, edits)
    if not sender.may_have_landed:
        table = companions.with_present_names(table)
        table = table_info.migrated(table)
    after = sender.run(partial(_plan, edits), table)
    if edits[0].action == "delete":
        totals.remember_next_numbers(after)
        ledger.keep_head(after)
    return after


def _require_apart(table: OpenTable, edits: Sequence[StagedEdit]) -> None:
    """Each edit was made from the rows as they were, so of two in one file the later would undo the earlier."""
    spans = []
    for number, edit in enumerate(edits):
        for file in (*edit.added, *(entry.file for entry in edit.removed)):
            first_row = file.first_row_id or 0
            spans.append((first_row, first_row + file.row_count, number))

    is_shared = False
    end_row = 0
    owner = None
    for first_row, stop_row, number in sorted(spans):
        is_shared |= first_row < end_row and number != owner
        owner = number
        end_row = max(end_row, stop_row)

    names: list[str] = []
    for edit in edits:
        names += {*edit.deleted_rows, *(entry.file.file_name for entry in edit.removed)}
    is_shared |= any(name == following for name, following in pairwise(sorted(names)))

    relistings = sum(edit.relisting is not None for edit in edits)
    if is_shared or relistings > 1:
        raise ArgumentError(
            f"Two of the edits that were staged for {table} change the same files, so nothing was changed.",
            remedy="Commit one, and then stage the other.",
        )


def _require_current(table: OpenTable, edit: StagedEdit) -> None:
    since = lineage.notes_since(table, edit.base)
    changes_files = bool(edit.added or edit.removed or edit.deleted_rows)
    if since is None:
        is_current = False
    elif changes_files:
        is_current = all(notes.action in _LEAVING_ROWS_ALONE for notes in since)
    else:
        is_current = True
    if not is_current or (changes_files and not table.has_columns_of(edit.base)):
        raise Outdated(
            f"{table} was changed after this {edit.action} had been staged, so nothing was committed.",
            remedy="Stage it again.",
        )


def _plan(edits: Sequence[StagedEdit], table: OpenTable) -> Change:
    for edit in edits:
        _require_current(table, edit)
    is_compaction = edits[0].action == "compact"
    notes = totals.notes_of(table)

    index_added, index_removed = _deletion_vectors(table, edits)
    if is_compaction:
        index_added += totals.index_last_rows(table, notes, table.next_row_id)

    added: list[DataFile] = []
    removed: list[ManifestEntry] = []
    relisting = None
    for edit in edits:
        added += edit.added
        removed += edit.removed
        relisting = relisting or edit.relisting
    return Change(
        _notes_after(notes, edits).properties,
        added,
        removed,
        index_added,
        index_removed,
        is_compaction=is_compaction,
        relisting=relisting,
    )


def _deletion_vectors(table: OpenTable, edits: Sequence[StagedEdit]) -> tuple[list[IndexEntry], list[IndexEntry]]:
    """The index entries to add and to remove. One file has the deleted rows of the whole table."""
    changed: dict[str, np.ndarray] = {}
    for edit in edits:
        changed.update(edit.deleted_rows)
    if not changed:
        return [], []

    deleted = {name: rows for name, rows in (table.contents.deleted | changed).items() if len(rows)}
    added = table.call("write to", partial(data_files.write_deletions, table.table, deleted))
    removed = [entry for entry in table.contents.index_entries if entry.index_file.dv_ranges]
    return added, removed


def _notes_after(notes: Notes, edits: Sequence[StagedEdit]) -> Notes:
    action = edits[0].action
    if action == "compact":
        return notes.after(action, unindexed=0)

    episodes: set[int] = set()
    columns: list[str] = []
    for edit in edits:
        episodes.update(edit.episodes)
        columns += [column for column in edit.columns if column not in columns]
    stamps = notes.changes.stamps
    stamp = uuid.uuid4().hex[:16]

    if action == "delete":
        changes = replace(notes.changes, stamps=Stamps(stamp, stamps.labels), earlier_rows=stamps.rows, staged=())
        frames = notes.frames - sum(edit.deleted_frames for edit in edits)
        return notes.after(action, episodes, episodes=notes.episodes - len(episodes), frames=frames, changes=changes)

    labels = {**stamps.labels, **dict.fromkeys(columns, stamp)}
    changes = replace(notes.changes, stamps=Stamps(stamps.rows, labels), staged=())
    # Texts are only ever added, so the latest of these versions has all that the others have.
    versions = [version for version in (notes.tasks, *(edit.tasks for edit in edits)) if version is not None]
    tasks = max(versions, key=lambda version: version.snapshot_id, default=None)
    return notes.after(action, episodes, columns, tasks=tasks, changes=changes)
