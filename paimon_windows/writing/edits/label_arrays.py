"""One column of labels, from whichever library, as an Arrow array with the same values and the same dtype."""

from __future__ import annotations

import datetime
import numbers
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from ...errors import ArgumentError

_NOT_NUMBERS = "OSUT"  # NumPy's kinds of objects, bytes and text
_FLOATS_OF_NUMPY = (torch.float16, torch.float32, torch.float64)
_BUILT_IN_TYPES = {bool, int, float, str, list, type(None)}


class _Unstorable(Exception):
    """Says why the values make no column."""


def array_of(name: str, values: Any) -> pa.Array:
    """`values` has one entry for each row."""
    is_one_value = isinstance(values, str | bytes | Mapping | set | frozenset)
    has_no_rows = getattr(values, "ndim", 1) == 0 or not hasattr(values, "__len__")
    if is_one_value or has_no_rows:
        raise ArgumentError(
            f"The labels' {name!r} must be a list with a value for each row, not {values!r}.",
            remedy="Repeat the value for each row.",
        )
    try:
        return _column(values)
    except OverflowError:
        raise ArgumentError(
            f"The labels' {name!r} have an integer of 2**63 or more, which Paimon cannot store.",
            remedy="Give it as text.",
        ) from None
    except (pa.ArrowException, _Unstorable) as error:
        raise ArgumentError(
            f"The labels' {name!r} must have values of one type: {error}.",
            remedy="Convert them to one, with None for a value that is missing.",
        ) from None


@contextmanager
def _converting() -> Iterator[None]:
    """Around one call of another library, which refuses a value by any of these errors."""
    try:
        yield
    except (TypeError, ValueError) as error:
        raise _Unstorable(str(error)) from None


def _arrow(values: Any, kind: pa.DataType | None = None) -> pa.Array:
    with _converting():
        return pa.array(values, kind)


def _column(values: Any) -> pa.Array:
    if isinstance(values, pa.ChunkedArray):
        return _column(values.combine_chunks())
    if isinstance(values, pa.FixedShapeTensorArray):
        return _from_numpy(values.to_numpy_ndarray())
    if isinstance(values, pa.Array):
        return values
    if hasattr(values, "isna"):
        return _from_pandas(values)
    if hasattr(values, "__arrow_c_stream__"):
        with _converting():
            chunks = pa.chunked_array(values)
        return _column(chunks)
    values = _plain(values)
    if isinstance(values, np.ndarray):
        return _from_numpy(values)
    with _converting():
        entries = list(values)
    return _from_entries(entries)


def _from_pandas(values: Any) -> pa.Array:
    """pandas marks a missing value with NaN, so that becomes a null."""
    if values.dtype != object:
        return _column(_arrow(values))
    entries = list(values)
    for place in np.flatnonzero(values.isna()):
        entries[place] = None
    return _from_entries(entries)


def _plain(value: Any) -> Any:
    """A tensor, or another library's array, as NumPy's. One without axes becomes a NumPy number."""
    if isinstance(value, torch.Tensor):
        if value.is_floating_point() and value.dtype not in _FLOATS_OF_NUMPY:
            value = value.float()
        with _converting():
            value = value.numpy(force=True)
    elif hasattr(value, "__array__") and not isinstance(value, np.ndarray | np.generic):
        with _converting():
            value = np.asarray(value)

    if not isinstance(value, np.ndarray) or value.ndim > 0:
        return value
    if np.ma.is_masked(value):
        return None
    return value[()]


def _from_numpy(values: np.ndarray) -> pa.Array:
    if values.dtype.kind in _NOT_NUMBERS:
        return _from_entries(values.tolist())
    if values.ndim == 1:
        in_native_order = values.astype(values.dtype.newbyteorder("="), copy=False)
        return _arrow(in_native_order)
    rows, length, *others = values.shape
    entries = _from_numpy(values.reshape(rows * length, *others))
    return lists_of(entries, np.full(rows, length))


def lists_of(entries: pa.Array, lengths: np.ndarray, is_null: pa.Array | None = None) -> pa.Array:
    offsets = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
    return pa.LargeListArray.from_arrays(offsets, entries, mask=is_null)


def _from_entries(entries: Sequence[Any]) -> pa.Array:
    """Arrow alone would take True for 1.0, text for bytes, and a naive time for one in UTC, if they come mixed."""
    if not _BUILT_IN_TYPES.issuperset(map(type, entries)):
        entries = [_plain(entry) for entry in entries]
    given = [entry for entry in entries if entry is not None]
    examples = _one_of_each_type(given)
    sorts = sorted({_sort_of(entry) for entry in examples})
    if len(sorts) > 1:
        raise _Unstorable(f"they mix {' and '.join(sorts)}")

    if sorts == ["lists"]:
        lengths = np.array([0 if entry is None else len(entry) for entry in entries])
        return lists_of(_joined(given), lengths, _is_null(entries))
    if sorts == ["dicts"]:
        return _from_dicts(entries)
    if sorts == ["numbers"]:
        return _from_numbers(entries, {type(entry) for entry in examples})
    # pandas' times may have nanoseconds, which Arrow would cut.
    if any(getattr(entry, "nanosecond", 0) for entry in given):
        zone = "UTC" if given[0].tzinfo else None
        return _arrow(entries, pa.timestamp("ns", zone))
    return _arrow(entries)


def _one_of_each_type(entries: Sequence[object]) -> list[object]:
    """Times with a zone and without one count as two types."""
    by_type = {(type(entry), getattr(entry, "tzinfo", None) is None): entry for entry in entries}
    return list(by_type.values())


def _from_dicts(entries: Sequence[Mapping[str, object] | None]) -> pa.Array:
    """A key that only some have is null in the others."""
    dicts = [entry or {} for entry in entries]
    keys = list(dict.fromkeys(chain.from_iterable(dicts)))
    if not keys:
        return _arrow(entries)
    parts = []
    for key in keys:
        parts.append(_from_entries([each.get(key) for each in dicts]))
    is_null = _is_null(entries)
    with _converting():
        return pa.StructArray.from_arrays(parts, keys, mask=is_null)


def _sort_of(entry: object) -> str:
    if isinstance(entry, bool | np.bool_):
        return "booleans"
    if isinstance(entry, numbers.Real) and not isinstance(entry, np.timedelta64):
        return "numbers"
    if isinstance(entry, list | tuple | range | np.ndarray):
        return "lists"
    if isinstance(entry, Mapping):
        return "dicts"
    if isinstance(entry, str):
        return "text"
    if isinstance(entry, bytes | bytearray):
        return "bytes"
    if isinstance(entry, datetime.datetime) and entry.tzinfo is None:
        return "times without a zone"
    if isinstance(entry, datetime.datetime):
        return "times with a zone"
    return type(entry).__name__


def _is_null(entries: Sequence[object]) -> pa.Array:
    return pa.array([entry is None for entry in entries], pa.bool_())


def _joined(lists: Sequence[Any]) -> pa.Array:
    """The entries of all those lists. Arrays of one dtype are joined without a Python object for each number."""
    filled = [each for each in lists if len(each)]
    if not filled:  # an empty array still tells its dtype
        filled = [each for each in lists if isinstance(each, np.ndarray)]
    are_arrays = all(type(each) is np.ndarray for each in filled)
    if are_arrays and len({(each.dtype, each.shape[1:]) for each in filled}) == 1:
        return _from_numpy(np.concatenate(filled))
    return _from_entries(list(chain.from_iterable(filled)))


def _from_numbers(entries: Sequence[object], kinds: set[type]) -> pa.Array:
    """NumPy's numbers keep their dtype if they all have the same. Others are int64, or float64 if any is a float."""
    first = next(iter(kinds))
    if len(kinds) == 1 and issubclass(first, np.generic):
        filled = np.array([0 if entry is None else entry for entry in entries], first)
        is_null = np.array([entry is None for entry in entries])
        return pa.array(filled, mask=is_null)
    return _arrow([entry.item() if isinstance(entry, np.generic) else entry for entry in entries])
