"""Pictures as a table stores them: encoded, so that they need no `decode=`, and as a rule without loss."""

from __future__ import annotations

import io
from collections.abc import Callable, Sequence
from typing import TypeVar

import imagecodecs
import numpy as np
import pyarrow as pa
import simplejpeg
import tifffile

from ... import runtime
from ...runtime import machine
from ..options import BadValue, ImageOptions
from .decoding import decode_image

T = TypeVar("T")

_JPEG = b"\xff\xd8\xff"
SIGNATURES = (_JPEG, b"\x89PNG\r\n\x1a\n")
_MOST_GROWTH = 3
_SMALL_BYTES = 16 << 10
_JPEG_QUALITY = 95  # which changes a decoded JPEG by under one level on average
LOSS_IN_PLACE_OF_JPEG = (
    f"That is lossy for a JPEG that would grow many times as PNG: it becomes one of quality {_JPEG_QUALITY}, which "
    "changes a pixel by about one level."
)


def encode(picture: np.ndarray, is_bgr: bool = False) -> bytes:
    """`(H, W, C)`: integers as PNG, at its fastest level, and floats as TIFF with Deflate, likewise."""
    if is_bgr:
        as_rgba = [2, 1, 0, 3]
        picture = picture[..., as_rgba[: picture.shape[2]]]
    picture = np.ascontiguousarray(picture, picture.dtype.newbyteorder("="))
    photometric = "rgb"
    if picture.shape[2] == 1:
        picture = picture[..., 0]
        photometric = "minisblack"
    if picture.dtype.kind == "u":
        return bytes(imagecodecs.png_encode(picture, level=1, filter=imagecodecs.PNG.FILTER.SUB))
    encoded = io.BytesIO()
    tifffile.imwrite(
        encoded,
        picture,
        photometric=photometric,
        metadata=None,
        compression="zlib",
        compressionargs={"level": 1},
        predictor=True,  # without it, smooth values such as a simulator's depth hardly shrink
        rowsperstrip=len(picture),
        maxworkers=1,
    )
    return encoded.getvalue()


def encode_in_place_of(original: bytes, picture: np.ndarray, is_bgr: bool = False) -> bytes:
    """For a picture that was made of the image `original`. As `encode`, unless a JPEG would grow many times."""
    lossless = encode(picture, is_bgr)
    suits_jpeg = original.startswith(_JPEG) and picture.dtype == np.uint8 and picture.shape[2] == 3
    if not suits_jpeg or len(lossless) <= max(_SMALL_BYTES, _MOST_GROWTH * len(original)):
        return lossless
    colours = "BGR" if is_bgr else "RGB"
    return bytes(simplejpeg.encode_jpeg(np.ascontiguousarray(picture), _JPEG_QUALITY, colours, "420", fastdct=False))


def decoded(image: bytes) -> np.ndarray:
    """`(H, W, C)`, or a `ValueError`."""
    try:
        return decode_image(image, ImageOptions())
    except BadValue as fault:
        raise ValueError(f"has a picture that is damaged: {fault.cause}") from None


def column_of(make: Callable[[T], bytes], items: Sequence[T]) -> pa.Array:
    """An image for each item, made on all cores."""
    images = runtime.each(make, items, machine.cores(), "Encoding", 0, timed=False)
    return pa.array(images, pa.large_binary())
