"""What an array holds, and its values as a column. Cameras become images, so that they need no `decode=`."""

from __future__ import annotations

import io
import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

from ...media.images.encoding import SIGNATURES, column_of, decoded, encode
from ...writing.appends.fields import NUMBERS, describe, field_of, to_arrow
from .tree import Array

_PIXELS = ("uint8", "uint16", "float16", "float32", "float64")
_LEAST_SIDE = 16  # of an array that is taken for a picture, unless it is 8-bit RGB
_CHANNELS = (1, 3, 4)


@dataclass(frozen=True)
class Content:
    """What each frame of a dataset is. Equal contents make one column."""

    kind: str  # "numbers", "text", "pixels", or "encoded" for JPEG or PNG
    dtype: str
    shape: tuple[int, ...]  # of pictures: height, width and channels
    has_channels_first: bool = False

    def __str__(self) -> str:
        return "text" if self.kind == "text" else f"{self.kind} {self.dtype} {self.shape}"

    @property
    def is_camera(self) -> bool:
        return self.kind in ("pixels", "encoded")

    @property
    def has_colours(self) -> bool:
        return self.is_camera and self.shape[2] >= 3

    @property
    def row_bytes(self) -> int:
        return 256 if self.kind == "text" else math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def field(self, name: str, origin: str) -> pa.Field:
        dtype = "image" if self.is_camera else self.dtype
        stated = f"{dtype}_{self.dtype}" if self.is_camera and self.dtype != "uint8" else dtype
        return field_of(name, dtype, self.shape, describe(origin, stated, self.shape))

    def convert(self, values: np.ndarray, is_bgr: bool) -> pa.Array:
        """Some rows of the dataset. A `ValueError` says what is wrong with them."""
        if self.kind == "numbers":
            return to_arrow(values, self.dtype)
        if self.kind == "text":
            try:
                return pa.array(values.reshape(-1).tolist(), pa.binary()).cast(pa.string())
            except (UnicodeError, pa.ArrowException):
                raise ValueError("holds bytes that are neither UTF-8 text nor JPEG or PNG images") from None
        is_swapped = is_bgr and self.has_colours
        if self.kind != "encoded":
            pictures = np.moveaxis(values, 1, -1) if self.has_channels_first else values.reshape(-1, *self.shape)
            return column_of(partial(encode, is_bgr=is_swapped), list(pictures))
        if is_swapped:  # a JPEG's channels cannot be exchanged as it is, so it becomes a PNG
            return column_of(lambda value: encode(decoded(_unpadded(value)), is_bgr=True), list(values))
        return pa.array(list(map(_unpadded, values)), pa.large_binary())


def content_of(array: Array, first_row: int) -> Content | None:
    """None if no column can hold it. An array without axes is one value for all frames."""
    shape, dtype, is_text = array.shape[1:], array.dtype, array.holds == "text"
    holds_bytes = array.holds != "numbers" if not shape else (dtype == np.uint8 and len(shape) == 1)
    first = array.read(first_row, first_row + 1)[0] if holds_bytes and array.shape[:1] > (first_row,) else ""
    if not isinstance(first, str) and (first := bytes(first)).startswith(SIGNATURES):
        try:
            with Image.open(io.BytesIO(first), formats=("JPEG", "PNG")) as image:
                depth = "uint16" if image.mode.startswith("I") else "uint8"
                return Content("encoded", depth, (image.height, image.width, len(image.getbands())))
        except (OSError, Image.DecompressionBombError):
            if dtype != np.uint8 or shape[0] > 64:  # in fewer numbers, the signature is chance
                raise ValueError("starts like an image in frame 0, but is none") from None
    if is_text:
        return Content("text", "string", ()) if shape in ((), (1,)) else None
    if dtype.name not in NUMBERS or 0 in shape:
        return None
    if dtype.name in _PIXELS and len(shape) in (2, 3):
        picture = shape if len(shape) == 3 else (*shape, 1)
        if picture[2] in _CHANNELS and (min(picture[:2]) >= _LEAST_SIDE or (dtype.name, picture[2]) == ("uint8", 3)):
            return Content("pixels", dtype.name, picture)
        if picture[0] in _CHANNELS and min(picture[1:]) >= _LEAST_SIDE:
            return Content("pixels", dtype.name, (*picture[1:], picture[0]), has_channels_first=True)
    return Content("numbers", dtype.name, shape)


def _unpadded(value: Any) -> bytes:
    """Both formats end in a byte that is not zero. ALOHA's `compress_len` is no help: it does not name its cameras."""
    image = bytes(value).rstrip(b"\0")
    if not image.startswith(SIGNATURES):
        raise ValueError("has a frame that is no JPEG or PNG, unlike its first")
    return image
