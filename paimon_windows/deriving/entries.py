"""What a user's function has returned for one column, as a copy of one dtype and shape."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from ..dataset.columns.base import to_numpy
from ..media.options import BadValue
from ..table.column_descriptions import NUMBERS
from ..table.derived_columns import BYTES, TEXT

BFLOAT16 = "bfloat16"
_MOST_INT64 = 2**63 - 1
_MOST_EXACT_IN_FLOAT64 = 2**53
_KINDS = "Return an array, a tensor or a list, with numbers, a text or bytes for each frame."


class Entries(NamedTuple):
    """One for each frame."""

    values: np.ndarray | list[str] | list[bytes]  # an array has bfloat16 as its bits
    dtype: str  # as in `DerivedValues`
    shape: tuple[int, ...] = ()


def entries_of(result: object, column_dtype: str | None) -> Entries:
    """Raises `BadValue`. `column_dtype` is None until the column has one."""
    if isinstance(result, np.ma.MaskedArray) and np.ma.is_masked(result):
        raise _missing_value()
    if isinstance(result, np.ndarray) and result.dtype.kind in "OSUT":
        result = result.tolist()
    if isinstance(result, np.ndarray | torch.Tensor) and result.ndim:
        return _of_array(result)
    if isinstance(result, list | tuple):
        return _of_list(result, column_dtype)
    if result is None:
        raise BadValue("it returned None", remedy=_KINDS)
    raise BadValue(f"it returned a single {type(result).__name__}, without an entry for each frame", remedy=_KINDS)


def _of_array(result: np.ndarray | torch.Tensor) -> Entries:
    if isinstance(result, torch.Tensor):
        dtype = str(result.dtype).removeprefix("torch.")
        _require_storable(dtype)
        if result.layout != torch.strided or result.is_nested or result.is_meta:
            raise BadValue("it returned a tensor that is sparse, nested or without data", remedy="Return a dense one.")
        array = to_numpy(result.detach().cpu().resolve_neg())
    else:
        dtype = result.dtype.name
        _require_storable(dtype)
        array = result
    # A copy, since a model may write its next result into the same memory.
    array = np.array(array, array.dtype.newbyteorder("<"), order="C")
    if dtype == "uint64" and array.size and array.max() > _MOST_INT64:
        raise _too_large()
    return Entries(array, dtype, array.shape[1:])


def _require_storable(dtype: str) -> None:
    if dtype not in (*NUMBERS, BFLOAT16):
        raise BadValue(
            f"it returned {dtype}, which no column holds",
            remedy="Convert it to booleans, integers, or floats of 16 to 64 bits.",
        )


def _of_list(entries: Sequence[Any], column_dtype: str | None) -> Entries:
    if all(isinstance(entry, str) for entry in entries):
        return Entries(list(map(_checked_text, entries)), TEXT)
    if all(isinstance(entry, bytes | bytearray | memoryview) for entry in entries):
        return Entries(list(map(bytes, entries)), BYTES)
    if all(isinstance(entry, np.ndarray | np.number | np.bool_ | torch.Tensor) for entry in entries):
        return _stacked([entries_of(entry[None], None) for entry in entries])
    return _of_python_numbers(entries, column_dtype)


def _checked_text(text: str) -> str:
    try:
        return text.encode().decode()
    except UnicodeEncodeError:
        raise BadValue("one of its texts is no valid Unicode", remedy="Return bytes, or mend the text.") from None


def _stacked(singles: Sequence[Entries]) -> Entries:
    first = singles[0]
    if any((each.dtype, each.shape) != (first.dtype, first.shape) for each in singles):
        raise _uneven()
    if isinstance(first.values, list):
        raise BadValue("its texts or bytes are each in an array of their own", remedy="Return a plain list of them.")
    return first._replace(values=np.concatenate([each.values for each in singles]))


def _of_python_numbers(entries: Sequence[Any], column_dtype: str | None) -> Entries:
    """NumPy's own choice of a dtype would round large integers, and turn numbers beside texts into texts."""
    try:
        objects = np.array(entries, object)
    except (ValueError, TypeError, RuntimeError):  # by which NumPy and torch refuse a shape or a tensor
        raise _uneven() from None
    kinds = set(map(type, objects.flat))
    if type(None) in kinds:
        raise _missing_value()
    if kinds & {list, tuple, np.ndarray}:
        raise _uneven()
    if not all(issubclass(kind, int | float | np.integer | np.floating | np.bool_) for kind in kinds):
        names = " and ".join(sorted(kind.__name__ for kind in kinds))
        raise BadValue(f"its entries hold {names}", remedy=_KINDS)

    if kinds <= {bool, np.bool_}:
        return _of_array(objects.astype(bool))
    largest = max((abs(int(each)) for each in objects.flat if isinstance(each, int | np.integer)), default=0)
    has_floats = any(issubclass(kind, float | np.floating) for kind in kinds)
    # Python's numbers have no dtype, so a batch of whole ones suits a column that has had fractions.
    if has_floats or column_dtype == "float64":
        if largest > _MOST_EXACT_IN_FLOAT64:
            raise BadValue(f"floats would round its integer {largest}", remedy="Return only integers, or only floats.")
        return _of_array(objects.astype(np.float64))
    try:
        return _of_array(objects.astype(np.int64))
    except OverflowError:
        raise _too_large() from None


def _missing_value() -> BadValue:
    return BadValue(
        "one of its entries is None or masked, which in a table means that it is not computed yet",
        remedy='Return a value for every frame, such as NaN, -1 or "".',
    )


def _uneven() -> BadValue:
    return BadValue(
        "its entries differ in their shape or dtype",
        remedy="Give all frames the same, by padding if need be. Only bytes and texts may differ in length.",
    )


def _too_large() -> BadValue:
    return BadValue("it has an integer that int64 cannot hold", remedy="Return it as bytes, or viewed as int64.")
