"""`set_labels`: writes some columns of some rows again, in small files that lie over the old ones."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ... import runtime
from ...errors import ArgumentError, TableError
from ...table.lerobot import TASK
from ...table.notes import spelled
from ...table.paimon import data_files
from ...table.paimon.manifests import Change
from ...table.paimon.reading import is_side_file
from ...table.scan.contents import EPISODE, FRAME, FileGroup
from ...table.versions import Version
from ..appends import companions, fields
from ..commits import totals
from ..commits.destination import Destination
from ..commits.open_table import OpenTable, despite_expiry
from . import label_rows, label_types
from .editing import Edit, require_editable, unknown_episodes
from .pieces import held_columns

_TASK_INDEX = "task_index"


def set_labels(
    table: Any, rows: Any, *, catalog: Mapping[str, Any] | None = None, storage_options: Mapping[str, Any] | None = None
) -> int:
    """Sets columns of some episodes or frames, as one new version of the table. Returns its snapshot id.

    A column that the table lacks is added. It is null where it was never set, and is read only when it is asked for.
    It has the dtype of its first labels, and a later value that it cannot hold unchanged is an `ArgumentError`.
    `task` rewords the instruction, and a null there keeps it. No video is read or written.

    Args:
        table: A directory or URI, or `"db.table"` together with `catalog`.
        rows: An Arrow table, a data frame, a dict of columns or a list of dicts. `episode_index` names the episode,
            and `frame_index`, if it is there, the frame. One that is unknown or given twice is an `ArgumentError`.
        catalog: pypaimon catalog options, as for `Source`.
        storage_options: pypaimon storage options, as for `Source`.
    """
    destination = Destination.of(table, catalog, storage_options)
    labelling = _Labelling(label_rows.parsed(rows), destination)
    opened = despite_expiry(lambda: labelling.checked(OpenTable.open(destination)))
    return labelling.run(opened).id if len(labelling.rows) else opened.id


class _Labelling:
    def __init__(self, rows: pa.Table, destination: Destination):
        self.rows = rows
        self._edit = Edit(destination)
        self._values = {name: rows[name].combine_chunks() for name in rows.column_names if name not in (EPISODE, FRAME)}
        self._episodes = np.unique(rows[EPISODE])
        self._is_by_frame = FRAME in rows.column_names
        codes = self._codes(rows)
        self._order = np.argsort(codes)
        self._sorted_codes = codes[self._order]
        self._found: dict[tuple[str, ...], np.ndarray] = {}  # by a group's files

    def _codes(self, rows: pa.Table) -> np.ndarray:
        """A number for each row's keys, which is negative for an episode without labels."""
        ranks = np.asarray(
            pc.index_in(rows[EPISODE].cast(pa.int64()), pa.array(self._episodes)).fill_null(-1), np.int64
        )
        if not self._is_by_frame:
            return ranks
        return (ranks << 33) + np.asarray(rows[FRAME], np.int64).clip(-(2**32), 2**32 - 1) + 2**32

    def _matches(self, table: OpenTable) -> list[tuple[FileGroup, np.ndarray]]:
        """The groups that have labelled rows. With each, which of the labels each of its rows gets, or -1."""
        contents, matches, is_met = table.contents, [], np.zeros(len(self.rows), bool)
        with runtime.progress("Finding the episodes", len(groups := contents.groups(self._episodes)), "files") as bar:
            for group in groups:
                if group.names not in self._found:
                    codes = self._codes(contents.read(group, [EPISODE, FRAME] if self._is_by_frame else [EPISODE]))
                    at = self._sorted_codes.searchsorted(codes).clip(max=len(self.rows) - 1)
                    self._found[group.names] = np.where(self._sorted_codes[at] == codes, self._order[at], -1)
                labels = np.where(contents.is_live(group), self._found[group.names], -1)
                if (labels >= 0).any():
                    is_met[labels[labels >= 0]] = True
                    matches.append((group, labels))
                bar.update(1)
        if not is_met.all():
            episodes = np.asarray(self.rows[EPISODE])
            if not self._is_by_frame:
                raise unknown_episodes(table, set(episodes[~is_met].tolist()))
            raise ArgumentError(
                f"{table} has no frame {self.rows[FRAME][is_met.argmin()]} in an episode {episodes[is_met.argmin()]}, "
                "so nothing was changed. Frames count from 0, and `paimon-windows inspect` lists the episodes."
            )
        return matches

    def _rewords(self, table: OpenTable) -> bool:
        return TASK in self._values and TASK not in table.schema.names and "tasks" in companions.named_by(table)

    def _field(self, table: OpenTable, name: str) -> pa.Field:
        """The column as it is to be."""
        values = self._values[name]
        if name == TASK and self._rewords(table):
            return pa.field(TASK, pa.string())
        if name not in table.schema.names:
            return label_types.new_field(name, values.type)
        field = table.schema.field(name)
        # Whole floats, as pandas makes of integers beside a null, leave the column as it is.
        has_fractions = pa.types.is_floating(values.type) and not label_types.holds("int64", values)
        if has_fractions and fields.can_widen(field, pa.float64()):
            return pa.field(name, pa.float64())
        return field

    def checked(self, table: OpenTable) -> OpenTable:
        """Raises for all that is wrong with the labels, before anything is changed."""
        require_editable(table, "Keep the labels in a table of their own, and read it with a Join.")
        if not len(self.rows):
            return table
        for name, values in self._values.items():
            field = self._field(table, name)
            _require_settable(table, field)
            _fitted(values, field)
            if name in table.schema.names and field.type != table.schema.field(name).type:
                _require_exact_as_floats(table, name)
        for group, labels in self._matches(table):
            _require_whole_vectors(table, group, labels, self._values)
        return table

    def run(self, table: OpenTable) -> OpenTable:
        table.require_exclusive()
        stored = [self._field(table, name) for name in self._values if not (name == TASK and self._rewords(table))]
        return self._edit.run(self._plan, fields.alter(table, stored))

    def _plan(self, table: OpenTable) -> Change:
        notes = totals.notes_of(table)
        matches = self._matches(table)
        tasks_version = notes.tasks
        values = {}
        for name, given in self._values.items():
            if name == TASK and self._rewords(table):
                values[_TASK_INDEX], tasks_version = _task_numbers(table, given)
            else:
                values[name] = _fitted(given, table.schema.field(name))

        added, removed = [], []
        with runtime.progress("Labelling", len(matches), "files") as bar:
            for group, labels in matches:
                _require_whole_vectors(table, group, labels, values)
                rows = partial(_relabelled, table, group, labels, values)
                origin = group.names, table.table.table_schema.id, labels.tobytes()
                added += self._edit.files(table, origin, group.anchor.first_row_id, rows)
                removed += _covered(table, group, {*values, *_other_vectors(table, group, values)})
                bar.update(1)
        return Change(notes.after("label", self._episodes, values, tasks=tasks_version).properties, added, removed)


def _fitted(values: pa.Array, field: pa.Field) -> pa.Array:
    """A null task is never stored, as it keeps the instruction."""
    return label_types.fitted(values, field.with_nullable(True) if field.name == TASK else field)


def _require_settable(table: OpenTable, field: pa.Field) -> None:
    name = field.name
    keys = [totals.COUNTER, *map(companions.key_of, ("tasks", "subtasks"))] if totals.has_counter(table) else []
    if name in keys or field.type == pa.large_binary():
        hint = f' To reword an instruction, set "{TASK}".' if name == _TASK_INDEX else ""
        raise ArgumentError(f"{name!r} is a key or holds pictures or video, so it cannot be set.{hint}")
    indexes = (entry.index_file.global_index_meta for entry in table.contents.index_entries)
    indexed = {index.index_field_id for index in indexes if index}
    if name in table.schema.names and table.table.field_dict[name].id in indexed:
        raise TableError(f"{table} has an index of {name!r}, which a label would outdate.", remedy="Drop that first.")


def _require_exact_as_floats(table: OpenTable, name: str) -> None:
    """A column of integers that gets a fraction becomes one of floats, which must not round the earlier labels."""
    for group in table.contents.groups():
        if name not in held_columns(table, [group]):
            continue
        stored = table.contents.read(group, [name])[name].filter(table.contents.is_live(group)).drop_null()
        if (number := label_types.first_changed(np.asarray(stored), "float64")) is not None:
            raise ArgumentError(
                f"The column {name!r} holds whole numbers such as {number}, which floats would round, so it cannot "
                "take fractions. Nothing was changed.",
                remedy="Give whole numbers, or use another name.",
            )


def _lacking_vectors(table: OpenTable, group: FileGroup, labelled: Collection[str]) -> list[str]:
    """The vectors among those columns that the group's episodes were recorded without."""
    vectors = [f.name for f in table.schema if f.name in labelled and pa.types.is_fixed_size_list(f.type)]
    return [name for name in vectors if name not in held_columns(table, [group])]


def _require_whole_vectors(table: OpenTable, group: FileGroup, labels: np.ndarray, labelled: Collection[str]) -> None:
    is_left_out = (labels < 0) & table.contents.is_live(group)
    if is_left_out.any() and (lacking := _lacking_vectors(table, group, labelled)):
        episodes = np.asarray(table.contents.read(group, [EPISODE])[EPISODE])[is_left_out]
        raise ArgumentError(
            f"{lacking[0]!r} is also null in frames of episode {spelled(set(episodes.tolist()))}, which share a file "
            "with those to set, and Parquet cannot hold null vectors beside others.",
            remedy="Set it for those too, or use another name.",
        )


def _task_numbers(table: OpenTable, given: pa.Array) -> tuple[pa.Array, Version]:
    """The `task_index` of each text, and a version of the tasks that has them all."""
    texts = label_types.fitted(given, pa.field(TASK, pa.string())).dictionary_encode()
    distinct = texts.dictionary.to_pylist()
    numbers, version = companions.register(table, "tasks", distinct)
    kind = table.schema.field(_TASK_INDEX).type
    return pa.array([numbers[text] for text in distinct], kind).take(texts.indices), version


def _relabelled(table: OpenTable, group: FileGroup, labels: np.ndarray, values: Mapping[str, pa.Array]) -> pa.Table:
    """Those columns for all of the group's rows, and the vectors that share a file with them."""
    lacking = _lacking_vectors(table, group, values)
    keeps_old = {}  # by column, the rows that keep their values, if any do
    for name, new in values.items():
        is_kept = labels < 0
        if name == TASK or (name == _TASK_INDEX and totals.has_counter(table)):
            is_kept |= np.asarray(new.is_null())[labels]
        # Of a vector that the group lacks, only deleted rows have no label. They get any, as none can be null.
        if is_kept.any() and name not in lacking:
            keeps_old[name] = is_kept

    columns = {name: new.take(labels.clip(0)) for name, new in values.items()}
    others = _other_vectors(table, group, values)
    if not keeps_old and not others:
        return pa.table(columns)
    old = table.contents.read(group, [*keeps_old, *others])
    for name, is_kept in keeps_old.items():
        both = pa.concat_arrays([columns[name], old[name].combine_chunks().cast(columns[name].type)])
        columns[name] = both.take(np.arange(len(labels)) + len(labels) * is_kept)
    return pa.table(columns | {name: old[name] for name in others})


def _other_vectors(table: OpenTable, group: FileGroup, labelled: Collection[str]) -> list[str]:
    """The vectors to write again with the labelled ones. Readers need each vector to be in a single file."""
    if not any(data_files.is_in_vector_file(table.table, name) for name in labelled):
        return []
    held = {name for file in group.vector_files for name in table.contents.columns_in(file)}
    return sorted(held.difference(labelled))


def _covered(table: OpenTable, group: FileGroup, columns: set[str]) -> list[Any]:
    """The entries of earlier labels' files, and of vectors, that hold nothing but those columns."""
    others = (entry for entry in group.entries if entry.file is not group.anchor and not is_side_file(entry.file))
    return [entry for entry in others if columns.issuperset(table.contents.columns_in(entry.file))]
