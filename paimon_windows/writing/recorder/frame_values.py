"""What `EpisodeWriter.add_frame` is given for one column: its kind, the check of each value, and its stored form."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import imagecodecs
import numpy as np
import pyarrow as pa
import torch

from ...errors import ArgumentError
from ...table.column_descriptions import CAMERAS, NUMBERS, ColumnDescription, describe
from ...table.numbers import number_dtype
from ...table.paimon.data_files import holds_descriptor
from ..commits import fields

_AXES = ["height", "width", "channels"]
_MOST_NUMBERS = 1 << 27  # in one value
_SINGLE = (1,)  # the shape that LeRobot gives one number or one text
_PLAIN_DTYPES = {pa.string(): "string", pa.binary(): "bytes", pa.large_binary(): "bytes"}


def _plain(value: Any) -> Any:
    """Numbers of any kind as an array, which may still be the caller's memory."""
    if isinstance(value, str):
        return value
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, torch.Tensor):
        if value.dtype == torch.bfloat16:
            value = value.float()
        return value.numpy(force=True)
    try:
        array = np.asarray(value)
    except ValueError:  # lists of unequal lengths
        return value
    if array.dtype.kind in "biuf":
        return array
    return value


def _spelled(value: object) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.dtype.name} {value.shape}"
    return f"a {type(value).__name__}"


def _is_rgb(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.shape[2:] == (3,)


@dataclass(frozen=True)
class ColumnKind:
    field: pa.Field
    dtype: str  # one of `NUMBERS` or `CAMERAS`; "string", "bytes"; or "other" for any further Arrow type
    shape: tuple[int, ...]

    @classmethod
    def new(cls, name: str, value: Any, is_video: bool, names: Sequence[str] | None) -> ColumnKind:
        """Of a column that the table lacks, from its first value."""
        value = _plain(value)
        dtype, shape = _dtype_and_shape(name, value, is_video)
        if dtype in CAMERAS:
            names = _AXES
        if names is not None and dtype in NUMBERS and len(names) != math.prod(shape):
            raise ArgumentError(
                f'names["{name}"] has {len(names)} names, but the value is {_spelled(value)}.',
                remedy="Give one name for each number.",
            )

        stored_dtype = "image" if dtype == "bytes" else dtype
        stored_shape = () if shape == _SINGLE else shape
        field = fields.field_of(name, stored_dtype, stored_shape, describe("LeRobot", dtype, shape, names))
        return cls(field.with_nullable(True), dtype, shape)

    @classmethod
    def of(cls, field: pa.Field, value: Any, is_video: bool) -> ColumnKind:
        """Of a column that the table has. What its description does not say comes from the value."""
        value_shape = getattr(_plain(value), "shape", ())
        described = fields.described(field) or ColumnDescription("", [], None)
        if field.type == pa.large_binary() and described.dtype != "bytes":
            shape = _picture_shape(described) or value_shape
            return cls(field, "video" if is_video else "image", tuple(shape))

        stored_dtype = number_dtype(field.type)
        item_type, sizes = _axes_of(field.type)
        is_number = pa.types.is_integer(item_type) or pa.types.is_floating(item_type) or pa.types.is_boolean(item_type)
        if stored_dtype is None or not is_number:
            return cls(field, _PLAIN_DTYPES.get(field.type, "other"), _SINGLE)

        dtype = described.dtype
        if dtype not in NUMBERS:
            dtype = np.dtype(stored_dtype).name
        own_sizes = [*value_shape, *(1 for _ in sizes)]  # a value may lack axes of length one
        shape = described.shape or [size or own for size, own in zip(sizes, own_sizes, strict=False)]
        return cls(field, dtype, tuple(shape) or _SINGLE)

    @property
    def feature(self) -> dict[str, Any]:
        """Its entry in LeRobot's info."""
        described = fields.described(self.field)
        return {"dtype": self.dtype, "shape": list(self.shape), "names": described.names if described else None}

    def checked(self, given: Any, copy_picture: Callable[[np.ndarray], np.ndarray] = np.ndarray.copy) -> Any:
        """A copy of the value that nothing else refers to."""
        if self.dtype == "other":
            return self._checked_arrow(given)
        value = _plain(given)
        if isinstance(value, np.ndarray):
            if self.dtype in NUMBERS and (value.shape or _SINGLE) == self.shape:
                return self._checked_numbers(value)
            if self.dtype in CAMERAS and self._takes_picture(value):
                return copy_picture(value)
        elif isinstance(value, str) and self.dtype == "string":
            return self._checked_text(value)
        elif isinstance(value, bytes) and self.dtype in ("bytes", "image"):
            return self._checked_bytes(value)

        wanted = {"string": "text", "bytes": "bytes"}.get(self.dtype, f"{self.dtype} {self.shape}")
        raise ArgumentError(
            f"{self.field.name!r} is {_spelled(value)}, but its column holds {wanted}.",
            remedy=f"Give {self._wanted_value()}, or use another name.",
        )

    def _wanted_value(self) -> str:
        if self.dtype not in CAMERAS:
            return "such a value"
        dtypes = "uint8 (0 to 255)"
        if self.dtype == "image":
            dtypes += " or uint16"
        return f"a {dtypes} array of that shape, with the channels last"

    def _checked_arrow(self, given: Any) -> pa.Array:
        try:
            return pa.array([given], self.field.type)
        except (pa.ArrowException, TypeError, ValueError) as error:
            raise ArgumentError(
                f"{self.field.name!r} is not of its column's type {self.field.type}: {error}.",
                remedy="Give such a value, or use another name.",
            ) from None

    def _checked_text(self, text: str) -> str:
        if not text.isascii() and text != text.encode(errors="replace").decode():
            raise ArgumentError(
                f"{self.field.name!r} has characters that UTF-8 cannot hold.", remedy="Take them out, or give bytes."
            )
        return text

    def _checked_bytes(self, value: bytes) -> bytes:
        if holds_descriptor(pa.array([value[:16]])):
            raise ArgumentError(
                f"{self.field.name!r} starts like a Paimon descriptor of another file, and cannot be stored.",
                remedy="Give the bytes of that file instead.",
            )
        return value

    def _takes_picture(self, value: np.ndarray) -> bool:
        if self.shape not in (value.shape, (*value.shape, 1)):
            return False
        if self.dtype == "video":
            return _is_rgb(value)
        return value.dtype.name in ("uint8", "uint16") and value.ndim in (2, 3)  # which a PNG holds

    def _checked_numbers(self, value: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            stored = value.astype(self.dtype)
        if stored.dtype.kind == "f":  # which may round, but not overflow
            is_held = value.dtype == stored.dtype or (np.isinf(stored) == np.isinf(value)).all()
        else:
            is_held = (stored == value).all()
        is_too_large = self.dtype == "uint64" and stored.max() >= 2**63  # for Paimon, whose integers are signed
        if not is_held or is_too_large:
            raise ArgumentError(
                f"{self.field.name!r} has a value that {self.dtype} cannot hold.",
                remedy="A column keeps the type of its first value, so give that as a float if later ones are.",
            )
        return stored.reshape(self.shape)

    def to_arrow(self, values: list[Any]) -> pa.Array:
        """Of values from `checked`."""
        if self.dtype == "other":
            return pa.concat_arrays(values)
        if self.dtype not in NUMBERS:
            return pa.array(values, self.field.type)
        stacked = np.stack(values)
        if not pa.types.is_nested(self.field.type):
            stacked = stacked[:, 0]
        return fields.to_arrow(stacked, self.dtype).cast(self.field.type)


def _dtype_and_shape(name: str, value: Any, is_video: bool) -> tuple[str, tuple[int, ...]]:
    """Of a new column with that first value."""
    if _is_rgb(value) and value.size:
        return "video" if is_video else "image", value.shape
    if is_video:
        raise ArgumentError(
            f"{name!r} is in videos=, so it must be a uint8 (H, W, 3) array, not {_spelled(value)}.",
            remedy="Give such a picture, or leave it out of videos=.",
        )
    if isinstance(value, str):
        return "string", _SINGLE
    if isinstance(value, bytes):
        return "bytes", _SINGLE
    if isinstance(value, np.ndarray) and value.dtype.name in NUMBERS and 0 < value.size <= _MOST_NUMBERS:
        return value.dtype.name, value.shape or _SINGLE
    raise ArgumentError(
        f"{name!r} is {_spelled(value)}.",
        remedy=(
            f"Give a number, text, bytes, or an array or tensor of 1 to {_MOST_NUMBERS:,} numbers. The parts of a "
            "dict each need a name of their own."
        ),
    )


def _picture_shape(described: ColumnDescription) -> list[int]:
    """With the channels last, as pictures are given."""
    shape = described.shape
    first_axis = next(iter(described.names or [""]))
    if len(shape) == 3 and first_axis in ("channel", "channels"):
        return [*shape[1:], shape[0]]
    return shape


def _axes_of(kind: pa.DataType) -> tuple[pa.DataType, list[int | None]]:
    """The type inside some lists, and the size of each list that has a fixed one."""
    sizes = []
    while hasattr(kind, "value_type"):
        sizes.append(getattr(kind, "list_size", None))
        kind = kind.value_type
    return kind, sizes


def png_of(picture: np.ndarray | bytes) -> bytes:
    if isinstance(picture, bytes):
        return picture
    return bytes(imagecodecs.png_encode(picture, level=1))
