"""What an HDF5 dataset holds, and its values as a column. Cameras become images, so that they need no `decode=`."""

from __future__ import annotations

import io
import math
from dataclasses import dataclass
from typing import Any

import imagecodecs
import numpy as np
import pyarrow as pa
import tifffile
from PIL import Image

from ... import tasks
from ...cache import machine
from ...writing.fields import NUMBERS, describe, field_of, to_arrow
from .files import require_h5py

_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n")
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
    def row_bytes(self) -> int:
        return 256 if self.kind == "text" else math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def field(self, name: str) -> pa.Field:
        dtype = "image" if self.is_camera else self.dtype
        stated = f"{dtype}_{self.dtype}" if self.is_camera and self.dtype != "uint8" else dtype
        return field_of(name, dtype, self.shape, describe("HDF5", stated, self.shape))

    def convert(self, values: np.ndarray) -> pa.Array:
        """Some rows of the dataset. A `ValueError` says what is wrong with them."""
        if self.kind == "numbers":
            return to_arrow(values, self.dtype)
        if self.kind == "text":
            try:
                return pa.array([each.decode() for each in values.reshape(-1).tolist()], pa.string())
            except UnicodeDecodeError:
                raise ValueError("holds bytes that are neither UTF-8 text nor JPEG or PNG images") from None
        if self.kind == "encoded":
            return pa.array([_unpadded(each) for each in values], pa.large_binary())
        pictures = np.moveaxis(values, 1, -1) if self.has_channels_first else values.reshape(-1, *self.shape)
        images = tasks.each(_encode, list(pictures), machine.cores(), "Encoding", 0, timed=False)
        return pa.array(images, pa.large_binary())


def content_of(dataset: Any) -> Content | None:
    """None if no column can hold it. A dataset without axes is one value for all frames."""
    shape, dtype = dataset.shape[1:], dataset.dtype
    ragged = require_h5py().check_vlen_dtype(dtype)
    is_text = require_h5py().check_string_dtype(dtype) is not None
    holds_bytes = (is_text or ragged == np.uint8) if not shape else (dtype == np.uint8 and len(shape) == 1)
    if holds_bytes and dataset.ndim and dataset.size and (first := bytes(dataset[0])).startswith(_SIGNATURES):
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
    if not image.startswith(_SIGNATURES):
        raise ValueError("has a frame that is no JPEG or PNG, unlike its first")
    return image


def _encode(picture: np.ndarray) -> bytes:
    """Without loss: integers as PNG, at its fastest level, and floats as TIFF."""
    picture = np.ascontiguousarray(picture, picture.dtype.newbyteorder("="))
    plane = picture[..., 0] if picture.shape[2] == 1 else picture
    if picture.dtype.kind == "u":
        return bytes(imagecodecs.png_encode(plane, level=1, filter=imagecodecs.PNG.FILTER.SUB))
    encoded = io.BytesIO()
    tifffile.imwrite(encoded, plane, photometric="minisblack" if plane.ndim == 2 else "rgb", metadata=None)
    return encoded.getvalue()
