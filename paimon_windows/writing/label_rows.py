"""The rows that `set_labels` is given, checked, and in the types that their columns have or will get."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from .. import arguments
from ..errors import ArgumentError
from .contents import EPISODE, FRAME
from .fields import is_reserved


def parsed(rows: Any) -> pa.Table:
    """With the keys as int64, each pair of them once, and at least one other column."""
    columns = _columns_of(rows)
    arguments.require_column("The labels' key", EPISODE, list(columns))
    if len(lengths := {len(values) for values in columns.values()}) > 1:
        raise ArgumentError(f"The labels' columns differ in length: {arguments.listing(sorted(lengths))}.")
    keys = [key for key in (EPISODE, FRAME) if key in columns]
    if len(keys) == len(columns):
        raise ArgumentError(f"The labels have only {' and '.join(keys)}. Add a column for each value to set.")
    table = pa.table(columns | {key: _key(key, columns[key]) for key in keys})
    counts = table.group_by(keys, use_threads=False).aggregate([([], "count_all")])
    if len(counts) < len(table):
        twice = counts.filter(np.asarray(counts["count_all"]) > 1)[:1].to_pylist()[0]
        place = ", ".join(f"{key.removesuffix('_index')} {twice[key]}" for key in keys)
        raise ArgumentError(f"The labels have {place} twice, so nothing was changed. Give each one row.")
    return table


def _columns_of(rows: Any) -> dict[str, pa.Array]:
    if hasattr(rows, "iterrows"):  # pandas, whose index may be the keys, and whose NaN is a null
        frame = rows.reset_index() if {EPISODE, FRAME} & set(rows.index.names) else rows
        pairs = list(frame.items())
    elif hasattr(rows, "__arrow_c_stream__"):
        pairs = list(zip((table := pa.table(rows)).column_names, table.columns, strict=True))
    elif isinstance(rows, Mapping):
        pairs = list(rows.items())
    elif isinstance(rows, Sequence) and rows and all(isinstance(row, Mapping) for row in rows):
        if odd := next((set(row) ^ set(rows[0]) for row in rows if set(row) != set(rows[0])), None):
            raise ArgumentError(
                f"Only some of the labels have {arguments.listing(odd)}. Give all rows the same keys, with None to "
                "clear a value, or make several calls."
            )
        pairs = [(name, [row[name] for row in rows]) for name in rows[0]]
    else:
        raise ArgumentError(
            f"rows must be an Arrow table, a data frame, a dict of columns or a list of dicts, not {str(rows)[:60]}."
        )
    names = [name for name, _ in pairs]
    for name in names:
        require_name(name)
        if names.count(name) > 1:
            raise ArgumentError(f"The labels have two columns called {name!r}.")
    return {name: array_of(name, values) for name, values in pairs}


def require_name(name: Any) -> None:
    if not isinstance(name, str) or not name or name != name.strip() or not name.isprintable() or "`" in name:
        raise ArgumentError(
            f"{name!r} cannot name a column. Use printable text without ` and without spaces around it."
        )
    if is_reserved(name) or (name.startswith("_") and name.isupper()):
        raise ArgumentError(f"Paimon keeps names such as {name!r} for itself. Choose another.")


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, torch.Tensor | np.ndarray) else value


def array_of(name: str, values: Any) -> pa.Array:
    if isinstance(values, pa.ChunkedArray):
        return values.combine_chunks()
    if isinstance(values, str | bytes | Mapping) or not hasattr(values, "__len__"):
        raise ArgumentError(f"The labels' {name!r} must be a list with a value for each row, not {values!r}.")
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu().numpy()
    try:
        is_nested = isinstance(values, list | tuple | range) or getattr(values, "ndim", 1) > 1
        return pa.array(list(map(_plain, values)) if is_nested else values)
    except (pa.ArrowException, OverflowError, TypeError) as error:
        raise ArgumentError(f"The labels' {name!r} must have values of one type: {error}.") from None


def _key(name: str, values: pa.Array) -> pa.Array:
    try:
        if not values.null_count and not pa.types.is_boolean(values.type):
            return values.cast(pa.int64())
    except pa.ArrowException:
        pass
    raise ArgumentError(f"The labels' {name!r} must have a whole number in every row.")


def storable_type(name: str, kind: pa.DataType) -> pa.DataType:
    """That of a new column. Numbers get the widest type, since later labels may need it."""
    types = pa.types
    if types.is_dictionary(kind):
        return storable_type(name, kind.value_type)
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        return pa.list_(storable_type(name, kind.value_type))
    if types.is_struct(kind) and kind.num_fields:
        return pa.struct({field.name: storable_type(name, field.type) for field in kind})
    if types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz and "UTC")
    simple = {
        pa.bool_(): types.is_boolean(kind),
        pa.int64(): types.is_integer(kind),
        pa.float64(): types.is_floating(kind),
        pa.string(): is_text(kind),
        pa.binary(): types.is_binary(kind) or types.is_large_binary(kind),
        pa.date32(): types.is_date(kind),
    }
    if not any(simple.values()):
        cause = "no value that tells its type" if types.is_null(kind) else f"the type {kind}, which cannot be stored"
        raise ArgumentError(f"The new label {name!r} has {cause}. Give it numbers, booleans, text or lists of those.")
    return next(stored for stored, fits in simple.items() if fits)


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind))


def fitted(name: str, values: pa.Array, field: pa.Field) -> pa.Array:
    """In the column's type. Floats may lose digits, and nothing else may change."""
    if values.null_count and (not field.nullable or pa.types.is_fixed_size_list(field.type)):
        raise ArgumentError(f"The column {name!r} cannot be null. Give every row a value, or leave that row out.")
    if values.null_count == len(values):
        return pa.nulls(len(values), field.type)
    try:
        ours, theirs = (_leaf(storable_type(name, kind)) for kind in (values.type, field.type))
        if ours == theirs or {ours, theirs} == {pa.int64(), pa.float64()}:
            return values.cast(storable_type(name, values.type)).cast(field.type)
    except pa.ArrowException:
        pass
    raise ArgumentError(
        f"The column {name!r} is {field.type}, and cannot hold such labels as {values.drop_null()[0].as_py()!r}. "
        "Give values of that type, or use another name."
    )


def _leaf(kind: pa.DataType) -> pa.DataType:
    while pa.types.is_list(kind):
        kind = kind.value_type
    return kind
