"""What a deleted row holds once its file has been written again. It stays, so that the other rows keep their ids."""

from __future__ import annotations

import re

import numpy as np
import pyarrow as pa

from ...table.key_columns import BAG, EPISODE, FRAME, INDEX

_KEYS = (EPISODE, FRAME, INDEX, BAG)  # which only count, and keep a number from being given out again
# How the name of a group's anchor starts if nothing is left of its deleted rows in any of the group's files. It has the
# version of this format, and their number, which only ever grows.
_EMPTIED = re.compile(r"data-emptied1_(\d+)-")


def emptied_prefix(deleted_count: int) -> str:
    return f"data-emptied1_{deleted_count}-"


def are_emptied(anchor_name: str, deleted_count: int) -> bool:
    """Whether nothing is left of the deleted rows of the group with that anchor."""
    found = _EMPTIED.match(anchor_name)
    emptied_count = int(found[1]) if found else 0
    return emptied_count == deleted_count


def emptied(rows: pa.Table, is_kept: np.ndarray, schema: pa.Schema) -> pa.Table:
    """The rows, of which all but those kept have only their keys. `schema` says which columns may be null."""
    if is_kept.all():
        return rows
    columns = {}
    for name, values in zip(rows.column_names, rows.columns, strict=True):
        if name in _KEYS:
            columns[name] = values
        else:
            columns[name] = emptied_column(values, is_kept, schema.field(name).nullable)
    return pa.table(columns)


def emptied_column(values: pa.ChunkedArray, is_kept: np.ndarray, may_be_null: bool) -> pa.ChunkedArray:
    empty = pa.array([_empty_value(values.type, may_be_null)], values.type)
    both = pa.chunked_array([*values.chunks, empty], values.type)
    return both.take(np.where(is_kept, np.arange(len(values)), len(values)))


def _empty_value(kind: pa.DataType, may_be_null: bool) -> object:
    if pa.types.is_fixed_size_list(kind):  # Arrow cannot read a null one back from Parquet
        return [_empty_value(kind.value_type, may_be_null=False)] * kind.list_size
    if pa.types.is_struct(kind):  # which may have such a list
        return {field.name: _empty_value(field.type, field.nullable) for field in kind}
    if may_be_null:
        return None
    if pa.types.is_nested(kind):
        return []
    if pa.types.is_fixed_size_binary(kind):
        return bytes(kind.byte_width)
    if pa.types.is_boolean(kind):
        return False
    if kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        return b""
    return 0
