"""A Parquet file of labels, measured before it is unpacked."""

from __future__ import annotations

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ...errors import ArgumentError
from ...table.lerobot import TASK
from .column_names import LabelFile, column_names, labels_among
from .limits import FileLimits

_VALUE_BYTES = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "BYTE_ARRAY": 4, "INT64": 8, "DOUBLE": 8, "INT96": 8}
_ROWS_AT_ONCE = 1 << 10


def read_parquet(data: bytes, schema: pa.Schema, limits: FileLimits) -> LabelFile:
    """Without the columns in which pandas keeps an index that has no name."""
    try:
        file = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True)
        footer = file.metadata
        limits.check_rows(sum(group.num_rows for group in _row_groups(footer)))
        size = 0
        for part in _sizes(data, footer):
            size += part
            limits.check_unpacked(size)
        table = file.read()
    except (pa.ArrowException, OSError) as error:
        raise ArgumentError(
            f"{limits.path} is a damaged Parquet file: {str(error).rstrip('.')}.", remedy="Write or copy it again."
        ) from None

    unnamed_indexes = [name for name in table.column_names if name.startswith("__index_level_")]
    table = table.drop_columns(unnamed_indexes)
    names = column_names(table.column_names, schema)
    labels = labels_among(names)
    kept = [place for place, name in enumerate(names) if name in labels]
    table = table.select(kept).rename_columns([labels[names[place]] for place in kept])
    return LabelFile(_with_blank_tasks_as_nulls(table), [name for name in names if name not in labels])


def _with_blank_tasks_as_nulls(table: pa.Table) -> pa.Table:
    """So that they keep the instruction, as an empty cell does."""
    for place, field in enumerate(table.schema):
        is_text = pa.types.is_string(field.type) or pa.types.is_large_string(field.type)
        if field.name == TASK and is_text:
            is_blank = pc.equal(table[place], "")
            table = table.set_column(place, TASK, pc.if_else(is_blank, None, table[place]))
    return table


def _row_groups(footer: pq.FileMetaData) -> list[pq.RowGroupMetaData]:
    return [footer.row_group(number) for number in range(footer.num_row_groups)]


def _sizes(data: bytes, footer: pq.FileMetaData) -> Iterator[int]:
    """The bytes that the values take in memory, part by part. What the footer tells comes first."""
    has_dictionary: dict[str, bool] = {}  # for each column of text
    for group in _row_groups(footer):
        for place in range(group.num_columns):
            chunk = group.column(place)
            width = _VALUE_BYTES.get(chunk.physical_type) or footer.schema.column(place).length
            yield chunk.num_values * width
            if chunk.physical_type != "BYTE_ARRAY":
                continue
            has_deltas = any(encoding.startswith("DELTA") for encoding in chunk.encodings)
            has_dictionary[chunk.path_in_schema] = chunk.has_dictionary_page and not has_deltas

    # Text may be stored once and stand for many rows, so it is counted in that form.
    dictionaries = [path for path in has_dictionary if has_dictionary[path]]
    file = pq.ParquetFile(pa.BufferReader(data), metadata=footer, read_dictionary=dictionaries)
    for path in has_dictionary:
        for batch in file.iter_batches(_ROWS_AT_ONCE, columns=[path]):
            yield sum(map(_text_bytes, batch.columns))


def _text_bytes(values: pa.Array) -> int:
    if pa.types.is_dictionary(values.type):
        lengths = pc.binary_length(values.dictionary).take(values.indices)
        return int(pc.sum(lengths, min_count=0).as_py())
    if pa.types.is_struct(values.type):
        return sum(map(_text_bytes, values.flatten()))
    if pa.types.is_nested(values.type):
        return _text_bytes(values.values)
    return int(values.nbytes)
