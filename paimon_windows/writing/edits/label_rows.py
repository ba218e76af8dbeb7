"""The rows that `set_labels` is given, as an Arrow table whose names and keys are checked."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ... import arguments
from ...errors import ArgumentError
from ...table.scan.contents import EPISODE, FRAME
from ..appends.fields import is_reserved
from .label_arrays import array_of
from .label_types import is_text


def parsed(rows: Any) -> pa.Table:
    """With the keys as int64, each pair of them once, and at least one other column."""
    columns = _columns_of(rows)
    arguments.require_column("The labels' key", EPISODE, list(columns))
    if len(lengths := {len(values) for values in columns.values()}) > 1:
        raise ArgumentError(f"The labels' columns differ in length: {arguments.listing(sorted(lengths))}.")
    keys = [key for key in (EPISODE, FRAME) if key in columns]
    if len(keys) == len(columns):
        raise ArgumentError(f"The labels have only {' and '.join(keys)}.", remedy="Add a column for each value to set.")
    table = pa.table(columns | {key: _key(key, columns[key]) for key in keys})
    _require_each_once(table.select(keys))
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
                f"Only some of the labels have {arguments.listing(odd)}.",
                remedy="Give all rows the same keys, with None to clear a value, or make several calls.",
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
            f"{name!r} cannot name a column.", remedy="Use printable text without ` and without spaces around it."
        )
    if is_reserved(name) or (name.startswith("_") and name.isupper()):
        raise ArgumentError(f"Paimon keeps names such as {name!r} for itself.", remedy="Choose another.")


def _key(name: str, values: pa.Array) -> pa.Array:
    """Arrow alone would also take a time, or text such as "0x10", for a number."""
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    kind = values.type
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    is_digits = is_text(kind) and not pc.match_substring_regex(values.cast(pa.string()), "^-?[0-9]+$").false_count
    if (is_number or is_digits or not len(values)) and not values.null_count:
        with suppress(pa.ArrowException):
            return values.cast(pa.int64())
    raise ArgumentError(f"The labels' {name!r} must have a whole number in every row.")


def _require_each_once(keys: pa.Table) -> None:
    columns = [np.asarray(column) for column in keys.columns]
    order = np.lexsort(columns[::-1])
    is_repeated = np.logical_and.reduce([np.diff(column[order]) == 0 for column in columns])
    if is_repeated.any():
        (twice,) = keys.take([order[is_repeated.argmax()]]).to_pylist()
        place = ", ".join(f"{key.removesuffix('_index')} {number}" for key, number in twice.items())
        raise ArgumentError(f"The labels have {place} twice, so nothing was changed.", remedy="Give each one row.")
