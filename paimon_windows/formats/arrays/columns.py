"""What an array holds, and its values as a column. Cameras become images, so that they need no `decode=`."""

from __future__ import annotations

import io
import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from PIL import Image

from ...media.images.encoding import SIGNATURES, column_of, encode, encode_in_place_of
from ...table.column_descriptions import NUMBERS, describe
from ...table.paimon.data_files import holds_descriptor
from ...writing.commits.fields import field_of, to_arrow
from ..faults import BadInput, RefusedByLibrary, decoded_picture, library_call
from .flat_pictures import layout_of
from .tree import Array

_PIXELS = ("uint8", "uint16", "float16", "float32", "float64")
_LEAST_SIDE = 16  # of an array that is taken for a picture, unless it is 8-bit RGB
_CHANNELS = (1, 3, 4)


@dataclass(frozen=True)
class Content:
    """What each frame of a dataset is. Equal contents make one column."""

    kind: str  # "numbers", "text", "bytes", "pixels", "flat" for pixels in a list of bytes, or "encoded"
    dtype: str
    shape: tuple[int, ...]  # of pictures: height, width and channels
    has_channels_first: bool = False

    def __str__(self) -> str:
        if self.kind in ("text", "bytes"):
            return self.kind
        return f"{self.kind} {self.dtype} {self.shape}"

    @property
    def is_camera(self) -> bool:
        return self.kind in ("pixels", "flat", "encoded")

    @property
    def has_colours(self) -> bool:
        return self.is_camera and self.shape[2] >= 3

    @property
    def row_bytes(self) -> int:
        if self.kind == "text":
            return 256  # a guess
        if self.kind == "bytes":
            return 1 << 20  # another
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def field(self, name: str, origin: str) -> pa.Field:
        dtype = stated = self.dtype
        if self.kind == "bytes":
            dtype = "image"  # which is a BLOB
        if self.is_camera:
            dtype = stated = "image"
            if self.dtype != "uint8":
                stated = f"image_{self.dtype}"
        return field_of(name, dtype, self.shape, describe(origin, stated, self.shape))

    def convert(self, values: np.ndarray, is_bgr: bool) -> pa.Array:
        """Some rows of the dataset, as a column. A `BadInput` says what is wrong with them."""
        if self.kind == "numbers":
            return _numbers(values, self.dtype)
        if self.kind == "text":
            return _texts(values)
        if self.kind == "bytes":
            return _plain_bytes(values)
        is_swapped = is_bgr and self.has_colours
        if self.kind == "flat":
            return column_of(partial(encode, is_bgr=is_swapped), list(map(self._unflattened, values)))
        if self.kind == "pixels":
            if self.has_channels_first:
                pictures = np.moveaxis(values, 1, -1)
            else:
                pictures = values.reshape(-1, *self.shape)
            return column_of(partial(encode, is_bgr=is_swapped), list(pictures))
        if is_swapped:
            return column_of(_with_channels_swapped, list(values))
        return pa.array(list(map(_unpadded, values)), pa.large_binary())

    def _unflattened(self, value: bytes | np.ndarray) -> np.ndarray:
        data = bytes(value)
        if len(data) != self.row_bytes:
            raise BadInput(f"has a frame of {len(data):,} bytes, unlike its first, which has {self.row_bytes:,}")
        return np.frombuffer(data, np.dtype(self.dtype).newbyteorder("<")).reshape(self.shape)


TEXT = Content("text", "string", ())


def _plain_bytes(values: np.ndarray) -> pa.Array:
    column = pa.array(list(map(bytes, values)), pa.large_binary())
    if holds_descriptor(column):
        raise BadInput("holds a Paimon descriptor of another file")
    return column


def _numbers(values: np.ndarray, dtype: str) -> pa.Array:
    try:
        return to_arrow(values, dtype)
    except ValueError as fault:  # a number that the column's type cannot hold
        raise BadInput(str(fault)) from None


def _texts(values: np.ndarray) -> pa.Array:
    try:
        return pa.array(values.reshape(-1).tolist(), pa.binary()).cast(pa.string())
    except (UnicodeError, pa.ArrowException):
        raise BadInput("holds bytes that are neither UTF-8 text nor JPEG or PNG images") from None


def _with_channels_swapped(value: bytes | np.ndarray) -> bytes:
    image = _unpadded(value)
    return encode_in_place_of(image, decoded_picture(image), is_bgr=True)


def content_of(name: str, array: Array, first_row: int) -> Content | None:
    """None if no column can hold it. An array without axes is one value for all frames."""
    shape = array.shape[1:]
    encoded = _encoded_content(array, first_row)
    if encoded is not None:
        return encoded
    if array.holds == "bytes" and len(array.shape) == 1:
        return _content_of_bytes(name, array, first_row)
    if array.holds == "text":
        if array.has_one_value_per_row:
            return TEXT
        return None
    if array.dtype.name not in NUMBERS or 0 in shape:
        return None
    return _pixel_content(array.dtype.name, shape) or Content("numbers", array.dtype.name, shape)


def _content_of_bytes(name: str, array: Array, first_row: int) -> Content:
    layout = None
    if first_row < array.shape[0]:
        layout = layout_of(bytes(array.read(first_row, first_row + 1)[0]), name)
    if layout is None:
        return Content("bytes", "bytes", ())
    return Content("flat", layout.dtype, (layout.height, layout.width, layout.channels))


def _encoded_content(array: Array, first_row: int) -> Content | None:
    """None unless that row is a JPEG or a PNG."""
    shape = array.shape[1:]
    if shape:
        holds_bytes = array.dtype == np.uint8 and len(shape) == 1
    else:
        holds_bytes = array.holds != "numbers"
    if not holds_bytes or not array.shape or array.shape[0] <= first_row:
        return None
    first = array.read(first_row, first_row + 1)[0]
    if isinstance(first, str):
        return None
    data = bytes(first)
    if not data.startswith(SIGNATURES):
        return None
    try:
        with library_call():
            image = Image.open(io.BytesIO(data), formats=("JPEG", "PNG"))
    except RefusedByLibrary:
        signature_is_chance = array.dtype == np.uint8 and shape[0] <= 64
        if signature_is_chance:
            return None
        raise BadInput("starts like an image in frame 0, but is none") from None
    with image:
        depth = "uint16" if image.mode.startswith("I") else "uint8"
        return Content("encoded", depth, (image.height, image.width, len(image.getbands())))


def _pixel_content(dtype: str, shape: tuple[int, ...]) -> Content | None:
    """None unless frames of that type and shape look like pictures."""
    if dtype not in _PIXELS or len(shape) not in (2, 3):
        return None
    if len(shape) == 2:
        shape = (*shape, 1)
    height, width, channels = shape
    is_8_bit_rgb = dtype == "uint8" and channels == 3
    if channels in _CHANNELS and (min(height, width) >= _LEAST_SIDE or is_8_bit_rgb):
        return Content("pixels", dtype, shape)
    channels, height, width = shape
    if channels in _CHANNELS and min(height, width) >= _LEAST_SIDE:
        return Content("pixels", dtype, (height, width, channels), has_channels_first=True)
    return None


def _unpadded(value: bytes | np.ndarray) -> bytes:
    """An image without the zeros that fill up its row. Neither JPEG nor PNG ends in a zero of its own.

    ALOHA's `compress_len` has the lengths, but does not say which camera each is of.
    """
    image = bytes(value).rstrip(b"\0")
    if not image.startswith(SIGNATURES):
        raise BadInput("has a frame that is no JPEG or PNG, unlike its first")
    return image
