"""Numbers and nested lists of numbers, from Arrow to NumPy without a Python object for each value."""

from __future__ import annotations

from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# Up to this many digits, a decimal survives the trip through float64.
_FLOAT_DIGITS = 15


def _is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def is_binary(kind: pa.DataType) -> bool:
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def number_dtype(kind: pa.DataType) -> np.dtype | None:
    """The dtype that a column of this type has as a tensor, or None if it comes as a list."""
    while _is_list(kind):
        kind = kind.value_type
    if pa.types.is_boolean(kind) or pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return np.dtype(kind.to_pandas_dtype())
    if pa.types.is_temporal(kind):
        return np.dtype(f"int{kind.bit_width}")
    if pa.types.is_decimal(kind) and kind.precision <= _FLOAT_DIGITS:
        return np.dtype(np.float64)
    return None


def is_scalar(kind: pa.DataType) -> bool:
    return not _is_list(kind)


def is_list_of_numbers(kind: pa.DataType) -> bool:
    return _is_list(kind) and number_dtype(kind) is not None


def shape_of(value: pa.Array) -> tuple[int, ...] | None:
    """The shape of the one value in `value`, going by first elements. None if it is null or has an empty axis."""
    shape = []
    while _is_list(value.type):
        value = value[:1].flatten()
        if not len(value):
            return None
        shape.append(len(value))
    return tuple(shape)


def to_numbers(array: pa.Array, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray | None]:
    """The values as `(rows, *shape)`, and which rows are bad, if any: those with a null, or of another shape."""
    count, dtype = len(array), number_dtype(array.type)
    good, per_row = np.arange(count), 1
    for size in (*shape, None):
        fits = array.is_valid() if size is None else pc.equal(pc.list_value_length(array), size).fill_null(False)
        if fits.false_count:
            keep = np.asarray(fits).reshape(len(good), per_row).all(axis=1)
            array, good = array.filter(np.repeat(keep, per_row)), good[keep]
        if size is not None:
            array, per_row = array.flatten(), per_row * size
    if pa.types.is_decimal(array.type):
        array = array.cast(pa.string()).cast(pa.float64())  # the direct cast does not give the nearest float
    elif pa.types.is_temporal(array.type):
        array = array.view(pa.from_numpy_dtype(dtype))
    values = array.to_numpy(zero_copy_only=False).reshape(len(good), *shape)
    if len(good) == count:
        return values, None
    whole, bad = np.zeros((count, *shape), dtype), np.ones(count, bool)
    whole[good], bad[good] = values, False
    return whole, bad


def fault_of(value: Any, shape: tuple[int, ...]) -> str:
    """Why `to_numbers` found a value bad."""
    level = [value]
    for depth, size in enumerate((*shape, None)):
        if any(item is None for item in level):
            break
        if other := [len(item) for item in level if size is not None and len(item) != size]:
            remedy = "Make it an array by a function in decode=" if depth else "Read it with Ragged(length) in decode="
            return (
                f"the list is ragged: it has {other[0]} entries along axis {depth}, but the column's first frame has "
                f"{size}. {remedy}, or leave the row out with where=."
            )
        level = [inner for item in level for inner in item] if size is not None else level
    what = "the value is null" if value is None else "the list holds a null"
    return f"{what}, which a tensor cannot hold. Fill it in, or leave the row out with where=."


def to_object(value: pa.Scalar) -> Any:
    """A value that no tensor holds. A long decimal becomes its exact text."""
    plain = value.as_py()
    return format(plain, "f") if isinstance(plain, Decimal) else plain
