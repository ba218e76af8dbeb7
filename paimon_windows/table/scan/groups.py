"""File groups: the files that together hold the columns of some neighbouring rows.

    row id         0 . . . . . . . . . 99 | 100 . . . . . 159
    numbers, text  [------ anchor ------] | [--- anchor ---]
    a label        [--------------------] |
    a camera       [-- video -][- video ] | [---- video ---]
                          one group            the next

In a table without row ids, each file is a group of its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from ..key_columns import EPISODE
from ..paimon import data_files
from ..paimon.manifest_names import episodes_of_file
from ..paimon.splits import is_side_file
from ..paimon.types import DataFile, ManifestEntry


@dataclass(frozen=True)
class FileGroup:
    """A row's *position* in its group counts from 0, through the deleted rows too."""

    entries: list[ManifestEntry]

    @cached_property
    def files(self) -> list[DataFile]:
        return [entry.file for entry in self.entries]

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(file.file_name for file in self.files)

    @cached_property
    def names_of_rows(self) -> tuple[str, ...]:
        """Of the files that decide its numbers and text."""
        return tuple(file.file_name for file in (*self.row_files, *self.vector_files))

    @cached_property
    def row_files(self) -> list[DataFile]:
        """Those that hold ordinary columns of all its rows, the oldest first."""
        files = filter(data_files.is_row_file, self.files)
        return sorted(files, key=lambda file: (file.max_sequence_number, file.file_name))

    @cached_property
    def vector_files(self) -> list[DataFile]:
        return [file for file in self.files if file.is_vector_file(file.file_name)]

    @cached_property
    def side_files(self) -> list[DataFile]:
        """Those of the BLOB and video columns, in the order of their rows."""
        return sorted(filter(is_side_file, self.files), key=lambda file: file.first_row_id or 0)

    @property
    def anchor(self) -> DataFile:
        """The file under whose name Paimon keeps the group's deleted rows."""
        return self.row_files[0]

    @property
    def first_row_id(self) -> int:
        """Only in a table that has row ids."""
        return first_row_id(self.anchor)

    @property
    def row_count(self) -> int:
        """With the deleted rows."""
        return self.anchor.row_count

    @property
    def row_ids(self) -> range:
        return row_ids_of(self.anchor)

    def positions(self, row_ids: range) -> slice:
        return slice(row_ids.start - self.first_row_id, row_ids.stop - self.first_row_id)

    def positions_of(self, file: DataFile) -> slice:
        return self.positions(row_ids_of(file))

    @cached_property
    def episode_bounds(self) -> tuple[int, int] | None:
        """Its least and its greatest episode, if the writer of its newest file with that column has noted them."""
        for file in reversed(self.row_files):
            if not file.write_cols or EPISODE in file.write_cols:
                return episodes_of_file(file)
        return None


def first_row_id(file: DataFile) -> int:
    assert file.first_row_id is not None, "only a table with row tracking has row ids"
    return file.first_row_id


def row_ids_of(file: DataFile) -> range:
    return range(first_row_id(file), first_row_id(file) + file.row_count)


def file_groups(entries: Sequence[ManifestEntry]) -> list[FileGroup]:
    """In the order of their rows. Files whose row ids overlap belong together."""
    if any(entry.file.first_row_id is None for entry in entries):
        return [FileGroup([entry]) for entry in entries]

    groups: list[list[ManifestEntry]] = []
    end = 0  # the row id after the last group
    for entry in sorted(entries, key=lambda entry: first_row_id(entry.file)):
        start = first_row_id(entry.file)
        if start >= end:
            groups.append([])
        groups[-1].append(entry)
        end = max(end, start + entry.file.row_count)
    return [FileGroup(group) for group in groups]
