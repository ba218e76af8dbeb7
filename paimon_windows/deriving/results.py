"""Holds what a user's function returns against its columns, and gives it the form in which those are stored."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from .. import arguments
from ..errors import DataError
from ..media.options import BadValue
from ..table.derived_columns import TEXT, DerivedValues
from ..writing.derived.columns import stored_type
from .drafts import FrameValues
from .entries import BFLOAT16, Entries, entries_of


class Results:
    """A column that the table lacks takes the dtype and shape of the first batch.

    Attributes:
        columns: Those that are known, which after the first batch are all.
    """

    def __init__(
        self, names: Sequence[str], is_dict: bool, recipe: Mapping[str, Any], present: Mapping[str, DerivedValues]
    ):
        self.columns = dict(present)
        self._names = names
        self._is_dict = is_dict
        self._recipe = recipe

    def to_store(self, result: object, episode: int, frames: range) -> dict[str, FrameValues]:
        values = {}
        name = self._names[0]
        try:
            for name, given in self._by_name(result).items():
                values[name] = self._of_column(name, given, len(frames))
        except BadValue as fault:
            place = f"episode {episode}, frames {frames[0]} to {frames[-1]}"
            cause = f"The function's result for {name!r} cannot be stored, at {place}: {fault.cause}."
            raise DataError(cause, name, episode, frames[0], remedy=fault.remedy) from None
        return values

    def _by_name(self, result: object) -> dict[str, object]:
        if not self._is_dict and isinstance(result, Mapping):
            raise BadValue(
                f"it returned a dict of {arguments.listing(result)}",
                remedy="Return the one value, or give derive a list of names.",
            )
        if not self._is_dict:
            return {self._names[0]: result}
        remedy = f"Return a dict with exactly the keys {arguments.listing(self._names)}."
        if not isinstance(result, Mapping):
            raise BadValue(f"it returned a {type(result).__name__}, but there is a list of names", remedy=remedy)
        if set(result) != set(self._names):
            raise BadValue(f"it returned a dict of {arguments.listing(result)}", remedy=remedy)
        return {name: result[name] for name in self._names}

    def _of_column(self, name: str, result: object, count: int) -> FrameValues:
        known = self.columns.get(name)
        entries = entries_of(result, None if known is None else known.dtype)
        if len(entries.values) != count:
            raise BadValue(
                f"it has {len(entries.values):,} entries for {count:,} frames",
                remedy="Return one for each frame of the batch, along the first axis.",
            )
        if 0 in entries.shape:
            raise BadValue(f"its entries have the shape {entries.shape}", remedy="Return at least one number for each.")

        found = DerivedValues(entries.dtype, entries.shape, **self._recipe)
        column = self.columns.setdefault(name, found)
        if found != column:
            raise _other_form(found, column)
        return _as_stored(entries, stored_type(column))


def _other_form(found: DerivedValues, column: DerivedValues) -> BadValue:
    remedy = (
        "Return one dtype and shape for all frames. To give the column others, replace all its values with "
        "overwrite=True and without where= and episodes=."
    )
    if (column.dtype, found.dtype) == ("int64", "float64"):
        remedy += " A list that has only whole numbers makes a column of integers, so write 0.0 for 0."
    return BadValue(
        f"it is {found.dtype} {found.shape}, but the column is {column.dtype} {column.shape}", remedy=remedy
    )


def _as_stored(entries: Entries, kind: pa.DataType) -> FrameValues:
    values = entries.values
    if entries.dtype == TEXT:
        return pa.array(values, kind)
    if isinstance(values, list):
        return values
    if kind == pa.large_binary():
        return [row.data for row in values.reshape(len(values), -1).view(np.uint8)]

    numbers = values.reshape(-1)
    if entries.dtype == BFLOAT16:  # which is the upper half of a float32
        numbers = (numbers.astype(np.int32) << 16).view(np.float32)
    elif entries.dtype == "float16":
        numbers = numbers.astype(np.float32)
    array = pa.array(numbers)
    for axis in reversed(range(1, values.ndim)):
        lists = math.prod(values.shape[:axis])
        array = pa.ListArray.from_arrays(np.arange(lists + 1) * values.shape[axis], array)
    return array.cast(kind)
