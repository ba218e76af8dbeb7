"""A column on its way into a dataset, and its values as LeRobot's data files have them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from ....table.derived_columns import DerivedValues
from ....table.numbers import to_numbers
from ....table.scan.ordering import EpisodeKey
from ..features import Feature
from .images import Conversion

IMAGE = pa.struct({"bytes": pa.binary(), "path": pa.string()})
_NO_SUBTASK = -1  # as LeRobot's annotation tools have it


@dataclass
class ExportedFeature:
    """What a table has `declared` of a column, and what its values have shown so far."""

    column: str
    declared: Feature
    shape: tuple[int, ...] | None = None  # of a value, so () for one number. None until one was seen
    derived: DerivedValues | None = None  # if `derive` has made the column
    is_packed: bool = False  # whether each array is a BLOB, which is read only when its part of the episode is written
    conversion: Conversion | None = None  # of images that cannot be copied
    lacking: list[EpisodeKey] = field(default_factory=list)  # the episodes in which it has nulls
    has_long_integers: bool = False  # that no float holds
    name: str = ""  # in the dataset
    null_name: str = ""  # of the feature that says where it was null

    @property
    def dtype(self) -> str:
        return self.declared.dtype

    def change_dtype(self, dtype: str) -> None:
        self.declared = replace(self.declared, dtype=dtype)

    def make_floats(self) -> None:
        """Gives numbers the smallest dtype of 32 bits or more that holds them and has fractions."""
        self.change_dtype(np.promote_types(self.dtype, np.float32).name)

    def measured(self) -> Feature:
        """As the dataset describes it."""
        assert self.shape is not None
        return self.declared.holding(self.shape)

    def numbers(self, stored: pa.Array) -> np.ndarray:
        """`(frames, *shape)`, where one number has the shape (1,). A null becomes NaN, or "no subtask"."""
        assert self.shape is not None
        values, is_null = to_numbers(stored, self.shape)
        values = values.astype(self.dtype).reshape(len(stored), *self.measured().shape)
        if is_null is not None:
            values[is_null] = np.nan if values.dtype.kind == "f" else _NO_SUBTASK
        return values

    def unpacked(self, blobs: Sequence[bytes]) -> np.ndarray:
        """As `numbers`, for a column that `is_packed`."""
        assert self.derived is not None
        data = b"".join(blobs)
        if self.derived.dtype == "bfloat16":  # the upper half of a float32
            values = (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32)
        else:
            values = np.frombuffer(data, np.dtype(self.derived.dtype).newbyteorder("<"))
        return values.astype(self.dtype, copy=False).reshape(len(blobs), *self.measured().shape)


def shifted_messages(stored: pa.Array, start: float, stretch: float = 1) -> pa.Array:
    """Of a `language` feature, for an episode that begins `start` seconds into another, and is `stretch` as slow."""
    frames = [messages or [] for messages in stored.to_pylist()]
    for messages in frames:
        for message in messages:
            if (start or stretch != 1) and message.get("timestamp") is not None:
                message["timestamp"] = max(0.0, message["timestamp"] - start) * stretch
    return pa.array(frames, stored.type)
