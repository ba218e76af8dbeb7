"""Numbers and nested lists of numbers, from Arrow to NumPy without a Python object for each value."""

from __future__ import annotations

from decimal import Decimal
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# Up to this many digits, a decimal survives the trip through float64.
_FLOAT_DIGITS = 15


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def is_binary(kind: pa.DataType) -> bool:
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def number_dtype(kind: pa.DataType) -> np.dtype | None:
    """The dtype that a column of this type has as a tensor, or None if it comes as a list."""
    while is_list(kind):
        kind = kind.value_type
    if pa.types.is_boolean(kind) or pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return np.dtype(kind.to_pandas_dtype())
    if pa.types.is_temporal(kind):
        return np.dtype(f"int{kind.bit_width}")
    if pa.types.is_decimal(kind) and kind.precision <= _FLOAT_DIGITS:
        return np.dtype(np.float64)
    return None


def is_scalar(kind: pa.DataType) -> bool:
    return not is_list(kind)


def is_list_of_numbers(kind: pa.DataType) -> bool:
    return is_list(kind) and number_dtype(kind) is not None


def shape_of(value: pa.Array) -> tuple[int, ...] | None:
    """The shape of the one value in `value`, going by first elements. None if it is null or has an empty axis."""
    shape = []
    while is_list(value.type):
        value = value[:1].flatten()
        if not len(value):
            return None
        shape.append(len(value))
    return tuple(shape)


def to_numbers(array: pa.Array, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray | None]:
    """The values as `(rows, *shape)`, and which rows are bad, if any: those with a null, or of another shape."""
    count = len(array)
    dtype = number_dtype(array.type)
    good_rows = np.arange(count)
    for size in shape:
        has_size = pc.equal(pc.list_value_length(array), size).fill_null(False)
        array, good_rows = _rows_that_fit(array, good_rows, has_size)
        array = array.flatten()
    array, good_rows = _rows_that_fit(array, good_rows, array.is_valid())

    if pa.types.is_decimal(array.type):
        array = array.cast(pa.string()).cast(pa.float64())  # the direct cast does not give the nearest float
    elif pa.types.is_temporal(array.type):
        array = array.view(pa.from_numpy_dtype(dtype))
    good_values = array.to_numpy(zero_copy_only=False).reshape(len(good_rows), *shape)
    if len(good_rows) == count:
        return good_values, None
    values = np.zeros((count, *shape), dtype)
    values[good_rows] = good_values
    is_bad = np.ones(count, bool)
    is_bad[good_rows] = False
    return values, is_bad


def _rows_that_fit(entries: pa.Array, rows: np.ndarray, fits: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Each of `rows` has equally many `entries`, and stays if all of them fit."""
    if not fits.false_count:
        return entries, rows
    by_row = np.asarray(fits).reshape(len(rows), -1)
    stays = by_row.all(axis=1)
    return entries.filter(np.repeat(stays, by_row.shape[1])), rows[stays]


def fault_and_remedy(value: Any, shape: tuple[int, ...]) -> tuple[str, str]:
    """Why `to_numbers` found a value bad, and what to do about it."""
    lists = [value]
    for axis, size in enumerate(shape):
        if any(entries is None for entries in lists):
            break
        other_sizes = [len(entries) for entries in lists if len(entries) != size]
        if other_sizes:
            fault = (
                f"the list is ragged: it has {other_sizes[0]} entries along axis {axis}, but the column's first frame "
                f"has {size}."
            )
            if axis == 0:
                return fault, "Read it with Ragged(length) in decode=, or leave the row out with where=."
            return fault, "Make it an array by a function in decode=, or leave the row out with where=."
        lists = list(chain.from_iterable(lists))
    null = "the value is null" if value is None else "the list holds a null"
    return f"{null}, which a tensor cannot hold.", "Fill it in, or leave the row out with where=."


def to_object(value: pa.Scalar) -> object:
    """A value that no tensor holds. A long decimal becomes its exact text."""
    plain = value.as_py()
    if isinstance(plain, Decimal):
        return format(plain, "f")
    return plain
