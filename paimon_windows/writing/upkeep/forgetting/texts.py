"""Removes the instructions and subtasks that no frame has any more. Each number stays taken, by a placeholder.

A writer may be about to use such a text again. It looks the text up each time that it plans its commit, so:

1. The table of texts gets a snapshot that says which numbers are retiring.
2. The frames get an empty snapshot. A commit that was planned before it has either landed, or is planned again.
3. The texts that this version of the frames lacks are removed, unless the latest snapshot no longer says so.

A writer that looks up a retiring text commits a snapshot that does not say so. One that comes after the third step
finds the text gone, and gives it a new number.
"""

from __future__ import annotations

import uuid
from collections.abc import Collection
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....table.key_columns import EPISODE, FRAME, INDEX, SUBTASK_INDEX
from ....table.paimon.manifests import Change
from ....table.texts import key_of, text_column
from ...commits import companions, small_tables, totals
from ...commits.commit import Commit
from ...commits.open_table import OpenTable, despite_expiry
from ..history import keep_for_earlier_frames

_TRIES = 3


def placeholder(number: int) -> str:
    return f"(removed {number})"


def forget_texts(frames: OpenTable, kind: str) -> bool:
    """False if writers keep calling it off. The texts are then left for the next compaction."""
    return any(despite_expiry(lambda: _has_retired_unused(frames.reopened(), kind)) for _ in range(_TRIES))


def note_latest_tasks(frames: OpenTable) -> OpenTable:
    """As long as the latest frames note an earlier version of the tasks, `expire` keeps that."""

    def plan(table: OpenTable) -> Change | None:
        notes = totals.notes_of(table)
        tasks = companions.find(table, "tasks")
        if tasks is None or notes.tasks == tasks.version:
            return None
        companions.require_noted_tasks(table, tasks, notes)
        return Change(notes.after("compact", tasks=tasks.version).properties, is_compaction=True)

    return Commit(frames.destination).run(plan)


def stored_texts(texts: OpenTable, kind: str) -> dict[int, str]:
    """Those that have not been removed."""
    key = key_of(kind)
    rows = small_tables.all_rows(texts)
    pairs = zip(rows[key].to_pylist(), rows[text_column(texts.schema, key)].to_pylist(), strict=True)
    return {number: text for number, text in pairs if text != placeholder(number)}


def columns_with(frames: OpenTable, kind: str) -> list[str]:
    """Those of the frames that may have the numbers of such texts. GR00T's annotations do, under any name."""
    info = companions.read_info(frames)
    found = []
    for field in frames.schema:
        is_annotation = field.name.startswith("annotation.")
        if "modality" in info and field.name not in (EPISODE, FRAME, INDEX, SUBTASK_INDEX):
            is_annotation |= field.name in info.get("features", {})
        if pa.types.is_integer(field.type) and (field.name == key_of(kind) or (kind == "tasks" and is_annotation)):
            found.append(field.name)
    return found


def _has_retired_unused(frames: OpenTable, kind: str) -> bool:
    texts = companions.find(frames, kind)
    if texts is None or key_of(kind) not in columns_with(frames, kind):
        return True
    if kind == "tasks":
        companions.require_noted_tasks(frames, texts, totals.notes_of(frames))
    unused = _unused(frames, kind, stored_texts(texts, kind))
    if not unused:
        return True

    mark = " ".join([uuid.uuid4().hex, *map(str, sorted(unused))])
    marked = Commit(texts.destination).run(lambda _: Change({companions.RETIRING: mark}))
    barrier = Commit(frames.destination).run(_no_change)
    unused = _unused(barrier, kind, unused)
    if not unused:
        return True

    # Frames before the barrier may have texts that are newer than the mark, which they have then called off.
    marked = marked.reopened()
    if marked.properties.get(companions.RETIRING) != mark:
        return False
    keep_for_earlier_frames(marked, barrier)
    sender = Commit(texts.destination)
    sender.run(partial(_removal, kind, unused, mark))
    return sender.may_have_landed


def _no_change(frames: OpenTable) -> Change:
    """As a compaction, it also has each label staged again."""
    return Change(totals.notes_of(frames).after("compact").properties, is_compaction=True)


def _unused(frames: OpenTable, kind: str, numbers: Collection[int]) -> set[int]:
    unused = set(numbers)
    for rows in frames.contents.live_rows(columns_with(frames, kind)):
        for column in rows.columns:
            unused.difference_update(column.unique().to_pylist())
        if not unused:
            break
    return unused


def _removal(kind: str, numbers: Collection[int], mark: str, texts: OpenTable) -> Change | None:
    if texts.properties.get(companions.RETIRING) != mark:
        return None
    key = key_of(kind)
    name = text_column(texts.schema, key)
    rows = small_tables.all_rows(texts)
    is_removed = np.isin(rows[key], list(numbers))
    placeholders = pa.array(map(placeholder, rows[key].to_pylist()), rows[name].type)
    rows = rows.set_column(rows.column_names.index(name), name, pc.if_else(is_removed, placeholders, rows[name]))
    return small_tables.replacement(texts, rows, {})
