"""The files of one version, and their rows by position, as an edit needs them."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from ...errors import TableError
from ...writing.commits.destination import Destination
from ..paimon import data_files, manifests
from ..paimon.reading import is_side_file

EPISODE, FRAME = "episode_index", "frame_index"


@dataclass(frozen=True)
class FileGroup:
    """The files that hold the columns of some neighbouring rows, as pypaimon's manifest entries."""

    entries: list[Any]

    @cached_property
    def row_files(self) -> list[Any]:
        """Those that hold ordinary columns of all its rows, the oldest first."""
        files = (entry.file for entry in self.entries if data_files.is_row_file(entry.file))
        return sorted(files, key=lambda file: (file.max_sequence_number, file.file_name))

    @property
    def vector_files(self) -> list[Any]:
        return [entry.file for entry in self.entries if entry.file.is_vector_file(entry.file.file_name)]

    @property
    def camera_files(self) -> list[Any]:
        """Those of the BLOB and video columns."""
        return [entry.file for entry in self.entries if is_side_file(entry.file)]

    @property
    def anchor(self) -> Any:
        """The file under whose name Paimon keeps the group's deleted rows."""
        return self.row_files[0]

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(entry.file.file_name for entry in self.entries)

    def may_hold(self, episodes: np.ndarray) -> bool:
        """`episodes` are sorted."""
        newest = [file for file in self.row_files if EPISODE in (file.write_cols or [EPISODE])][-1:]
        bounds = data_files.noted_bounds(newest[0], EPISODE) if newest else None
        return bounds is None or bool(episodes.searchsorted(bounds[0]) < episodes.searchsorted(bounds[1], "right"))


class Contents:
    """Each part is read when it is first asked for."""

    def __init__(self, destination: Destination, table: Any, snapshot: Any):
        self._destination = destination
        self._table = table
        self._snapshot = snapshot
        self._schemas: dict[int, Any] = {}

    @cached_property
    def entries(self) -> list[Any]:
        if self._table.options.query_auth_enabled:
            raise TableError(
                f"{self._destination} sets query-auth.enabled, and a change would have to read past its row filters "
                "and masks.",
                remedy="Make it with Flink or Spark.",
            )
        return self._destination.call("list the files of", lambda: manifests.live_entries(self._table, self._snapshot))

    @cached_property
    def index_entries(self) -> list[Any]:
        return self._destination.call("list the files of", lambda: manifests.index_entries(self._table, self._snapshot))

    @cached_property
    def deleted(self) -> dict[str, np.ndarray]:
        """By the name of a group's anchor, the positions of its deleted rows."""
        entries = self.index_entries
        return (
            self._destination.call("read", lambda: data_files.read_deletions(self._table, entries)) if entries else {}
        )

    @cached_property
    def _groups(self) -> list[FileGroup]:
        if any(entry.file.first_row_id is None for entry in self.entries):
            return [FileGroup([entry]) for entry in self.entries]
        groups: list[list[Any]] = []
        end = 0
        for entry in sorted(self.entries, key=lambda entry: entry.file.first_row_id):
            if not groups or entry.file.first_row_id >= end:
                groups.append([])
            groups[-1].append(entry)
            end = max(end, entry.file.first_row_id + entry.file.row_count)
        return list(map(FileGroup, groups))

    def groups(self, episodes: Collection[int] | None = None) -> list[FileGroup]:
        """In the order of their rows: all of them, or those that may hold some of `episodes`."""
        if episodes is None:
            return self._groups
        wanted = np.array(sorted(episodes), np.int64)
        return [group for group in self._groups if group.may_hold(wanted)]

    def read(self, group: FileGroup, columns: Sequence[str]) -> pa.Table:
        """Every stored row, the deleted ones too. None of `columns` is a BLOB."""
        files = [entry.file for entry in group.entries if not is_side_file(entry.file)]
        return self._destination.call("read", lambda: data_files.read_files(self._table, files, columns))

    def columns_in(self, file: Any) -> list[str]:
        """By today's names."""
        schema = self._table.table_schema
        if file.schema_id != schema.id:
            if file.schema_id not in self._schemas:
                read = partial(self._table.schema_manager.get_schema, file.schema_id)
                self._schemas[file.schema_id] = self._destination.call("read the schema of", read)
            schema = self._schemas[file.schema_id]
        ids = {field.id for field in schema.fields if field.name in (file.write_cols or [field.name])}
        return [field.name for field in self._table.fields if field.id in ids]

    def deletion_entries(self, deleted: Mapping[str, np.ndarray]) -> tuple[list[Any], list[Any]]:
        """The index entries to add and to remove, for the table to have those deleted rows."""
        if deleted.keys() == self.deleted.keys() and all(deleted[name] is self.deleted[name] for name in deleted):
            return [], []
        added = self._destination.call("write to", lambda: data_files.write_deletions(self._table, deleted))
        return added, [entry for entry in self.index_entries if entry.index_file.dv_ranges]

    def is_live(self, group: FileGroup) -> np.ndarray:
        is_live = np.ones(group.anchor.row_count, bool)
        is_live[self.deleted.get(group.anchor.file_name, [])] = False
        return is_live

    def live_rows(self, columns: Sequence[str], episodes: Collection[int] | None = None) -> Iterator[pa.Table]:
        """A group at a time. With `episodes`, the rows also have that key."""
        wanted = None if episodes is None else np.fromiter(episodes, np.int64)
        for group in self.groups(episodes):
            rows = self.read(group, columns if wanted is None else list(dict.fromkeys([*columns, EPISODE])))
            yield rows.filter(self.is_live(group) & (wanted is None or np.isin(np.asarray(rows[EPISODE]), wanted)))
