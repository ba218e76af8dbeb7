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
from ...table.key_columns import EPISODE, FRAME
from ..commits.fields import is_reserved
from .label_arrays import array_of
from .label_types import is_text


def parsed(rows: object) -> pa.Table:
    """With the keys as int64, each pair of them once, and at least one other column."""
    columns = _columns_of(rows)
    _require_episodes(list(columns))
    lengths = {len(values) for values in columns.values()}
    if len(lengths) > 1:
        raise ArgumentError(
            f"The labels' columns differ in length: {arguments.listing(sorted(lengths))}.",
            remedy="Give each column a value for each row.",
        )
    keys = [key for key in (EPISODE, FRAME) if key in columns]
    if len(keys) == len(columns):
        raise ArgumentError(f"The labels have only {' and '.join(keys)}.", remedy="Add a column for each value to set.")
    for key in keys:
        columns[key] = _key(key, columns[key])
    table = pa.table(columns)
    _require_each_once(table.select(keys))
    return table


def _require_episodes(names: list[str]) -> None:
    if EPISODE not in names:
        raise ArgumentError(
            f"The labels have no column {EPISODE!r}, only {arguments.listing(names)}.",
            remedy=f"Give the episodes' numbers under the name {EPISODE!r}.",
        )


def _columns_of(rows: object) -> dict[str, pa.Array]:
    named_values = _named_values(rows)
    names = [name for name, _ in named_values]
    for name in names:
        require_name(name)
        if names.count(name) > 1:
            raise ArgumentError(f"The labels have two columns called {name!r}.", remedy="Rename one of them.")
    return {name: array_of(name, values) for name, values in named_values}


def _named_values(rows: Any) -> list[tuple[str, object]]:
    """The name and the values of each column, as the user's library has them."""
    is_pandas = hasattr(rows, "iterrows")
    if is_pandas:
        has_keys_in_index = EPISODE in rows.index.names or FRAME in rows.index.names
        if has_keys_in_index:
            rows = rows.reset_index()
        return list(rows.items())
    if hasattr(rows, "__arrow_c_stream__"):
        table = pa.table(rows)
        return list(zip(table.column_names, table.columns, strict=True))
    if isinstance(rows, Mapping):
        return list(rows.items())
    if isinstance(rows, Sequence) and rows and all(isinstance(row, Mapping) for row in rows):
        return _transposed(rows)
    raise ArgumentError(
        f"rows must be an Arrow table, a data frame, a dict of columns or a list of dicts, not {str(rows)[:60]}.",
        remedy=f'Give one such as {{"{EPISODE}": [3, 7], "success": [True, False]}}.',
    )


def _transposed(rows: Sequence[Mapping[str, object]]) -> list[tuple[str, object]]:
    names = set(rows[0])
    for row in rows:
        if set(row) != names:
            raise ArgumentError(
                f"Only some of the labels have {arguments.listing(set(row) ^ names)}.",
                remedy="Give all rows the same keys, with None to clear a value, or make several calls.",
            )
    columns: list[tuple[str, object]] = []
    for name in rows[0]:
        columns.append((name, [row[name] for row in rows]))
    return columns


def require_name(name: object) -> None:
    if not isinstance(name, str) or not _is_plain_text(name):
        raise ArgumentError(
            f"{name!r} cannot name a column.", remedy="Use printable text without ` and without spaces around it."
        )
    looks_reserved = name.startswith("_") and name.isupper()
    if is_reserved(name) or looks_reserved:
        raise ArgumentError(f"Paimon keeps names such as {name!r} for itself.", remedy="Choose another.")


def _is_plain_text(name: str) -> bool:
    return name != "" and name == name.strip() and name.isprintable() and "`" not in name


def _key(name: str, values: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if _are_numbers(values) and not values.null_count:
        with suppress(pa.ArrowException):
            return values.cast(pa.int64())
    raise ArgumentError(
        f"The labels' {name!r} must have a whole number in every row.", remedy="Mend or leave out the other rows."
    )


def _are_numbers(values: pa.Array) -> bool:
    """Arrow alone would also take a time, or text such as "0x10", for a number."""
    kind = values.type
    if len(values) == 0:
        return True
    if is_text(kind):
        is_digits = pc.match_substring_regex(values.cast(pa.string()), "^-?[0-9]+$")
        return not is_digits.false_count
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def _require_each_once(keys: pa.Table) -> None:
    columns = [np.asarray(column) for column in keys.columns]
    order = np.lexsort(columns[::-1])
    equals_next = [np.diff(column[order]) == 0 for column in columns]
    is_repeated = np.logical_and.reduce(equals_next)
    if is_repeated.any():
        row = order[is_repeated.argmax()]
        place = ", ".join(f"{key.removesuffix('_index')} {keys[key][row]}" for key in keys.column_names)
        raise ArgumentError(f"The labels have {place} twice, so nothing was changed.", remedy="Give each one row.")
