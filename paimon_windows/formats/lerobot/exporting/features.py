"""A column on its way into a dataset, and its values as LeRobot's data files have them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ....table.numbers import to_numbers
from ....table.scan.episodes import Rows
from ..features import Feature

IMAGE = pa.struct({"bytes": pa.binary(), "path": pa.string()})


@dataclass
class ExportedFeature:
    """What a table has `declared` of a column, and what its values have shown so far."""

    column: str
    declared: Feature
    shape: tuple[int, ...] | None = None  # of a value, so () for one number. None until one was seen
    has_nulls: bool = False
    name: str = ""  # in the dataset
    null_name: str = ""  # of the feature that says where it was null

    @property
    def dtype(self) -> str:
        return self.declared.dtype

    def change_dtype(self, dtype: str) -> None:
        self.declared = replace(self.declared, dtype=dtype)

    def measured(self) -> Feature:
        """As the dataset describes it."""
        assert self.shape is not None
        return self.declared.holding(self.shape)

    def numbers(self, stored: pa.Array) -> np.ndarray:
        """`(frames, *shape)`, where one number has the shape (1,). A null becomes NaN, or else zero."""
        assert self.shape is not None
        values, is_null = to_numbers(stored, self.shape)
        values = values.astype(self.dtype).reshape(len(stored), *self.measured().shape)
        if is_null is not None and values.dtype.kind == "f":
            values[is_null] = np.nan
        return values


def values_of(rows: Rows, column: str) -> pa.Array:
    """Of a column that is no camera."""
    values = rows[column]
    assert isinstance(values, pa.Array)
    return values


def to_column(values: np.ndarray) -> pa.Array:
    """Of `(frames, *shape)`. LeRobot has one number bare, a vector as a list of its length, and more axes as lists."""
    array = pa.array(values.reshape(-1))
    shape = values.shape[1:]
    if shape == (1,):
        return array
    if len(shape) == 1:
        return pa.FixedSizeListArray.from_arrays(array, shape[0])
    for size in reversed(shape):
        offsets = np.arange(0, len(array) + 1, size, dtype=np.int32)
        array = pa.ListArray.from_arrays(offsets, array)
    return array


def shifted_messages(stored: pa.Array, start: float) -> pa.Array:
    """Of a `language` feature, for an episode that begins `start` seconds into the one that it is cut from."""
    frames = [messages or [] for messages in stored.to_pylist()]
    for messages in frames:
        for message in messages:
            if start and message.get("timestamp") is not None:
                message["timestamp"] = max(0.0, message["timestamp"] - start)
    return pa.array(frames, stored.type)
