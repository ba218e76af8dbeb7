"""`set_labels`: writes some columns of some rows again, in small files that lie over the old ones."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import pyarrow as pa

from ... import runtime
from ...errors import TableError
from ...table.key_columns import EPISODE, FRAME, TASK_INDEX
from ...table.lerobot import TASK
from ...table.paimon.types import DataFile, ManifestEntry
from ...table.versions import Version
from ..commits import companions, fields
from ..commits.destination import Destination
from ..commits.open_table import OpenTable, despite_expiry
from ..commits.staged import StagedEdit
from . import label_columns, label_overlays, label_rows
from .editing import Edit, require_editable
from .label_matches import LabelMatcher

_TASK_TEXTS = pa.field(TASK, pa.string())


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
    opened = despite_expiry(labelling.checked_table)
    return labelling.run(opened).id


class _Labelling:
    def __init__(self, rows: pa.Table, destination: Destination):
        self._destination = destination
        self._is_empty = len(rows) == 0
        self._values = {name: rows[name].combine_chunks() for name in rows.column_names if name not in (EPISODE, FRAME)}
        self._matcher = LabelMatcher(rows)
        self._edit = Edit(destination)

    def checked_table(self) -> OpenTable:
        """Opens the table, and raises for all that is wrong with the labels, before anything is changed."""
        table = OpenTable.open(self._destination)
        require_editable(table, remedy="Keep the labels in a table of their own, and read it with a Join.")
        if self._is_empty:
            return table
        label_columns.require_distinct_names(table, self._values)
        for name, values in self._values.items():
            if _is_rewording(table, name):
                label_columns.fitted(values, _TASK_TEXTS)
            else:
                label_columns.require_settable(table, label_columns.field_for(table, name, values), values)
        for labelled in self._matcher.labelled_groups(table):
            label_overlays.require_whole_vectors(table, labelled, self._values)
        return table

    def run(self, table: OpenTable) -> OpenTable:
        """The table afterwards."""
        if self._is_empty:
            return table
        table.require_exclusive()
        wanted = []
        for name, values in self._values.items():
            if not _is_rewording(table, name):
                wanted.append(label_columns.field_for(table, name, values))
        return self._edit.run(self._stage, fields.alter(table, wanted))

    def _stage(self, table: OpenTable) -> StagedEdit:
        labelled_groups = self._matcher.labelled_groups(table)
        tasks_version = None
        values = {}
        for name, given in self._values.items():
            if _is_rewording(table, name):
                values[TASK_INDEX], tasks_version = _task_numbers(table, given)
            elif name not in table.schema.names:
                raise TableError(
                    f"The column {name!r} of {table} was dropped meanwhile, so no label was set.", remedy="Try again."
                )
            else:
                label_columns.require_apart_from_computed(table, name)
                values[name] = label_columns.fitted(given, table.schema.field(name))

        task_numbers = None  # which change if `compact` removes a text before the commit
        if tasks_version is not None:
            task_numbers = tuple(values[TASK_INDEX].unique().to_pylist())

        added: list[DataFile] = []
        removed: list[ManifestEntry] = []
        with runtime.progress("Labelling", len(labelled_groups), "files") as bar:
            for labelled in labelled_groups:
                group = labelled.group
                label_overlays.require_whole_vectors(table, labelled, values)
                origin = (group.names_of_rows, table.version.schema_id, labelled.labels.tobytes(), task_numbers)
                make_rows = partial(label_overlays.overlay_rows, table, labelled, values)
                added += self._edit.files(table, origin, group.first_row_id, make_rows)
                removed += label_overlays.covered_entries(table, group, values)
                bar.update(1)

        return StagedEdit(
            base=table.version,
            action="label",
            added=tuple(added),
            removed=tuple(removed),
            episodes=tuple(self._matcher.episodes),
            columns=tuple(values),
            tasks=tasks_version,
        )


def _is_rewording(table: OpenTable, name: str) -> bool:
    """Whether that label is an instruction whose text goes to the companion of tasks, and its number to the frames."""
    return name == TASK and TASK not in table.schema.names and "tasks" in companions.named_by(table)


def _task_numbers(table: OpenTable, given: pa.Array) -> tuple[pa.Array, Version]:
    """The `task_index` of each text, and a version of the tasks that has them all."""
    texts = label_columns.fitted(given, _TASK_TEXTS).dictionary_encode()
    distinct = texts.dictionary.to_pylist()
    numbers, version = companions.register(table, "tasks", distinct)
    distinct_numbers = pa.array([numbers[text] for text in distinct], table.schema.field(TASK_INDEX).type)
    return distinct_numbers.take(texts.indices), version
