"""Where a group of files can be cut, so that the cameras' files still fit the pieces.

Java Paimon and paimon-rust read a group of files only if each camera's files cover all of its rows, or none. So a
group is cut where a camera begins or ends, and where the files of deleted episodes are dropped from its middle.

Stored frames and derived arrays cause no cut, so a table has the same groups with and without them. See `blanks.py`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...table.paimon.side_files import filling_of
from ...table.paimon.types import DataFile
from ...table.scan.groups import FileGroup
from ..commits.open_table import OpenTable


@dataclass(frozen=True)
class GroupPiece:
    """The rows of a group from position `start` up to `stop`. No file that it keeps reaches across either end."""

    group: FileGroup
    start: int
    stop: int
    cameras: frozenset[str] = frozenset()
    camera_files: tuple[DataFile, ...] = ()
    derived_files: tuple[DataFile, ...] = ()  # of stored frames and derived arrays, those with a value in a live row

    @property
    def first_row_id(self) -> int:
        return self.group.first_row_id + self.start

    @property
    def row_count(self) -> int:
        return self.stop - self.start

    @property
    def is_whole_group(self) -> bool:
        return self.row_count == self.group.row_count

    def continues(self, earlier: GroupPiece) -> bool:
        """Whether its rows come right after those of `earlier`, and have the same cameras."""
        return earlier.first_row_id + earlier.row_count == self.first_row_id and earlier.cameras == self.cameras


def pieces_of(table: OpenTable, group: FileGroup, is_live: np.ndarray) -> list[GroupPiece]:
    """The fewest pieces that each have the same cameras throughout, without the files that have no live row."""
    derived_files = _derived_files(table, group, is_live)
    neighbours: list[list[GroupPiece]] = []
    for piece in _tied_by(derived_files, _smallest_pieces(table, group)):
        if not is_live[piece.start : piece.stop].any():
            continue
        if neighbours and piece.continues(neighbours[-1][-1]):
            neighbours[-1].append(piece)
        else:
            neighbours.append([piece])
    return [_with_its_share(derived_files, _joined(pieces)) for pieces in neighbours]


def whole_piece(table: OpenTable, group: FileGroup) -> GroupPiece:
    derived_files = _derived_files(table, group, table.contents.is_live(group))
    return _with_its_share(derived_files, _joined(_smallest_pieces(table, group)))


def _derived_files(table: OpenTable, group: FileGroup, is_live: np.ndarray) -> list[DataFile]:
    """Outdated frames are let go of, since nothing tells them from others once their camera's files are merged."""
    found = []
    for column in table.derivations:
        for file in table.contents.current_files(group, column):
            if filling_of(file) != "blank" and is_live[group.positions_of(file)].any():
                found.append(file)
    return found


def _with_its_share(derived_files: Sequence[DataFile], piece: GroupPiece) -> GroupPiece:
    own = [file for file in derived_files if piece.start <= piece.group.positions_of(file).start < piece.stop]
    return replace(piece, derived_files=tuple(own))


def _tied_by(files: Sequence[DataFile], pieces: list[GroupPiece]) -> list[GroupPiece]:
    """Joins the pieces that one of the files reaches across."""
    if not files:
        return pieces
    group = pieces[0].group
    is_inside = np.zeros(group.row_count, bool)  # whether a file has that row and the one before it
    for positions in map(group.positions_of, files):
        is_inside[positions.start + 1 : positions.stop] = True

    tied: list[GroupPiece] = []
    for piece in pieces:
        if is_inside[piece.start]:
            piece = _joined([tied.pop(), piece])
        tied.append(piece)
    return tied


def _smallest_pieces(table: OpenTable, group: FileGroup) -> list[GroupPiece]:
    """All rows of the group: those of each set of camera files that overlap, and those in between that have none."""
    pieces: list[GroupPiece] = []
    end = 0
    for file in group.side_files:
        cameras = frozenset(table.contents.columns_in(file)).difference(table.derivations)
        if not cameras:  # it is derived, or its column has been dropped
            continue
        start = group.positions_of(file).start
        piece = GroupPiece(group, start, start + file.row_count, cameras, (file,))
        if start < end:
            piece = _joined([pieces.pop(), piece])
        elif start > end:
            pieces.append(GroupPiece(group, end, start))
        pieces.append(piece)
        end = piece.stop
    if end < group.row_count:
        pieces.append(GroupPiece(group, end, group.row_count))
    return pieces


def _joined(pieces: Sequence[GroupPiece]) -> GroupPiece:
    cameras: set[str] = set()
    camera_files: list[DataFile] = []
    for piece in pieces:
        cameras |= piece.cameras
        camera_files += piece.camera_files
    stop = max(piece.stop for piece in pieces)
    return GroupPiece(pieces[0].group, pieces[0].start, stop, frozenset(cameras), tuple(camera_files))
