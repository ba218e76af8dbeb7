"""The type that a new label's column gets, and labels in the type of their column, unchanged or refused."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...errors import ArgumentError
from ...table.column_descriptions import NUMBERS, describe
from ...table.numbers import is_list
from ..commits import fields
from .label_arrays import lists_of

_DIGITS_AT_ONCE = 1 << 16  # numbers that are turned into text together


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind))


def _is_bytes(kind: pa.DataType) -> bool:
    return bool(
        pa.types.is_binary(kind)
        or pa.types.is_large_binary(kind)
        or pa.types.is_binary_view(kind)
        or pa.types.is_fixed_size_binary(kind)
    )


def _dtype(kind: pa.DataType) -> str:
    return str(np.dtype(kind.to_pandas_dtype()).name)


def new_field(name: str, kind: pa.DataType) -> pa.Field:
    """The column for labels of that type. A dtype that Paimon lacks is noted, and is stored as an `EpisodeWriter` does.

    Arrays become lists and not vectors, as Parquet gives no vector back that is null.
    """
    stored = _stored_type(name, kind)
    leaf = kind
    while is_list(leaf) or pa.types.is_dictionary(leaf):
        leaf = leaf.value_type
    is_widened = _is_number(leaf) and _stored_type(name, leaf) != leaf
    if not is_widened:
        return pa.field(name, stored)
    shape = [] if is_list(stored) else [1]  # later lists may have other lengths
    description = describe("LeRobot", _dtype(leaf), shape)
    return pa.field(name, stored, metadata={"description": description})


def _stored_type(name: str, kind: pa.DataType) -> pa.DataType:
    types = pa.types
    if types.is_dictionary(kind):
        return _stored_type(name, kind.value_type)
    if is_list(kind):
        return pa.list_(_stored_type(name, kind.value_type))
    if types.is_struct(kind) and kind.num_fields:
        return pa.struct({field.name: _stored_type(name, field.type) for field in kind})
    if _is_number(kind) or types.is_boolean(kind):
        return fields.field_of(name, _dtype(kind)).type
    if is_text(kind):
        return pa.string()
    if _is_bytes(kind):
        return pa.binary()
    if types.is_timestamp(kind):
        return pa.timestamp(kind.unit, "UTC" if kind.tz else None)
    if types.is_date(kind):
        return pa.date32()
    remedy = "Give it numbers, booleans, text or lists of those."
    if types.is_null(kind):
        raise ArgumentError(f"The new label {name!r} has no value that tells its type.", remedy=remedy)
    raise ArgumentError(f"The new label {name!r} has the type {kind}, which cannot be stored.", remedy=remedy)


class _Misfit(Exception):
    """A value that the column cannot hold, or words for it."""

    def __init__(self, value: object, remedy: str = "Give values of that type, or use another name."):
        super().__init__()
        self.value = value
        self.remedy = remedy


def fitted(values: pa.Array, field: pa.Field) -> pa.Array:
    """With the numbers, text or times of that column. An `ArgumentError` if a value would not stay the same."""
    if values.null_count and not _takes_nulls(field):
        raise ArgumentError(
            f"The column {field.name!r} cannot be null.", remedy="Give every row a value, or leave that row out."
        )
    dtype, shape = _promised(field)
    try:
        return _converted(values, field.type, dtype, shape)
    except _Misfit as misfit:
        kind = fields.spelled_type(field.type)
        if dtype is not None:
            kind = f"{dtype}{shape or ''}"
        raise ArgumentError(
            f"The column {field.name!r} is {kind}, and cannot hold {str(misfit.value)[:60]}, so nothing was changed.",
            remedy=misfit.remedy,
        ) from None


def _promised(field: pa.Field) -> tuple[str | None, list[int]]:
    """The dtype of numbers and the shape that the column's description gives, as far as it does."""
    described = fields.described(field)
    if described is None:
        return None, []
    dtype, shape, _ = described
    if len(shape) != _depth(field.type):
        shape = []
    if dtype not in NUMBERS:
        return None, shape
    return dtype, shape


def _takes_nulls(field: pa.Field) -> bool:
    return bool(field.nullable and not pa.types.is_fixed_size_list(field.type))


def _depth(kind: pa.DataType) -> int:
    if not is_list(kind):
        return 0
    return 1 + _depth(kind.value_type)


def _converted(values: pa.Array, kind: pa.DataType, dtype: str | None = None, shape: Sequence[int] = ()) -> pa.Array:
    """`dtype` and `shape` are those that the column's description promises, if it does."""
    types = pa.types
    if types.is_dictionary(values.type):
        values = values.dictionary_decode()
    given = values.type
    if values.null_count == len(values):
        return pa.nulls(len(values), kind)
    if is_list(given) and is_list(kind):
        return _converted_lists(values, kind, dtype, shape)
    if types.is_struct(given) and types.is_struct(kind):
        return _converted_structs(values, kind)
    if _is_number(given) and _is_number(kind):
        return _converted_numbers(values, kind, dtype)

    if not _are_alike(given, kind):
        raise _Misfit(_example(values))
    try:
        return values.cast(kind)
    except pa.ArrowInvalid:
        raise _Misfit("those values unchanged") from None


def _are_alike(given: pa.DataType, kind: pa.DataType) -> bool:
    """Whether both are booleans, dates, text, bytes, times with a zone, or times without one."""
    if pa.types.is_timestamp(given) and pa.types.is_timestamp(kind):
        return (given.tz is None) == (kind.tz is None)
    tests = (pa.types.is_boolean, pa.types.is_date, is_text, _is_bytes)
    return any(test(given) and test(kind) for test in tests)


def _example(values: pa.Array) -> str:
    first_valid = pc.index(values.is_valid(), True).as_py()
    return repr(values[first_valid].as_py())


def _converted_lists(values: pa.Array, kind: pa.DataType, dtype: str | None, shape: Sequence[int]) -> pa.Array:
    lengths = pc.list_value_length(values)
    is_vector = pa.types.is_fixed_size_list(kind)
    length = None  # that all lists must have
    if is_vector:
        length = kind.list_size
    elif shape:
        length = shape[0]
    if length is not None:
        other_lengths = lengths.filter(pc.not_equal(lengths, length))
        if len(other_lengths):
            raise _Misfit(f"a list of {other_lengths[0]} entries in place of {length}")

    entries = values.flatten()
    entries_take_nulls = length is None and _takes_nulls(kind.value_field)
    if entries.null_count and not entries_take_nulls:
        raise _Misfit("a list with a null in it")
    entries = _converted(entries, kind.value_type, dtype, shape[1:])
    if is_vector:
        return pa.FixedSizeListArray.from_arrays(entries, length)
    return lists_of(entries, np.asarray(lengths.fill_null(0)), values.is_null())


def _converted_structs(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """A key that the labels lack is null."""
    given = dict(zip(values.type.names, values.flatten(), strict=True))
    unknown = given.keys() - set(kind.names)
    if unknown:
        raise _Misfit(f"the key {min(unknown)!r}")
    parts = []
    for field in kind:
        part = given.get(field.name, pa.nulls(len(values)))
        if part.null_count and not _takes_nulls(field):
            raise _Misfit(f"a null as {field.name!r}")
        parts.append(_converted(part, field.type))
    return pa.StructArray.from_arrays(parts, kind.names, mask=values.is_null())


def _converted_numbers(values: pa.Array, kind: pa.DataType, dtype: str | None) -> pa.Array:
    """They must fit the promised `dtype`, such as uint8, and the wider one in which that is stored."""
    targets = [_dtype(kind)]
    if dtype is not None and dtype not in targets:
        targets.insert(0, dtype)
    elif values.type == kind:
        return values

    numbers = _filled(values)
    for target in targets:
        changed = first_changed(numbers, target)
        if changed is not None:
            raise _Misfit(changed, _remedy(changed, target))
        numbers = numbers.astype(target, copy=False)
    if not values.null_count:
        return pa.array(numbers)
    return pa.array(numbers, mask=np.asarray(values.is_null()))


def _remedy(number: np.generic, dtype: str) -> str:
    if np.dtype(dtype).kind == "f":
        return f"If they may be rounded, convert the labels to {dtype} first. Otherwise use another name."
    if dtype == "int64" and abs(number.item()) >= 2**63:
        return "Paimon has no integers of 2**63 or more. Give them as text, under another name."
    return f"Give whole numbers that {dtype} holds, or use another name."


def _filled(values: pa.Array) -> np.ndarray:
    """With 0 for a null."""
    if pa.types.is_float16(values.type):
        values = values.cast(pa.float32())
    return np.asarray(values.fill_null(0))


def holds(dtype: str, values: pa.Array) -> bool:
    """Whether it holds each of those numbers as it is."""
    return first_changed(_filled(values), dtype) is None


def first_changed(numbers: np.ndarray, dtype: str) -> np.generic | None:
    """The first of those numbers that would be another one in `dtype`.

    A float counts as the same if it is written with the same digits, so 0.1 can be set in a column of float32.
    """
    with np.errstate(all="ignore"):
        stored = numbers.astype(dtype)
        comes_back = stored.astype(numbers.dtype) == numbers
        keeps_sign = (stored < 0) == (numbers < 0)
        is_same = comes_back & keeps_sign
        floats = [each for each in (numbers, stored) if each.dtype.kind == "f"]
        if len(floats) == 1:
            # Some processors turn a float of 2**63 into the largest integer, which then comes back as that float.
            is_same &= floats[0] < float(2**63)
    if is_same.all():
        return None
    if len(floats) < 2:
        return numbers[is_same.argmin()]

    rounded = np.flatnonzero(~is_same & ~np.isnan(numbers))
    for start in range(0, len(rounded), _DIGITS_AT_ONCE):
        places = rounded[start : start + _DIGITS_AT_ONCE]
        has_same_digits = stored[places].astype(str).astype(numbers.dtype) == numbers[places]
        if not has_same_digits.all():
            return numbers[places[has_same_digits.argmin()]]
    return None
