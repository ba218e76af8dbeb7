"""Which feature each column becomes, and its values as LeRobot's data files have them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from ....table.numbers import to_numbers
from ....writing.appends.fields import CAMERAS

IMAGE = pa.struct({"bytes": pa.binary(), "path": pa.string()})


@dataclass
class ExportedFeature:
    column: str
    dtype: str  # LeRobot's: that of a number, or "string", "language", "image" or "video"
    shape: tuple[int, ...] | None = None  # as it is stored, so () for one number. None until a value was seen
    described: Mapping[str, Any] = field(default_factory=dict)  # its entry in the table's info
    has_nulls: bool = False
    name: str = ""  # in the dataset
    null_name: str = ""  # of the feature that says where it was null

    @property
    def is_camera(self) -> bool:
        return self.dtype in CAMERAS

    @property
    def is_number(self) -> bool:
        return self.dtype not in (*CAMERAS, "string", "language")

    @property
    def entry(self) -> dict[str, Any]:
        """In `meta/info.json`."""
        shape, stated = list(self.shape or (1,)), list(self.described.get("shape", ()))
        names = self.described.get("names")
        if self.is_camera and stated != shape and stated == [shape[2], *shape[:2]] and names:
            shape = stated  # with the channels first, as its names say
        elif self.is_camera and (stated != shape or not names):
            names = ["height", "width", "channels"]
        elif math.prod(stated) != math.prod(shape):
            names = None
        return {**self.described, "dtype": self.dtype, "shape": shape, "names": names}

    def numbers(self, stored: pa.Array) -> np.ndarray:
        """`(frames, *shape)`, where one number has the shape (1,). A null becomes NaN, or else zero."""
        values, is_null = to_numbers(stored, self.shape or ())
        values = values.astype(self.dtype).reshape(len(stored), *self.shape or (1,))
        if is_null is not None and values.dtype.kind == "f":
            values[is_null] = np.nan
        return values


def to_column(values: np.ndarray) -> pa.Array:
    """Of `Feature.numbers`. LeRobot has one number bare, a vector as a list of its length, and more axes as lists."""
    array = pa.array(values.reshape(-1))
    if values.ndim == 2:
        return array if values.shape[1] == 1 else pa.FixedSizeListArray.from_arrays(array, values.shape[1])
    for size in values.shape[:0:-1]:
        array = pa.ListArray.from_arrays(np.arange(0, len(array) + 1, size, dtype=np.int32), array)
    return array


def messages(stored: pa.Array, start: float) -> pa.Array:
    """Of a `language` feature, for an episode that now begins `start` seconds into the former one."""
    frames = [each or [] for each in stored.to_pylist()]
    for message in (message for each in frames for message in each):
        if message.get("timestamp") is not None:
            message["timestamp"] = max(0.0, message["timestamp"] - start) if start else message["timestamp"]
    return pa.array(frames, stored.type)
