"""Writes the numbers and text of some rows again, cut and joined into new groups. Deleted rows stay, but empty."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from ...table.paimon.types import DataFile, ManifestEntry
from ...table.scan.groups import FileGroup
from ..commits.open_table import OpenTable
from .blanks import blank_files
from .editing import Edit
from .empty_rows import emptied, emptied_prefix
from .pieces import GroupPiece


def can_rewrite(table: OpenTable) -> bool:
    """Pointers to BLOBs elsewhere lie among the ordinary columns, and are not written again as those are."""
    options = table.table.options
    return not options.blob_descriptor_fields() and not options.blob_view_fields()


def held_columns(table: OpenTable, groups: Iterable[FileGroup]) -> list[str]:
    """Those that any of the groups has, but for the BLOBs and videos."""
    held: set[str] = set()
    for group in groups:
        for file in (*group.row_files, *group.vector_files):
            held.update(table.contents.columns_in(file))
    return [field.name for field in table.schema if field.name in held and field.type != pa.large_binary()]


class Rewriting:
    """Collects the files that one edit adds and removes, and the deleted rows of the groups that it changes."""

    def __init__(self, edit: Edit, table: OpenTable):
        self._edit = edit
        self._table = table
        # The pieces of a group are written one after the other, so its rows are kept until the next group is read.
        self._last_read: dict[tuple[tuple[str, ...], tuple[str, ...]], pa.Table] = {}
        self.added: list[DataFile] = []
        self.removed: list[ManifestEntry] = []
        self.deleted_rows: dict[str, np.ndarray] = {}  # their positions, by the name of the group's anchor

    def mark_deleted(self, group: FileGroup, is_live: np.ndarray) -> None:
        """For a group whose files stay."""
        self.deleted_rows[group.anchor.file_name] = np.flatnonzero(~is_live)

    def remove(self, group: FileGroup, kept: Sequence[GroupPiece]) -> None:
        """Removes the group's files, but for the side files of `kept`. Each of those pieces must then be written."""
        kept_names: set[str] = set()
        for piece in kept:
            kept_names.update(file.file_name for file in (*piece.camera_files, *piece.derived_files))
        self.removed += [entry for entry in group.entries if entry.file.file_name not in kept_names]
        if group.anchor.file_name in self._table.contents.deleted:
            self.deleted_rows[group.anchor.file_name] = np.empty(0, np.int64)

    def write(self, pieces: Sequence[GroupPiece], is_live: np.ndarray, are_side_files_erased: bool = False) -> None:
        """Makes one group of pieces that follow each other. `is_live` has an entry for each of their rows."""
        name_prefix = None
        if are_side_files_erased and not is_live.all():
            name_prefix = emptied_prefix(int(np.count_nonzero(~is_live)))

        def make_rows() -> pa.Table:
            return emptied(self._rows(pieces), is_live, self._table.schema)

        parts = tuple((piece.group.names_of_rows, piece.start, piece.stop) for piece in pieces)
        origin = (parts, np.packbits(is_live).tobytes(), name_prefix)
        files = self._edit.files(self._table, origin, pieces[0].first_row_id, make_rows, name_prefix)
        self.added += [*files, *self._blanks(pieces)]
        if not is_live.all():
            anchor = files[0]
            self.deleted_rows[anchor.file_name] = np.flatnonzero(~is_live)

    def _blanks(self, pieces: Sequence[GroupPiece]) -> list[DataFile]:
        """For the derived columns that only some of the rows have."""
        files_by_column: dict[str, list[DataFile]] = {}
        for piece in pieces:
            for file in piece.derived_files:
                (column,) = self._table.contents.columns_in(file)
                files_by_column.setdefault(column, []).append(file)

        row_ids = range(pieces[0].first_row_id, pieces[-1].first_row_id + pieces[-1].row_count)
        blanks = []
        for column, files in files_by_column.items():
            blanks += blank_files(self._edit, self._table, column, files, row_ids)
        return blanks

    def _rows(self, pieces: Sequence[GroupPiece]) -> pa.Table:
        columns = held_columns(self._table, [piece.group for piece in pieces])
        parts = [self._read(piece.group, columns)[piece.start : piece.stop] for piece in pieces]
        return pa.concat_tables(parts, promote_options="permissive")

    def _read(self, group: FileGroup, columns: list[str]) -> pa.Table:
        wanted = (group.names_of_rows, tuple(columns))
        if wanted not in self._last_read:
            self._last_read = {wanted: self._table.contents.read(group, columns)}
        return self._last_read[wanted]
