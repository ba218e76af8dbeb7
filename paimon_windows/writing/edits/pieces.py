"""Where a group of files can be cut, so that the cameras' files still fit the pieces.

Java Paimon and paimon-rust read a group of files only if each camera's files cover all of its rows, or none. So a
group is cut where a camera begins or ends, and where the files of deleted episodes are dropped from its middle.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...table.paimon.types import DataFile
from ...table.scan.groups import FileGroup, first_row_id
from ..commits.open_table import OpenTable


@dataclass(frozen=True)
class GroupPiece:
    """The rows of a group from position `start` up to `stop`. No camera's file reaches across either end."""

    group: FileGroup
    start: int
    stop: int
    cameras: frozenset[str] = frozenset()
    camera_files: tuple[DataFile, ...] = ()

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
    neighbours: list[list[GroupPiece]] = []
    for piece in _smallest_pieces(table, group):
        if not is_live[piece.start : piece.stop].any():
            continue
        if neighbours and piece.continues(neighbours[-1][-1]):
            neighbours[-1].append(piece)
        else:
            neighbours.append([piece])
    return [_joined(pieces) for pieces in neighbours]


def _smallest_pieces(table: OpenTable, group: FileGroup) -> list[GroupPiece]:
    """All rows of the group: those of each set of camera files that overlap, and those in between that have none."""
    pieces: list[GroupPiece] = []
    end = 0
    for file in sorted(group.camera_files, key=first_row_id):
        start = first_row_id(file) - group.first_row_id
        cameras = frozenset(table.contents.columns_in(file))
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
