"""Keeps of a file's labels those that differ from the table's, so that a listing changes only what was typed in it."""

from __future__ import annotations

import json
import unicodedata
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...curating.roles import label_candidates
from ...curating.summaries import BETWEEN_TASKS, summarise
from ...errors import ArgumentError
from ...table.key_columns import EPISODE, FRAME
from ...table.lerobot import TASK
from ...table.scan.episodes import Selection
from ...writing.edits.label_arrays import array_of
from .listing_sheet import as_texts


class LabelChanges(NamedTuple):
    rows: pa.Table  # for `set_labels`: the episodes and the columns in which any cell differs
    cleared: int  # how many empty cells take a label away
    absent: list[int]  # the episodes that the table does not have, which are not among the rows


def changes_in(rows: pa.Table, selection: Selection) -> LabelChanges:
    """`rows` have a row for each of the selection's episodes. A column that a listing would lack differs everywhere."""
    summaries = summarise(selection, [name for name in label_candidates(selection) if name in rows.column_names])
    places = pc.index_in(rows[EPISODE], summaries.episodes.cast(pa.int64()))
    absent = rows[EPISODE].filter(places.is_null()).to_pylist()
    rows = rows.filter(places.is_valid())
    listed = pa.table({TASK: summaries.tasks, **summaries.labels}).take(places.drop_null())

    columns = {EPISODE: rows[EPISODE]}
    is_changed = np.zeros(len(rows), bool)
    cleared = 0
    for name in rows.drop_columns(EPISODE).column_names:
        if name not in listed.column_names:
            columns[name] = rows[name]
            is_changed[:] = True
            continue
        given = rows[name].to_pylist()
        differs = _differences(name, given, listed[name])
        if name == TASK:
            _require_single_tasks(rows.filter(differs), listed.filter(differs))
        if differs.any():
            columns[name] = _merged(name, rows[name], listed[name], differs)
            is_changed |= differs
            cleared += sum(given[row] is None for row in np.flatnonzero(differs))
    return LabelChanges(pa.table(columns).filter(is_changed), cleared, absent)


def _differences(name: str, given: list[object], stored: pa.ChunkedArray) -> np.ndarray:
    """Whether each differs both from the stored value and from what a sheet makes of that."""
    values = stored.to_pylist()
    in_sheet = _read_back(stored)
    differs = []
    for new, old, shown in zip(given, values, in_sheet, strict=True):
        keeps_task = name == TASK and new is None
        differs.append(not (keeps_task or _are_equal(new, old) or _are_equal(new, shown)))
    return np.array(differs, bool)


def _read_back(stored: pa.ChunkedArray) -> list[object]:
    """A sheet has the shortest digits of a float, and text for other kinds. Reading takes the spaces off a cell."""
    if pa.types.is_floating(stored.type):
        return list(stored.cast(pa.string()).cast(pa.float64()).to_pylist())
    texts = as_texts("", stored.combine_chunks()).to_pylist()
    if pa.types.is_nested(stored.type):
        return [text and json.loads(text) for text in texts]
    return [(text or "").strip() or None for text in texts]


def _are_equal(one: object, other: object) -> bool:
    """By their spellings, two NaNs are, and so are texts whose accents a program has taken apart."""
    return one == other or unicodedata.normalize("NFC", repr(one)) == unicodedata.normalize("NFC", repr(other))


def _require_single_tasks(rows: pa.Table, listed: pa.Table) -> None:
    """To edit one of an episode's several tasks in its cell would give all its frames the whole cell as their task."""
    for row, stored in zip(rows.select([EPISODE, TASK]).to_pylist(), listed[TASK].to_pylist(), strict=True):
        if BETWEEN_TASKS in str(row[TASK]) and BETWEEN_TASKS in str(stored):
            raise ArgumentError(
                f"Episode {row[EPISODE]} has several tasks, and its cell does not say which frames are to get the "
                "edited one. Nothing was changed.",
                remedy=f"Give the episode one task, or reword its frames in a file that has {FRAME}.",
            )


def _merged(name: str, given: pa.ChunkedArray, stored: pa.ChunkedArray, differs: np.ndarray) -> pa.Array:
    """A row may be set for the sake of another column. It then gets exactly the value that it has."""
    kept = stored.to_pylist()
    if name == TASK:  # a null keeps all the tasks of an episode
        kept = [None] * len(stored)
    triples = zip(given.to_pylist(), kept, differs, strict=True)
    return array_of(name, [new if is_changed else old for new, old, is_changed in triples])
