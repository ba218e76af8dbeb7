"""Keeps of a file's labels those that were typed into it, and that differ from the table's.

A saved listing names the version that it shows. A cell that still has that version's value was not edited, so it does
not undo what others have set since.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...curating.listing import LISTED_VERSION
from ...curating.roles import label_candidates
from ...curating.summaries import BETWEEN_TASKS, summarise
from ...errors import ArgumentError, TableError
from ...table.key_columns import EPISODE, FRAME
from ...table.lerobot import TASK
from ...table.notes import spelled
from ...table.scan.episodes import Selection
from ...table.source import Source
from ...writing.edits.label_arrays import array_of
from .comparing import differences
from .listing_sheet import version_cell

_VERSION = re.compile(r"v([1-9]\d{0,17})-\w+")

OpenSource = Callable[..., Source]  # for the table, from `episodes` and perhaps `snapshot_id`


class LabelChanges(NamedTuple):
    rows: pa.Table  # for `set_labels`: the episodes and the columns in which any cell is to be set
    cleared: int  # how many empty cells take a label away
    absent: list[int]  # the episodes that the table does not have, which are not among the rows
    outdated: dict[str, list[int]]  # by column, the episodes whose cells were not edited, and differ from the table's


class _Edits(NamedTuple):
    may_be_edited: dict[str, np.ndarray]  # by column, for each row
    is_version_gone: np.ndarray  # for each row


def changes_in(rows: pa.Table, versions: Sequence[str] | None, open_source: OpenSource) -> LabelChanges:
    """`rows` have a row for each of some episodes, and `versions` is as in a `LabelFile`."""
    selection = Selection(open_source(episodes=rows[EPISODE].to_pylist()))
    is_present, listed = _listed(rows, selection)
    absent = rows[EPISODE].filter(~is_present).to_pylist()
    rows = rows.filter(is_present)
    is_listing = versions is not None
    edits = _edits(rows, np.array(versions or [""] * len(is_present), object)[is_present], open_source)

    columns = {EPISODE: rows[EPISODE]}
    is_changed = np.zeros(len(rows), bool)
    unlisted = {}  # of the columns that the table has and no listing would, the rows to set
    outdated = {}
    cleared = 0
    for name, to_set in edits.may_be_edited.items():
        values = rows[name].combine_chunks()
        is_taken = np.full(len(rows), name in selection.types)
        if name in listed.column_names:
            stored = listed[name].combine_chunks()
            differs = differences(name, values.to_pylist(), stored, may_be_rounded=is_listing)
            if (differs & ~to_set).any():
                outdated[name] = rows[EPISODE].filter(differs & ~to_set).to_pylist()
            to_set = to_set & differs
            is_taken = np.asarray(stored.is_valid())
            cleared += values.filter(to_set).null_count
            if name == TASK:
                _require_single_tasks(rows.filter(to_set), listed.filter(to_set))
            values = _merged(name, values, stored, to_set)
        elif name in selection.types:
            unlisted[name] = to_set
        elif not to_set.all():  # a column that was dropped comes back only with what was typed
            values = values.take(pa.array(np.arange(len(rows)), mask=~to_set))
        _require_known_version(name, rows[EPISODE].filter(to_set & is_taken & edits.is_version_gone))
        if to_set.any():
            columns[name] = values
            is_changed |= to_set

    for name in unlisted.keys() & columns.keys():
        _require_edited(name, rows[EPISODE].filter(is_changed & ~unlisted[name]))
    return LabelChanges(pa.table(columns).filter(is_changed), cleared, absent, outdated)


def _listed(rows: pa.Table, selection: Selection) -> tuple[np.ndarray, pa.Table]:
    """Whether the selection has each row's episode, and what a listing has for those that it has."""
    summaries = summarise(selection, [name for name in label_candidates(selection) if name in rows.column_names])
    places = pc.index_in(rows[EPISODE], summaries.episodes.cast(pa.int64()))
    listed = pa.table({TASK: summaries.tasks, **summaries.labels}).take(places.drop_null())
    return np.asarray(places.is_valid()), listed


def _edits(rows: pa.Table, versions: np.ndarray, open_source: OpenSource) -> _Edits:
    """In a row that names no version which the table has, any cell may have been edited."""
    edited = {name: np.ones(len(rows), bool) for name in rows.drop_columns(EPISODE).column_names}
    is_gone = versions != ""
    for version in set(versions) - {""}:
        places = np.flatnonzero(versions == version)
        own = rows.take(places)
        selection = _selection_at(version, own[EPISODE].to_pylist(), open_source)
        if selection is None:
            continue
        is_gone[places] = False
        was_listed, listed = _listed(own, selection)
        own = own.filter(was_listed)
        for name, is_edited in edited.items():
            differs = np.asarray(own[name].is_valid())  # if the column was added to the sheet
            if name in listed.column_names:
                differs = differences(name, own[name].to_pylist(), listed[name].combine_chunks(), may_be_rounded=True)
            is_edited[places[was_listed]] = differs
    return _Edits(edited, is_gone)


def _selection_at(version: str, episodes: list[int], open_source: OpenSource) -> Selection | None:
    """None if that version has expired, or is another table's."""
    found = _VERSION.fullmatch(version)
    if found is not None:
        with suppress(TableError):
            selection = Selection(open_source(episodes=episodes, snapshot_id=int(found[1])))
            if version_cell(selection.snapshot.version) == version:
                return selection
    return None


def _require_known_version(name: str, overwritten: pa.ChunkedArray) -> None:
    if len(overwritten):
        raise ArgumentError(
            f"The sheet would replace {name!r} of episode {spelled(overwritten.to_pylist())}. It was saved from a "
            "version that the table does not have, so an old cell looks like an edited one. Nothing was changed.",
            remedy=f"Save a new sheet, or delete its column {LISTED_VERSION} to set every cell that differs.",
        )


def _require_edited(name: str, others: pa.ChunkedArray) -> None:
    """`others` are set for the sake of other columns, and would lose what each of their frames has in this one."""
    if len(others):
        raise ArgumentError(
            f"{name!r} has no single value for each episode, and the sheet edits other cells than that one for episode "
            f"{spelled(others.to_pylist())}. Nothing was changed.",
            remedy="Set that column by itself, with --episodes or a sheet of its own.",
        )


def _require_single_tasks(rows: pa.Table, listed: pa.Table) -> None:
    """To edit one of an episode's several tasks in its cell would give all its frames the whole cell as their task."""
    for row, stored in zip(rows.select([EPISODE, TASK]).to_pylist(), listed[TASK].to_pylist(), strict=True):
        if BETWEEN_TASKS in str(row[TASK]) and BETWEEN_TASKS in str(stored):
            raise ArgumentError(
                f"Episode {row[EPISODE]} has several tasks, and its cell does not say which frames are to get the "
                "edited one. Nothing was changed.",
                remedy=f"Give the episode one task, or reword its frames in a file that has {FRAME}.",
            )


def _merged(name: str, given: pa.Array, stored: pa.Array, to_set: np.ndarray) -> pa.Array:
    """A row may be set for the sake of another column. It then gets exactly the value that it has."""
    if not to_set.any():
        return stored
    kept = stored.to_pylist()
    if name == TASK:  # a null keeps all the tasks of an episode
        kept = [None] * len(stored)
    triples = zip(given.to_pylist(), kept, to_set, strict=True)
    return array_of(name, [new if is_changed else old for new, old, is_changed in triples])
