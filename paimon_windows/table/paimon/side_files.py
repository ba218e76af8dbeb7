"""The side files of a split, which hold the values of its BLOB and video columns, and which rows each one has.

pypaimon opens all of a column's side files to read any of its rows. `compact` leaves one for each recorded episode, so
a split can have thousands. What is described here lets a reader open only those that it needs.
"""

from __future__ import annotations

import uuid
from collections.abc import Collection
from typing import Literal, NamedTuple

import numpy as np

from . import data_files
from .types import DataFile, PaimonSplit, PaimonTable, internals

_VIDEO = ".video"
_BLOB = ".blob"
_IN_TABLE = "./"  # stands for the table's own path, which may have secrets and so must stay out of pickles

# Whether all rows of a file of stored frames or derived arrays have a value, or none has. Its name ends in that, with
# the version of this format, so that nobody has to open it. Any other file may have both kinds of row.
Filling = Literal["full", "blank", "mixed"]
_ENDINGS: dict[Filling, str] = {"full": f"-full1{_BLOB}", "blank": f"-blank1{_BLOB}", "mixed": f"-0{_BLOB}"}


class Section(NamedTuple):
    """The rows of a split whose values are in one side file. They count the deleted rows too."""

    start: int
    stop: int
    path: str  # for `uri_of`. It is empty for rows that are known to be null, as those from before the column was added
    size: int

    @property
    def is_full(self) -> bool:
        """Whether all of its rows are known to have a value."""
        return self.path.endswith(_ENDINGS["full"])


class StoredDeletions(NamedTuple):
    """Where a split's deletion vector is."""

    path: str  # for `uri_of`
    offset: int
    length: int | None


class SectionedColumn(NamedTuple):
    """One column of one split. Its sections follow each other, and cover all stored rows."""

    sections: tuple[Section, ...]
    deletions: StoredDeletions | None


def new_blob_name(filling: Filling) -> str:
    return f"data-{uuid.uuid4()}{_ENDINGS[filling]}"


def filling_of(file: DataFile) -> Filling:
    for filling, ending in _ENDINGS.items():
        if file.file_name.endswith(ending):
            return filling
    return "mixed"


def blob_file(table: PaimonTable, column: str, name: str, size: int, row_ids: range) -> DataFile:
    """Describes a file in the table's folder as one with those rows of a column."""
    from pypaimon.manifest.schema.data_file_meta import DataFileMeta
    from pypaimon.manifest.schema.simple_stats import SimpleStats
    from pypaimon.table.row.generic_row import GenericRow

    nothing = GenericRow([], [])
    no_statistics = SimpleStats(nothing, nothing, [])
    file: DataFile = DataFileMeta.create(
        file_name=name,
        file_size=size,
        row_count=len(row_ids),
        min_key=nothing,
        max_key=nothing,
        key_stats=no_statistics,
        value_stats=no_statistics,
        value_stats_cols=[],
        min_sequence_number=0,  # the commit sets both
        max_sequence_number=0,
        schema_id=table.table_schema.id,
        level=0,
        extra_files=[],
        delete_row_count=0,
        file_source=0,
        first_row_id=row_ids.start,
        write_cols=[column],
        file_path=data_files.path_of_name(table, name),
    )
    return file


def sectioned_columns(table: PaimonTable, split: PaimonSplit) -> dict[str, SectionedColumn]:
    """The columns of a split each of whose side files can be read alone.

    The rest is left to pypaimon: tables with authorisation, and files that update the rows of older ones.
    """
    files_by_column = _side_files_by_column(split)
    if not files_by_column or not _may_read_directly(table):
        return {}

    row_files = [file for file in split.files if data_files.is_row_file(file)]
    extents = {(file.first_row_id, file.row_count) for file in row_files}
    if len(extents) != 1:
        return {}
    ((first_row_id, row_count),) = extents
    if first_row_id is None:
        return {}

    deletions = _deletions(table, split, row_files)
    found = {}
    for column, files in files_by_column.items():
        if not _are_plain_values(table, column, files):
            continue
        sections = _sections(table, files, first_row_id, row_count)
        if sections is not None:
            found[column] = SectionedColumn(sections, deletions)
    return found


def _side_files_by_column(split: PaimonSplit) -> dict[str, list[DataFile]]:
    files: dict[str, list[DataFile]] = {}
    for file in split.files:
        if file.write_cols and file.file_name.endswith((_VIDEO, _BLOB)):
            files.setdefault(file.write_cols[0], []).append(file)
    return files


def _may_read_directly(table: PaimonTable) -> bool:
    if table.options.query_auth_enabled or table.is_primary_key_table:
        return False
    return table.options.data_evolution_enabled()


def _are_plain_values(table: PaimonTable, column: str, files: list[DataFile]) -> bool:
    """Whether the files have the very values that the column gives, and not descriptors of others."""
    options = table.options
    if column in options.blob_descriptor_fields() or column in options.blob_view_fields():
        return False
    suffix = _VIDEO if column in options.video_frame_fields() else _BLOB
    return all(file.file_name.endswith(suffix) for file in files)


def _sections(
    table: PaimonTable, files: list[DataFile], first_row_id: int, row_count: int
) -> tuple[Section, ...] | None:
    """None if two of the files have the same row, or one has a row that is not the split's."""
    in_files = []
    for file in files:
        if file.first_row_id is None or not file.row_count:
            return None
        start = file.first_row_id - first_row_id
        stop = start + file.row_count
        if filling_of(file) == "blank":
            in_files.append(Section(start, stop, "", 0))
        else:
            in_files.append(Section(start, stop, _short_path(table, _uri(file)), file.file_size))

    sections = []
    covered = 0
    for section in sorted(in_files):
        if section.start < covered or section.stop > row_count:
            return None
        if section.start > covered:
            sections.append(Section(covered, section.start, "", 0))
        sections.append(section)
        covered = section.stop
    if covered < row_count:
        sections.append(Section(covered, row_count, "", 0))
    return tuple(sections)


def _deletions(table: PaimonTable, split: PaimonSplit, row_files: list[DataFile]) -> StoredDeletions | None:
    """Paimon keeps the deletion vector of a group of files under the name of its oldest file of rows."""
    oldest = min(row_files, key=lambda file: (file.max_sequence_number, file.file_name))
    for file, stored in zip(split.files, split.data_deletion_files or (), strict=False):
        if file is oldest and stored is not None:
            return StoredDeletions(_short_path(table, stored.dv_index_path), stored.offset, stored.length)
    return None


def _uri(file: DataFile) -> str:
    return str(internals(file).physical_path())


def _short_path(table: PaimonTable, uri: str) -> str:
    folder = f"{table.table_path}/"
    if uri.startswith(folder):
        return _IN_TABLE + uri.removeprefix(folder)
    return uri


def uri_of(table: PaimonTable, path: str) -> str:
    """That of a `Section`'s or a `StoredDeletions`' path, spelt as in pypaimon's descriptors."""
    if path.startswith(_IN_TABLE):
        return f"{table.table_path}/{path.removeprefix(_IN_TABLE)}"
    return path


def read_deleted_rows(table: PaimonTable, deletions: StoredDeletions) -> np.ndarray:
    """Their places among the split's stored rows, in ascending order."""
    from pypaimon.deletionvectors.deletion_vector import DeletionVector
    from pypaimon.table.source.deletion_file import DeletionFile

    file = DeletionFile(uri_of(table, deletions.path), deletions.offset, deletions.length)
    return np.fromiter(DeletionVector.read(table.file_io, file)._bitmap, np.int64)


def video_files_of(split: PaimonSplit, columns: Collection[str]) -> list[tuple[str, int]]:
    """The URI and the size of each `.video` file of those columns."""
    found = []
    for column, files in _side_files_by_column(split).items():
        if column in columns:
            found += [(_uri(file), file.file_size) for file in files if file.file_name.endswith(_VIDEO)]
    return found


def pack_numbers(numbers: list[int]) -> bytes:
    from pypaimon.common.delta_varint_compressor import DeltaVarintCompressor

    return bytes(DeltaVarintCompressor.compress(numbers))


def unpack_numbers(packed: bytes) -> list[int]:
    """One list of the index at the end of a side file. A damaged list gives fewer or other numbers, and no error."""
    from pypaimon.common.delta_varint_compressor import DeltaVarintCompressor

    return list(DeltaVarintCompressor.decompress(packed))
