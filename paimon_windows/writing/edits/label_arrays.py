"""One column of labels, from whichever library, as an Arrow array with the same values and the same dtype."""

from __future__ import annotations

import datetime
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from ...errors import ArgumentError

_NOT_NUMBERS = "OSUT"  # NumPy's kinds of objects, bytes and text


def array_of(name: str, values: Any) -> pa.Array:
    """`values` has one entry for each row."""
    is_single = isinstance(values, str | bytes | Mapping | set | frozenset) or getattr(values, "ndim", 1) == 0
    if is_single or not hasattr(values, "__len__"):
        raise ArgumentError(f"The labels' {name!r} must be a list with a value for each row, not {values!r}.")
    try:
        return _column(values)
    except OverflowError:
        raise ArgumentError(
            f"The labels' {name!r} have an integer of 2**63 or more, which Paimon cannot store.",
            remedy="Give it as text.",
        ) from None
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise ArgumentError(f"The labels' {name!r} must have values of one type: {error}.") from None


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
        return _column(pa.chunked_array(values))
    values = _plain(values)
    return _from_numpy(values) if isinstance(values, np.ndarray) else _from_entries(list(values))


def _from_pandas(values: Any) -> pa.Array:
    """pandas marks a missing value with NaN, so that becomes a null."""
    if values.dtype != object:
        return _column(pa.array(values))
    return _from_entries([None if is_missing else each for each, is_missing in zip(values, values.isna(), strict=True)])


def _plain(value: Any) -> Any:
    """A tensor, or another library's array, as NumPy's. One without axes becomes a NumPy number."""
    if isinstance(value, torch.Tensor):
        is_in_numpy = not value.is_floating_point() or value.dtype in (torch.float16, torch.float32, torch.float64)
        value = (value if is_in_numpy else value.float()).numpy(force=True)
    elif hasattr(value, "__array__") and not isinstance(value, np.ndarray | np.generic):
        value = np.asarray(value)
    if isinstance(value, np.ndarray) and not value.ndim:
        return None if np.ma.is_masked(value) else value[()]
    return value


def _from_numpy(values: np.ndarray) -> pa.Array:
    if values.dtype.kind in _NOT_NUMBERS:
        return _from_entries(values.tolist())
    if values.ndim == 1:
        return pa.array(values.astype(values.dtype.newbyteorder("="), copy=False))
    rows, length, *others = values.shape
    return lists_of(_from_numpy(values.reshape(rows * length, *others)), np.full(rows, length))


def lists_of(entries: pa.Array, lengths: np.ndarray, is_null: pa.Array | None = None) -> pa.Array:
    offsets = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
    return pa.LargeListArray.from_arrays(offsets, entries, mask=is_null)


def _from_entries(entries: Sequence[Any]) -> pa.Array:
    """Arrow alone would take True for 1.0, text for bytes, and a naive time for one in UTC, if they come mixed."""
    if not set(map(type, entries)) <= {bool, int, float, str, list, type(None)}:
        entries = [_plain(entry) for entry in entries]
    given = [entry for entry in entries if entry is not None]
    examples = {(type(entry), getattr(entry, "tzinfo", None) is None): entry for entry in given}
    sorts = sorted({_sort_of(entry) for entry in examples.values()})
    if len(sorts) > 1:
        raise ValueError(f"they mix {' and '.join(sorts)}")

    if sorts == ["lists"]:
        lengths = np.array([0 if entry is None else len(entry) for entry in entries])
        return lists_of(_joined(given), lengths, _is_null(entries))
    if sorts == ["dicts"]:
        keys = list(dict.fromkeys(key for entry in given for key in entry))
        parts = [_from_entries([None if entry is None else entry.get(key) for entry in entries]) for key in keys]
        return pa.StructArray.from_arrays(parts, keys, mask=_is_null(entries)) if keys else pa.array(entries)
    if sorts == ["numbers"]:
        return _from_numbers(entries, {kind for kind, _ in examples})
    if any(getattr(entry, "nanosecond", 0) for entry in given):  # of pandas' times, which Arrow would cut
        return pa.array(entries, pa.timestamp("ns", given[0].tzinfo and "UTC"))
    return pa.array(entries)


def _sort_of(entry: Any) -> str:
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
    if isinstance(entry, datetime.datetime):
        return "times without a zone" if entry.tzinfo is None else "times with a zone"
    return type(entry).__name__


def _is_null(entries: Sequence[Any]) -> pa.Array:
    return pa.array([entry is None for entry in entries], pa.bool_())


def _joined(lists: Sequence[Any]) -> pa.Array:
    """The entries of all those lists. Arrays of one dtype are joined without a Python object for each number."""
    filled = [each for each in lists if len(each)] or [each for each in lists if isinstance(each, np.ndarray)]
    are_arrays = all(type(each) is np.ndarray for each in filled)
    if are_arrays and len({(each.dtype, each.shape[1:]) for each in filled}) == 1:
        return _from_numpy(np.concatenate(filled))
    return _from_entries([entry for each in filled for entry in each])


def _from_numbers(entries: Sequence[Any], kinds: set[type]) -> pa.Array:
    """NumPy's numbers keep their dtype if they all have the same. Others are int64, or float64 if any is a float."""
    first = next(iter(kinds))
    if len(kinds) == 1 and issubclass(first, np.generic):
        filled = np.array([0 if entry is None else entry for entry in entries], first)
        return pa.array(filled, mask=np.array([entry is None for entry in entries]))
    return pa.array([entry.item() if isinstance(entry, np.generic) else entry for entry in entries])
