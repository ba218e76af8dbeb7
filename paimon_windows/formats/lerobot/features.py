"""What LeRobot calls a feature: its dtype, its shape and its joints' names, and which one a table's column is.

The import, the export and the plug-in for `lerobot-train` all go by this, and by `names.py` and `pictures.py`.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import pyarrow as pa

from ...errors import TableError
from ...media.depth import depth_settings
from ...table.column_descriptions import CAMERAS, NUMBERS, parse_description
from ...table.derived_columns import BYTES, Derivation, DerivedValues
from ...table.key_columns import EPISODE, FRAME, INDEX, TASK_INDEX, TIMESTAMP
from ...table.lerobot import is_language
from ...table.metadata import Metadata
from ...table.numbers import is_binary, number_dtype
from ...table.snapshot import Snapshot

KEYS = (TIMESTAMP, FRAME, EPISODE, INDEX, TASK_INDEX)  # the features that every LeRobot dataset has
TEXTS = ("string", "language")  # the dtypes that are neither numbers nor cameras
_OWN_KEYS = ("dtype", "shape", "names")
_PICTURE_AXES = ("height", "width", "channels")


@dataclass(frozen=True)
class Feature:
    """An entry of `features` in `meta/info.json`."""

    dtype: str  # one of NUMBERS, CAMERAS or TEXTS
    shape: tuple[int, ...] = (1,)
    names: Any = None  # of its joints or axes, as a list or a dict
    details: Mapping[str, Any] = field(default_factory=dict)  # the rest of the entry, such as a video's `info`

    @classmethod
    def of_entry(cls, entry: Mapping[str, Any]) -> Self:
        shape = tuple(operator.index(size) for size in entry["shape"])
        details = {key: value for key, value in entry.items() if key not in _OWN_KEYS}
        return cls(str(entry["dtype"]), shape, entry.get("names"), details)

    @property
    def entry(self) -> dict[str, Any]:
        return {"dtype": self.dtype, "shape": list(self.shape), "names": self.names, **self.details}

    @property
    def is_number(self) -> bool:
        return self.dtype in NUMBERS

    @property
    def is_camera(self) -> bool:
        return self.dtype in CAMERAS

    @property
    def is_video(self) -> bool:
        return self.dtype == "video"

    @property
    def is_depth(self) -> bool:
        return depth_settings(self.details) is not None

    @property
    def is_colour(self) -> bool:
        """Whether it is a camera and no depth map. A grey one counts."""
        return self.is_camera and not self.is_depth

    @property
    def value_shape(self) -> tuple[int, ...]:
        """Of a frame's value in a table. LeRobot gives a single number or text the shape (1,), and a table none."""
        if self.shape == (1,):
            return ()
        return self.shape

    def for_normalising(self) -> Self:
        """As an observation or an action. For one of whole numbers, LeRobot rounds the statistics of all features."""
        if self.is_number and not self.dtype.startswith("float"):
            return replace(self, dtype="float32")
        return self

    def holding(self, value_shape: tuple[int, ...]) -> Self:
        """The feature for values that turn out to have that shape, which for a camera is `(H, W, C)`, upright."""
        if self.is_camera:
            return self._holding_pictures(*value_shape)
        shape = value_shape or (1,)
        if math.prod(shape) != math.prod(self.shape):
            return replace(self, shape=shape, names=None)  # they are the names of other numbers
        return replace(self, shape=shape)

    def _holding_pictures(self, height: int, width: int, channels: int) -> Self:
        """LeRobot finds the channels by the axes' names, so a camera keeps its order of axes if it has such names."""
        if self.names and self.shape == (height, width, channels):
            return self
        # A video that has to be turned may be described as it is stored.
        has_channels_first = self.shape in ((channels, height, width), (channels, width, height))
        if self.names and has_channels_first:
            return replace(self, shape=(channels, height, width))
        return replace(self, shape=(height, width, channels), names=list(_PICTURE_AXES))


def declared_feature(
    snapshot: Snapshot, metadata: Metadata, column: str, kind: pa.DataType | None = None
) -> Feature | None:
    """What a table says of a column. A lookup's needs its type as `kind`. None if LeRobot has no such dtype.

    Only the values show whether bytes are pictures, and which shape to pass to `Feature.holding`.
    """
    if column in snapshot.derivations:
        return _derived_feature(snapshot.derivations[column])
    if kind is None:
        try:
            kind = snapshot.arrow_type(column)
        except TableError:
            return None
    entry: dict[str, Any] = {"shape": [1]}
    if column in snapshot.fields:
        described = parse_description(snapshot.fields[column].description or "")
        if described is not None:
            entry.update(described._asdict())
        entry.update(metadata.feature(column))
    dtype = _dtype_of(snapshot, column, kind, stated=entry.get("dtype"))
    if dtype is None:
        return None
    return Feature.of_entry(entry | {"dtype": dtype})


def _derived_feature(derivation: Derivation) -> Feature | None:
    if not isinstance(derivation, DerivedValues) or derivation.dtype == BYTES:
        return None
    dtype = derivation.dtype
    if dtype == "bfloat16":
        dtype = "float32"
    return Feature(dtype).holding(derivation.shape)


def _dtype_of(snapshot: Snapshot, column: str, kind: pa.DataType, stated: str | None) -> str | None:
    if column in snapshot.fields and is_language(snapshot, column):
        return "language"
    if column in snapshot.videos:
        return "video"
    if is_binary(kind):
        return "image"
    if kind == pa.string():
        return "string"
    stored = number_dtype(kind)
    if stored is None:
        return None
    # Paimon stores unsigned integers in a wider type.
    if stated in NUMBERS and stated.startswith("uint") and stored.kind == "i":
        return stated
    return stored.name
