"""Writes the numbers and text of some rows again, cut and joined so that the cameras' files still fit them.

Java Paimon and paimon-rust read a group of files only if each camera's files cover all of its rows, or none. So a
group is cut where a camera begins or ends, and where the files of deleted episodes are dropped from its middle.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from ...table.paimon.reading import is_side_file
from ...table.scan.contents import FileGroup
from ..commits.open_table import OpenTable
from .editing import Edit


@dataclass(frozen=True)
class Piece:
    """The rows of a group from position `start` up to `stop`. No camera's file reaches across either end."""

    group: FileGroup
    start: int
    stop: int
    cameras: frozenset[str] = frozenset()
    camera_files: tuple[Any, ...] = ()

    @property
    def first_row_id(self) -> int:
        return int(self.group.anchor.first_row_id) + self.start

    @property
    def row_count(self) -> int:
        return self.stop - self.start

    @property
    def is_whole_group(self) -> bool:
        return bool(self.row_count == self.group.anchor.row_count)


def can_rewrite(table: OpenTable) -> bool:
    """Pointers to BLOBs elsewhere lie among the ordinary columns, and are not written again as those are."""
    options = table.table.options
    return not options.blob_descriptor_fields() and not options.blob_view_fields()


def pieces_of(table: OpenTable, group: FileGroup, is_live: np.ndarray) -> list[Piece]:
    """The fewest pieces that each have the same cameras throughout, without the files that have no live row."""
    runs: list[list[Piece]] = []
    for piece in _smallest_pieces(table, group):
        if not is_live[piece.start : piece.stop].any():
            continue
        if runs and runs[-1][-1].stop == piece.start and runs[-1][-1].cameras == piece.cameras:
            runs[-1].append(piece)
        else:
            runs.append([piece])
    return [_joined(run) for run in runs]


def _smallest_pieces(table: OpenTable, group: FileGroup) -> list[Piece]:
    """All rows of the group: those of each set of camera files that overlap, and those in between that have none."""
    pieces: list[Piece] = []
    end = 0
    for file in sorted(group.camera_files, key=lambda file: file.first_row_id):
        start = file.first_row_id - group.anchor.first_row_id
        piece = Piece(group, start, start + file.row_count, frozenset(table.contents.columns_in(file)), (file,))
        if start < end:
            piece = _joined([pieces.pop(), piece])
        elif start > end:
            pieces.append(Piece(group, end, start))
        pieces.append(piece)
        end = piece.stop
    if end < group.anchor.row_count:
        pieces.append(Piece(group, end, group.anchor.row_count))
    return pieces


def _joined(pieces: Sequence[Piece]) -> Piece:
    return replace(
        pieces[0],
        stop=max(piece.stop for piece in pieces),
        cameras=frozenset(camera for piece in pieces for camera in piece.cameras),
        camera_files=tuple(file for piece in pieces for file in piece.camera_files),
    )


def held_columns(table: OpenTable, groups: Sequence[FileGroup]) -> list[str]:
    """Those that any of the groups has, but for the cameras."""
    files = (entry.file for group in groups for entry in group.entries if not is_side_file(entry.file))
    held = {name for file in files for name in table.contents.columns_in(file)}
    return [field.name for field in table.schema if field.name in held and field.type != pa.large_binary()]


class Rewriting:
    """Collects what one commit adds and removes, and the deleted rows that the table has afterwards."""

    def __init__(self, edit: Edit, table: OpenTable):
        self._edit = edit
        self._table = table
        self._last_read: tuple[Any, pa.Table] | None = None
        self.added: list[Any] = []
        self.removed: list[Any] = []
        self.deleted = dict(table.contents.deleted)

    def remove(self, group: FileGroup, kept: Sequence[Piece]) -> None:
        """Removes the group's files, but for the camera files of `kept`. Each of those pieces must then be written."""
        names = {file.file_name for piece in kept for file in piece.camera_files}
        self.removed += [entry for entry in group.entries if entry.file.file_name not in names]
        self.deleted.pop(group.anchor.file_name, None)

    def write(self, run: Sequence[Piece], is_live: np.ndarray) -> None:
        """Makes one group of pieces that follow each other. `is_live` has an entry for each of their rows."""
        origin = tuple((piece.group.names, piece.start, piece.stop) for piece in run)
        files = self._edit.files(self._table, origin, run[0].first_row_id, partial(self._rows, run))
        self.added += files
        if not is_live.all():
            self.deleted[files[0].file_name] = np.flatnonzero(~is_live)

    def _rows(self, run: Sequence[Piece]) -> pa.Table:
        columns = held_columns(self._table, [piece.group for piece in run])
        parts = [self._read(piece.group, columns)[piece.start : piece.stop] for piece in run]
        return pa.concat_tables(parts, promote_options="permissive")

    def _read(self, group: FileGroup, columns: list[str]) -> pa.Table:
        """Once for all pieces of a group."""
        wanted = group.names, columns
        if self._last_read is None or self._last_read[0] != wanted:
            self._last_read = wanted, self._table.contents.read(group, columns)
        return self._last_read[1]
