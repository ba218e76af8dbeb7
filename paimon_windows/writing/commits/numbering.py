"""The numbers that a table gives appended rows: those of their episodes, of their frames and of their tasks."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...table.key_columns import EPISODE, INDEX
from ...table.notes import Notes
from ...table.texts import key_of
from ..recording import Recording
from .staged import Numbers

OWN_NUMBERS = Numbers(0, 0, {})  # those that rows have in their recording


def numbers_for(recording: Recording, notes: Notes, known: Mapping[str, Mapping[str, int]]) -> Numbers:
    """The next ones after `notes`. For tasks and subtasks, `known` has the table's number of each text."""
    texts = {}
    for kind, own in recording.texts.items():
        texts[kind] = {number: known[kind][text] for number, text in own.items()}
    return Numbers(max(notes.next_episode, recording.first_episode), notes.next_index, texts)


def renumbered(rows: pa.Table, recording: Recording, old: Numbers, new: Numbers) -> pa.Table:
    """Rows that have the `old` numbers, with the `new` ones."""
    columns = dict(zip(rows.column_names, rows.columns, strict=True))
    columns[EPISODE] = pc.add(rows[EPISODE], new.first_episode - old.first_episode)
    if recording.texts:
        columns[INDEX] = pc.add(rows[INDEX], new.first_index - old.first_index)

    for kind, new_numbers in new.texts.items():
        moves = new_numbers
        if kind in old.texts:
            moves = {old.texts[kind][own]: number for own, number in new_numbers.items()}
        for key in columns.keys() & text_columns(recording, kind):
            moved = replaced(rows[key].fill_null(0), moves)
            columns[key] = pa.array(moved, mask=np.asarray(rows[key].is_null()))
    return pa.table(columns)


def text_columns(recording: Recording, kind: str) -> list[str]:
    """Those whose numbers stand for `"tasks"`, or for `"subtasks"`."""
    if kind == "tasks":
        return [key_of(kind), *recording.task_columns]
    return [key_of(kind)]


def replaced(numbers: pa.Array | pa.ChunkedArray, moves: Mapping[int, int]) -> np.ndarray:
    """A number that `moves` lacks stays, such as the -1 of a frame that has no subtask."""
    distinct, places = np.unique(np.asarray(numbers), return_inverse=True)
    moved = [moves.get(number, number) for number in distinct.tolist()]
    return np.array(moved, np.int64)[places]
