"""The keys of a join: one or more columns whose values together get a number."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


class KeyNumbers:
    """Numbers the distinct keys among some, from 0. Those have no nulls."""

    def __init__(self, columns: Sequence[pa.Array]):
        self._values = [_comparable(column).unique() for column in columns]
        # Column by column, a key's number so far and the place of its next value make one code, and the distinct codes
        # are numbered anew. That keeps the numbers small. These are the sorted codes of each step.
        self._codes: list[np.ndarray] = []
        numbers = np.zeros(len(columns[0]), np.int64)
        for column, values in zip(columns, self._values, strict=True):
            code_of_each = numbers * len(values) + _places(column, values)
            codes, numbers = np.unique(code_of_each, return_inverse=True)
            self._codes.append(codes)
        self.numbers = numbers

    def __len__(self) -> int:
        return len(self._codes[-1])

    def find(self, columns: Sequence[pa.Array]) -> np.ndarray:
        """The number of each key, or -1 if it is not among them."""
        numbers = np.zeros(len(columns[0]), np.int64)
        if not len(self):
            return numbers - 1
        for column, values, codes in zip(columns, self._values, self._codes, strict=True):
            places = _places(column, values)
            is_unknown = (numbers < 0) | (places < 0)
            wanted = np.where(is_unknown, -1, numbers * len(values) + places)
            numbers = np.minimum(codes.searchsorted(wanted), len(codes) - 1)
            numbers[codes[numbers] != wanted] = -1
        return numbers


def _comparable(column: pa.Array) -> pa.Array:
    if pa.types.is_integer(column.type):
        return column.cast(pa.int64())
    return column


def _places(column: pa.Array, values: pa.Array) -> np.ndarray:
    """Where each entry of `column` is among `values`, or -1."""
    return np.asarray(pc.index_in(_comparable(column), values).fill_null(-1), np.int64)


def can_be_key(kind: pa.DataType) -> bool:
    return not (pa.types.is_nested(kind) or pa.types.is_floating(kind) or pa.types.is_large_binary(kind))


def are_comparable(first: pa.DataType, second: pa.DataType) -> bool:
    return bool(first == second or (pa.types.is_integer(first) and pa.types.is_integer(second)))


def spell_key(names: Sequence[str], columns: Sequence[pa.Array], at: int) -> str:
    return ", ".join(f"{name}={column[at].as_py()!r}" for name, column in zip(names, columns, strict=True))
