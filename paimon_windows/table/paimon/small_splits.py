"""Reads plain columns of a small split straight from its Parquet files.

A table that is recorded one episode at a time has thousands of such splits, and pypaimon spends ten times longer on
setting up its readers than on one of them. Whatever is out of the ordinary is left to `reading.py`, a damaged file too.
"""

from __future__ import annotations

import binascii
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from ..numbers import is_list
from . import schemas, splits
from .parquet_checks import describes_columns_alike
from .types import DataFile, PaimonField, PaimonSplit, PaimonTable, internals

MAX_FILE_BYTES = 256 << 10  # to fetch such a file whole takes no longer than to fetch its footer and then a part


class _ColumnsInFile(NamedTuple):
    """Some columns, and the file that has their current values."""

    file: DataFile
    columns: list[str]


class FetchedSplit(NamedTuple):
    types: dict[str, pa.DataType]  # of the wanted columns
    parts: list[_ColumnsInFile]
    contents: list[bytes]  # of each part's file


def is_candidate(table: PaimonTable, split: PaimonSplit, batch_rows: int) -> bool:
    """Whether the split is one batch, and its rows are just those of its files. This makes no request."""
    if table.is_primary_key_table or table.options.query_auth_enabled:
        return False
    if splits.restrictions(split) or splits.has_deletions(split):
        return False
    files = _data_files(split)
    extents = {(file.first_row_id, file.row_count) for file in files}
    return len(extents) == 1 and 0 < files[0].row_count <= batch_rows


def fetch(table: PaimonTable, split: PaimonSplit, columns: Sequence[str]) -> FetchedSplit | None:
    """The files of a split for which `is_candidate` holds. None if pypaimon has to read those columns after all."""
    types = {name: _plain_type(table, name) for name in columns}
    if any(kind is None for kind in types.values()):
        return None
    parts = _parts(table, split, list(types))
    if not parts:
        return None
    contents = []
    for part in parts:
        with table.file_io.new_input_stream(internals(part.file).physical_path()) as stream:
            contents.append(stream.read())
    return FetchedSplit(types, parts, contents)


def decode(fetched: FetchedSplit) -> dict[str, pa.Array] | None:
    """The values of each column. None if pypaimon has to read them after all. This makes no request."""
    found: dict[str, pa.Array] = {}
    for part, data in zip(fetched.parts, fetched.contents, strict=True):
        arrays = _decode_part(part, data, fetched.types)
        if arrays is None:
            return None
        found |= arrays
    row_count = fetched.parts[0].file.row_count
    for name in fetched.types.keys() - found.keys():  # it was added after these rows were written
        found[name] = pa.nulls(row_count, fetched.types[name])
    return found


def _data_files(split: PaimonSplit) -> list[DataFile]:
    return [file for file in split.files if not splits.is_side_file(file)]


def _plain_type(table: PaimonTable, column: str) -> pa.DataType | None:
    """None unless the column is stored in the files as it is read: single values, or lists of them."""
    if column not in table.field_dict or column in table.partition_keys:
        return None
    kind = schemas.arrow_type(table.field_dict[column].type)
    leaf = kind
    while is_list(leaf):
        leaf = leaf.value_type
    is_blob = pa.types.is_large_binary(leaf)
    if is_blob or pa.types.is_nested(leaf):
        return None
    return kind


def _parts(table: PaimonTable, split: PaimonSplit, columns: Sequence[str]) -> list[_ColumnsInFile] | None:
    """Where to read the columns. One that is in no file is left out."""
    files = _data_files(split)
    has_partial_files = len(files) > 1 or bool(files[0].write_cols)
    if has_partial_files and not table.options.data_evolution_enabled():
        return None
    parts: dict[str, _ColumnsInFile] = {}
    for column in columns:
        field = table.field_dict[column]
        holders = [file for file in files if splits.holds(table, file, field)]
        if not holders and field.type.nullable:
            continue
        file = _newest(holders)
        if file is None or not _is_small_parquet(file) or not _is_unchanged(table, file, field):
            return None
        parts.setdefault(file.file_name, _ColumnsInFile(file, [])).columns.append(column)
    return list(parts.values())


def _newest(holders: Sequence[DataFile]) -> DataFile | None:
    """Of the files that hold one column. None unless they are of one kind, and one is newer than all others."""
    kinds = {file.is_vector_file(file.file_name) for file in holders}
    numbers = {file.max_sequence_number for file in holders}
    if len(kinds) != 1 or len(numbers) < len(holders):
        return None
    return max(holders, key=lambda file: file.max_sequence_number)


def _is_small_parquet(file: DataFile) -> bool:
    return file.file_name.endswith(".parquet") and file.file_size <= MAX_FILE_BYTES


def _is_unchanged(table: PaimonTable, file: DataFile, field: PaimonField) -> bool:
    """Whether the column has had its name and its type since the file was written."""
    if file.schema_id == table.table_schema.id:
        return True
    for old in table.schema_manager.get_schema(file.schema_id).fields:
        if old.id == field.id:
            return old.name == field.name and str(old.type) == str(field.type)
    return False


def _decode_part(part: _ColumnsInFile, data: bytes, types: Mapping[str, pa.DataType]) -> dict[str, pa.Array] | None:
    """None unless the file is just as its manifest and its schema say."""
    if len(data) != part.file.file_size:
        return None
    rows = _parquet_rows(data, part.columns)
    if rows is None or len(rows) != part.file.row_count or sorted(rows.column_names) != sorted(part.columns):
        return None
    if any(rows[name].type != types[name] for name in part.columns):
        return None
    # Equal types may still differ in what they call a list's entries.
    return {name: rows[name].combine_chunks().cast(types[name]) for name in part.columns}


def _parquet_rows(data: bytes, columns: list[str]) -> pa.Table | None:
    """None if the file is damaged."""
    try:
        file = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True)
        if not describes_columns_alike(file.metadata, file.schema_arrow):
            return None
        rows = file.read(columns, use_threads=False)
    except (pa.ArrowException, OSError, UnicodeDecodeError, binascii.Error):
        return None
    if len(rows) != file.metadata.num_rows:
        return None
    return rows
