"""What pypaimon's splits and their files hold."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence

from .types import DataFile, PaimonField, PaimonSplit, PaimonTable, internals

_SIDE_FILES = (".blob", ".video")

Restrictions = list[object]  # the row filters and the column masks, as JSON data


def is_side_file(file: DataFile) -> bool:
    """Whether a file holds the values of a BLOB or video column."""
    return file.file_name.endswith(_SIDE_FILES)


def side_column(file: DataFile) -> str:
    """The column whose values a side file holds."""
    assert file.write_cols
    return file.write_cols[0]


def path_of(file: DataFile) -> str:
    """Of a file of a split."""
    return file.external_path or file.file_path


def has_deletions(split: PaimonSplit) -> bool:
    return any(split.data_deletion_files or ())


def restrictions(split: PaimonSplit) -> Restrictions | None:
    """Those that the catalog put on a split."""
    result = getattr(split, "auth_result", None)
    if result is None:
        return None
    return [result.filter, result.column_masking]


def without_restrictions(split: PaimonSplit) -> PaimonSplit:
    """The split inside an authorised one. Never read it as it is: that would skip the row filters and masks."""
    if restrictions(split):
        split = internals(split).split
    return split


def restricted_like(model: PaimonSplit, split: PaimonSplit) -> PaimonSplit:
    """`split` under the restrictions of `model`."""
    if restrictions(model):
        authorised = internals(model)
        split = type(authorised)(split, authorised.auth_result)
    return split


def content(split: PaimonSplit) -> list[object]:
    """What decides a split's rows, apart from the schema. Files are never changed once written.

    The cache's keys and checkpoints hold a digest of this, so its form must stay as it is.
    """
    files = [
        [file.file_name, file.file_size, file.level, file.max_sequence_number, file.first_row_id, file.write_cols]
        for file in split.files
    ]
    deletions = None
    if has_deletions(split):
        places = split.data_deletion_files or []
        deletions = [place and [place.dv_index_path, place.offset, place.length] for place in places]
    return [files, deletions, str(split.partition.values), restrictions(split)]


def of_files(table: PaimonTable, files: Sequence[DataFile]) -> PaimonSplit:
    """All rows that those files of one file group hold, the deleted ones too. The table has no partitions."""
    from pypaimon.read.split import DataSplit
    from pypaimon.table.row.generic_row import GenericRow

    folder = internals(table).path_factory().bucket_path((), 0)
    placed = [dataclasses.replace(file, file_path=file.external_path or f"{folder}/{file.file_name}") for file in files]
    split: PaimonSplit = DataSplit(placed, GenericRow([], []), bucket=0, raw_convertible=True)
    rename_write_columns(table, split)
    return split


def field_ids(table: PaimonTable, schema_id: int) -> dict[str, int]:
    """By the names that the columns had in that schema."""
    return {field.name: field.id for field in table.schema_manager.get_schema(schema_id).fields}


def holds(table: PaimonTable, file: DataFile, field: PaimonField) -> bool:
    """Whether a file of a planned split has values of that column."""
    if file.write_cols:
        return field.name in file.write_cols
    if file.schema_id == table.table_schema.id:
        return True
    return field.id in field_ids(table, file.schema_id).values()


def rename_write_columns(table: PaimonTable, split: PaimonSplit) -> None:
    """A file lists its columns by the names they had when it was written, and pypaimon matches today's names."""
    current_names = {field.id: field.name for field in table.fields}
    for position, file in enumerate(split.files):
        if not file.write_cols or file.schema_id == table.table_schema.id:
            continue
        ids = field_ids(table, file.schema_id)
        names = []
        for name in file.write_cols:
            if name in ids:
                names.append(current_names.get(ids[name], f"dropped field {ids[name]}"))
            else:
                names.append(name)
        schema_id = file.schema_id
        if is_side_file(file):  # which has no names inside, and pypaimon would look for its old one
            schema_id = table.table_schema.id
        split.files[position] = dataclasses.replace(file, write_cols=names, schema_id=schema_id)


def changed_types(table: PaimonTable, split: PaimonSplit, columns: Collection[str]) -> list[str]:
    """For a message: those of `columns` whose type has changed since one of the split's files was written."""
    changes = []
    for schema_id in {file.schema_id for file in split.files} - {table.table_schema.id}:
        old_types = {field.id: field.type for field in table.schema_manager.get_schema(schema_id).fields}
        for field in table.fields:
            old_type = old_types.get(field.id, field.type)
            if field.name in columns and str(old_type) != str(field.type):
                changes.append(f"{field.name!r} changed its type from {old_type} to {field.type}")
    return changes
