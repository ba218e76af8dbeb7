"""What all edits share: the tables that they take, and staging again after a lost race."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

import pyarrow as pa

from ...errors import ArgumentError, MissingFileError, TableError
from ...table.key_columns import EPISODE, FRAME
from ...table.notes import spelled
from ...table.paimon import data_files, manifests
from ...table.paimon.types import DataFile
from ...table.small_files import has_editable_layout
from ..commits import companions
from ..commits.commit import Commit
from ..commits.committing import Outdated, commit
from ..commits.destination import Destination
from ..commits.open_table import OpenTable
from ..commits.staged import StagedEdit

T = TypeVar("T")

# Stages an edit of that version of the table. None if it needs none.
Stage = Callable[[OpenTable], StagedEdit | None]


def require_editable(table: OpenTable, remedy: str) -> None:
    if not has_editable_layout(table.table):
        _refuse_companion(table)
        raise TableError(
            f"{table} is not laid out as an import or an EpisodeWriter makes it: with row tracking, data evolution and "
            "deletion vectors, and without primary keys, partitions and buckets.",
            remedy=remedy,
        )
    for key in (EPISODE, FRAME):
        if key not in table.schema.names or not pa.types.is_integer(table.schema.field(key).type):
            raise TableError(f"{table} has no column {key!r} of integers.", remedy=remedy)


def _refuse_companion(table: OpenTable) -> None:
    place = table.destination
    frames_name, _, kind = place.name.rpartition("__")
    if not frames_name or kind not in companions.KINDS:
        return
    before, _, after = place.location.name.rpartition(f"__{kind}")  # a catalog's name may end with a quote
    location = replace(place.location, name=before + after)
    frames = None
    with suppress(TableError):  # something else may be there
        frames = OpenTable.find(replace(place, location=location, name=frames_name))
    if frames is not None and kind in companions.named_by(frames):
        raise TableError(
            f"{table} is a companion of {frames}, and holds its {kind}.",
            remedy=f"Name {frames} instead: its companions are kept up with it.",
        )


def unknown_episodes(table: OpenTable, episodes: set[int]) -> ArgumentError:
    return ArgumentError(
        f"{table} has no episode {spelled(episodes)}, so nothing was changed.",
        remedy="It was deleted, or never there: `paimon-windows inspect` lists the episodes.",
    )


class Edit:
    """One change of a table's rows. If another edit lands first, it is staged again, with the files that still fit."""

    def __init__(self, destination: Destination):
        self._destination = destination
        self._sender = Commit(destination)
        self._files: dict[Hashable, list[DataFile]] = {}  # by their origin
        self._written_paths: set[str] = set()

    def files(
        self,
        table: OpenTable,
        origin: Hashable,
        first_row_id: int,
        make_rows: Callable[[], pa.Table],
        name_prefix: str | None = None,
    ) -> list[DataFile]:
        """Those that hold the rows from that id on. They are written once for each `origin`, which decides the rows."""

        def write() -> list[DataFile]:
            rows = make_rows()
            files = table.call("write to", partial(data_files.write_files, table.table, rows, name_prefix))
            if EPISODE in rows.column_names:
                data_files.note_bounds(table.table, files[0], rows, EPISODE)
            return [file.assign_first_row_id(first_row_id) for file in files]

        return self.once(origin, write)

    def once(self, origin: Hashable, write: Callable[[], list[DataFile]]) -> list[DataFile]:
        """The files that `write` has made for that `origin`. They are deleted again unless the commit takes them."""
        if origin not in self._files:
            self._files[origin] = write()
            self._written_paths.update(file.file_path for file in self._files[origin])
        return self._files[origin]

    def relisting(self, table: OpenTable) -> manifests.Relisting:
        """New manifests of the table's files."""
        relisting = table.call("list the files of", partial(manifests.relist, table.table, table.snapshot))
        self._written_paths.update(relisting.paths(table.table))
        return relisting

    def run(self, stage: Stage, table: OpenTable) -> OpenTable:
        """The table afterwards."""
        staged = None
        try:
            while True:
                table, staged = from_unexpired(stage, table)
                if staged is None:
                    return table
                try:
                    return commit(self._destination, [staged], table, self._sender).table
                except Outdated:
                    table = table.reopened()
        finally:
            self._delete_unused_files(table, staged)

    def _delete_unused_files(self, table: OpenTable, last_staged: StagedEdit | None) -> None:
        unused = set(self._written_paths)
        if last_staged is not None and self._sender.may_have_landed:
            unused.difference_update(file.file_path for file in last_staged.added)
            if last_staged.relisting is not None:
                unused.difference_update(last_staged.relisting.paths(table.table))
        if unused:
            table.delete_quietly(sorted(unused))


def from_unexpired(read: Callable[[OpenTable], T], table: OpenTable) -> tuple[OpenTable, T]:
    """A version and what `read` makes of it. That is a later one if `expire` takes this one's files meanwhile."""
    while True:
        try:
            return table, read(table)
        except MissingFileError:
            latest = table.reopened()
            if latest.id == table.id:
                raise
            table = latest
