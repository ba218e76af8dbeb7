"""What labels, deletions and compaction share: the tables that they take, and files that outlast a lost race."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from ...errors import ArgumentError, TableError
from ...table.notes import spelled
from ...table.paimon import data_files
from ...table.paimon.manifests import Change
from ...table.scan.contents import EPISODE, FRAME
from ..appends.catching_up import catch_up
from ..commits.commit import Commit
from ..commits.destination import Destination
from ..commits.open_table import OpenTable


def require_editable(table: OpenTable, instead: str) -> None:
    if not (table.is_plain and table.is_evolving and table.table.options.deletion_vectors_enabled(False)):
        raise TableError(
            f"{table} is not laid out as an import or an EpisodeWriter makes it: with row tracking, data evolution and "
            f"deletion vectors, and without primary keys, partitions and buckets. {instead}"
        )
    for key in (EPISODE, FRAME):
        if key not in table.schema.names or not pa.types.is_integer(table.schema.field(key).type):
            raise TableError(f"{table} has no column {key!r} of integers. {instead}")


def unknown_episodes(table: OpenTable, episodes: set[int]) -> ArgumentError:
    return ArgumentError(
        f"{table} has no episode {spelled(episodes)}, so nothing was changed. It was deleted, or never there: "
        "`paimon-windows inspect` lists the episodes."
    )


class Edit:
    """One change of a table's rows. Its files serve the next attempt too, if those that they came from are there."""

    def __init__(self, destination: Destination):
        self._commit = Commit(destination)
        self._files: dict[Hashable, list[Any]] = {}
        self._table: OpenTable | None = None
        self._used: set[str] = set()

    def files(self, table: OpenTable, origin: Hashable, first_row: int, rows: Callable[[], pa.Table]) -> list[Any]:
        """Those that hold `rows()` from that row id on. `origin` names all that the rows depend on."""
        if origin not in self._files:
            self._table, made = table, rows()
            files = table.call("write to", lambda: data_files.write_files(table.table, made))
            if EPISODE in made.column_names:
                data_files.note_bounds(table.table, files[0], made, EPISODE)
            self._files[origin] = [file.assign_first_row_id(first_row) for file in files]
        return self._files[origin]

    def run(self, plan: Callable[[OpenTable], Change | None], table: OpenTable) -> OpenTable:
        """The table afterwards, with its companions up to date."""

        def noting(table: OpenTable) -> Change | None:
            change = plan(table)
            self._used = {file.file_name for file in change.added} if change else set()
            return change

        table.require_exclusive()
        with self._tidying():
            table = self._commit.run(noting, table)
        catch_up(table)
        return table

    @contextmanager
    def _tidying(self) -> Iterator[None]:
        try:
            yield
        finally:
            kept = self._used if self._commit.may_have_landed else set()
            unused = [file.file_path for files in self._files.values() for file in files if file.file_name not in kept]
            if self._table is not None and unused:
                self._table.delete_quietly(unused)
