"""What `EpisodeWriter.add_frame` is given for one column: its kind, the check of each value, and its stored form."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import imagecodecs
import numpy as np
import pyarrow as pa
import torch

from ...errors import ArgumentError
from ...table.numbers import number_dtype
from ...table.paimon.data_files import holds_descriptor
from ..appends import fields

_AXES = ["height", "width", "channels"]
_MOST_NUMBERS = 1 << 27  # in one value


def _plain(value: Any) -> Any:
    """Numbers of any kind as an array, which may still be the caller's memory."""
    if isinstance(value, str):
        return value
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, torch.Tensor):
        return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
    try:
        return array if (array := np.asarray(value)).dtype.kind in "biuf" else value
    except ValueError:  # lists of unequal lengths
        return value


def _spelled(value: Any) -> str:
    return f"{value.dtype.name} {value.shape}" if isinstance(value, np.ndarray) else f"a {type(value).__name__}"


@dataclass(frozen=True)
class ColumnKind:
    field: pa.Field
    dtype: str  # one of `fields.NUMBERS` or `fields.CAMERAS`; "string", "bytes"; or "other" for any further Arrow type
    shape: tuple[int, ...]

    @classmethod
    def new(cls, name: str, value: Any, is_video: bool, names: Sequence[str] | None) -> ColumnKind:
        """Of a column that the table lacks, from its first value."""
        value = _plain(value)
        is_array = isinstance(value, np.ndarray)
        if is_array and value.dtype == np.uint8 and value.ndim == 3 and value.shape[2] == 3 and value.size:
            dtype, shape, names = "video" if is_video else "image", value.shape, _AXES
        elif is_video:
            raise ArgumentError(
                f"{name!r} is in videos=, so it must be a uint8 (H, W, 3) array, not {_spelled(value)}."
            )
        elif isinstance(value, str | bytes):
            dtype, shape = "string" if isinstance(value, str) else "bytes", (1,)
        elif is_array and value.dtype.name in fields.NUMBERS and 0 < value.size <= _MOST_NUMBERS:
            dtype, shape = value.dtype.name, value.shape or (1,)
        else:
            raise ArgumentError(
                f"{name!r} is {_spelled(value)}.",
                remedy=(
                    f"Give a number, text, bytes, or an array or tensor of 1 to {_MOST_NUMBERS:,} numbers. The parts "
                    "of a dict each need a name of their own."
                ),
            )
        if names is not None and dtype in fields.NUMBERS and len(names) != math.prod(shape):
            raise ArgumentError(f'names["{name}"] has {len(names)} names, but the value is {_spelled(value)}.')
        stored = "image" if dtype == "bytes" else dtype, () if shape == (1,) else shape
        field = fields.field_of(name, *stored, fields.describe("LeRobot", dtype, shape, names))
        return cls(field.with_nullable(True), dtype, shape)

    @classmethod
    def of(cls, field: pa.Field, value: Any, is_video: bool) -> ColumnKind:
        """Of a column that the table has. What its description does not say comes from the value."""
        value, (dtype, shape, names) = _plain(value), fields.described(field) or (None, None, None)
        if field.type == pa.large_binary() and dtype != "bytes":
            has_channels_first = shape and len(shape) == 3 and (names or [""])[0] in ("channel", "channels")
            shape = [*shape[1:], shape[0]] if shape and has_channels_first else shape
            return cls(field, "video" if is_video else "image", tuple(shape or getattr(value, "shape", ())))
        if (stored := number_dtype(field.type)) is not None:
            kind, axes = field.type, list[Any]()
            while pa.types.is_nested(kind):
                kind, axes = kind.value_type, [*axes, getattr(kind, "list_size", None)]
            own = (getattr(value, "shape", ()) + (1,) * len(axes))[: len(axes)]
            shape = shape or [size or other for size, other in zip(axes, own, strict=True)]
            if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
                return cls(field, dtype if dtype in fields.NUMBERS else np.dtype(stored).name, tuple(shape or (1,)))
        simple = {pa.string(): "string", pa.binary(): "bytes", pa.large_binary(): "bytes"}
        return cls(field, simple.get(field.type, "other"), (1,))

    @property
    def feature(self) -> dict[str, Any]:
        """Its entry in LeRobot's info."""
        return {
            "dtype": self.dtype,
            "shape": list(self.shape),
            "names": (fields.described(self.field) or [None] * 3)[2],
        }

    def checked(self, given: Any) -> Any:
        """A copy of the value that nothing else refers to."""
        value, name = _plain(given), self.field.name
        if self.dtype == "other":
            try:
                return pa.array([given], self.field.type)
            except (pa.ArrowException, TypeError, ValueError) as error:
                raise ArgumentError(f"{name!r} is not of its column's type {self.field.type}: {error}.") from None
        if isinstance(value, str) and self.dtype == "string":
            if not value.isascii() and value != value.encode(errors="replace").decode():
                raise ArgumentError(f"{name!r} has characters that UTF-8 cannot hold.")
            return value
        if isinstance(value, bytes) and self.dtype in ("bytes", "image"):
            if holds_descriptor(pa.array([value[:16]])):
                raise ArgumentError(f"{name!r} starts like a Paimon descriptor of another file, and cannot be stored.")
            return value
        if isinstance(value, np.ndarray) and self.dtype in fields.CAMERAS:
            is_picture = value.dtype == np.uint8 and value.shape[2:] == (3,)
            holds_as_png = value.dtype.name in ("uint8", "uint16") and value.ndim in (2, 3)
            fits = self.shape in (value.shape, (*value.shape, 1))
            if fits and (is_picture if self.dtype == "video" else holds_as_png):
                return value.copy()
        elif isinstance(value, np.ndarray) and self.dtype in fields.NUMBERS and (value.shape or (1,)) == self.shape:
            with np.errstate(all="ignore"):
                stored = value.astype(self.dtype)
            is_rounded = stored.dtype.kind == "f" and (
                value.dtype == stored.dtype or (np.isinf(stored) == np.isinf(value)).all()
            )
            if is_rounded or ((stored == value).all() and (self.dtype != "uint64" or stored.max() < 2**63)):
                return stored.reshape(self.shape)
            raise ArgumentError(
                f"{name!r} has a value that {self.dtype} cannot hold. A column keeps the type of its first value, so "
                "give that as a float if later ones are."
            )
        wanted = {"string": "text", "bytes": "bytes"}.get(self.dtype, f"{self.dtype} {self.shape}")
        raise ArgumentError(f"{name!r} is {_spelled(value)}, but its column holds {wanted}.")

    def to_arrow(self, values: list[Any]) -> pa.Array:
        """Of values from `checked`."""
        if self.dtype == "other":
            return pa.concat_arrays(values)
        if self.dtype in fields.NUMBERS:
            stacked = np.stack(values)
            stored = fields.to_arrow(stacked if pa.types.is_nested(self.field.type) else stacked[:, 0], self.dtype)
            return stored.cast(self.field.type)
        return pa.array(values, self.field.type)


def png_of(picture: np.ndarray | bytes) -> bytes:
    return picture if isinstance(picture, bytes) else bytes(imagecodecs.png_encode(picture, level=1))
