"""Which neighbouring groups of files `compact` merges into one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from ...table.paimon.side_files import filling_of
from ...table.scan.groups import FileGroup
from ...table.small_files import GroupSize
from ..commits.open_table import OpenTable
from ..edits.pieces import GroupPiece, pieces_of
from ..edits.rewriting import held_columns

Merge = list[GroupPiece]  # pieces that follow each other, and become one group


def _size_of(piece: GroupPiece) -> GroupSize:
    """Its episodes and the bytes of its rows are estimated, as its share of the group's."""
    group = piece.group
    group_bytes = sum(file.file_size for file in (*group.row_files, *group.vector_files))
    return GroupSize(
        rows=piece.row_count,
        episodes=_episode_count(group) * piece.row_count / group.row_count,
        row_bytes=group_bytes * piece.row_count // group.row_count,
        camera_bytes=sum(file.file_size for file in piece.camera_files),
    )


def _episode_count(group: FileGroup) -> int:
    """By its bounds, without reading it."""
    if group.episode_bounds is None:
        return 1
    least, greatest = group.episode_bounds
    return min(greatest - least + 1, group.row_count)


def merges_of(table: OpenTable, groups: Iterable[FileGroup]) -> Iterator[Merge]:
    """They cover all rows that keep their files. Some may be one group that `is_compact` already."""
    merge: Merge = []
    size = GroupSize()
    vectors: set[str] = set()  # of the merge
    for group in groups:
        own_vectors = _vectors(table, group)
        for piece in pieces_of(table, group, table.contents.is_live(group)):
            own_size = _size_of(piece)
            can_join = bool(merge) and piece.continues(merge[-1]) and own_vectors == vectors
            if can_join and (size + own_size).fits_a_group:
                merge.append(piece)
                size += own_size
                continue
            if merge:
                yield merge
            merge = [piece]
            size = own_size
            vectors = own_vectors
    if merge:
        yield merge


def _vectors(table: OpenTable, group: FileGroup) -> set[str]:
    """Arrow cannot read a null vector back from Parquet, so rows that lack one keep files of their own."""
    columns = held_columns(table, [group])
    return {name for name in columns if pa.types.is_fixed_size_list(table.schema.field(name).type)}


def is_compact(table: OpenTable, merge: Sequence[GroupPiece]) -> bool:
    """Whether it is one whole group already, with each column in one file, and with no file to let go of."""
    group = merge[0].group
    if len(merge) > 1 or not merge[0].is_whole_group or len(group.row_files) > 1:
        return False
    if any(map(table.contents.has_dropped_columns, group.files)):
        return False
    filled = [file for file in group.side_files if filling_of(file) != "blank"]
    if len(filled) > len(merge[0].camera_files) + len(merge[0].derived_files):
        return False
    vectors = []
    for file in group.vector_files:
        vectors += table.contents.columns_in(file)
    return len(vectors) == len(set(vectors))
