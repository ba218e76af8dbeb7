"""ROS's pictures as images that read as RGB, or as depth. A `BadInput` names a fault."""

from __future__ import annotations

import re
import struct
from typing import Any, NamedTuple

import numpy as np

from ...media.images.encoding import SIGNATURES, encode, encode_in_place_of
from ...media.video import require_av
from ..faults import BadInput, decoded_picture, library_call

RAW = "sensor_msgs/msg/Image"
COMPRESSED = "sensor_msgs/msg/CompressedImage"
_NAMED = re.compile(r"(mono|rgb|bgr|rgba|bgra|bayer_[rgb]{4})(8|16)")
_CHANNEL_COUNTS = {"mono": 1, "rgb": 3, "bgr": 3, "rgba": 4, "bgra": 4}
_OPENCV = re.compile(r"(8U|16U|32F|64F)C?([134]?)", re.IGNORECASE)
_OPENCV_TYPES = {"8U": "u1", "16U": "u2", "32F": "f4", "64F": "f8"}
_LUMA_FIRST = ("yuv422_yuy2", "yuyv", "yuy2")
_CHROMA_FIRST = ("yuv422", "uyvy")
_COLOUR = re.compile(r"(rgb|bgr)a?(8|16)")
_BAYER = re.compile(r"bayer_[rgb]{4}(8|16)")
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*")
_DEPTH_HEADER = struct.Struct("<iff")  # a format, and the two numbers by which inverse depth is quantised


class _Format(NamedTuple):
    """A CompressedImage's, which image_transport spells as in "rgb8; jpeg compressed bgr8"."""

    original: str  # the encoding of the camera's picture, or empty
    compressed: str  # and of what OpenCV's encoder was given, which takes any colours for BGR


def _format_of(message: Any) -> _Format:
    original, semicolon, rest = message.format.lower().partition(";")
    if not semicolon:
        return _Format("", "")
    compressed = rest.partition("compressed")[2].strip()
    if not compressed and bytes(message.data[:4]) in _TIFF_SIGNATURES:  # for these, image_transport converts nothing
        compressed = original.strip()
    return _Format(original.strip(), compressed)


def doubt_about_order(message: Any) -> str | None:
    """If the message does not settle the order of its channels: why not, as the end of a sentence."""
    if hasattr(message, "format"):
        original, compressed = _format_of(message)
        is_image = bytes(message.data[:8]).startswith(SIGNATURES)
        if is_image and _COLOUR.fullmatch(original) and not compressed:
            return (
                f"has the format {message.format!r}, for which image_transport exchanges red and blue, and other "
                "readers do not"
            )
        return None
    typed = _OPENCV.fullmatch(message.encoding)
    if typed and typed[2] in ("3", "4"):
        return f"has the encoding {message.encoding!r}, which does not name its channels"
    return None


def may_be_compressed_mosaic(message: Any) -> bool:
    if not hasattr(message, "format"):
        return False
    original, compressed = _format_of(message)
    return bool(_BAYER.fullmatch(original)) and not _COLOUR.fullmatch(compressed)


def image_of(message: Any, channels: str | None, keeps_mosaic: bool) -> bytes:
    """`channels` is their order, where the message does not name it. `keeps_mosaic` is for compressed pictures."""
    if hasattr(message, "format"):
        return _compressed(message, channels, keeps_mosaic)
    return _raw(message, channels)


def _raw(message: Any, channels: str | None) -> bytes:
    name = message.encoding.lower()
    if name in (*_LUMA_FIRST, *_CHROMA_FIRST):
        pairs = _pixels(message, "u1", 2)
        if name in _CHROMA_FIRST:
            pairs = pairs[..., ::-1]
        return encode(_converted(pairs, "yuyv422"))

    named = _NAMED.fullmatch(name)
    if named:
        layout, bits = named.groups()
        dtype = f"u{int(bits) // 8}"
        if layout in _CHANNEL_COUNTS:
            pixels = _pixels(message, dtype, _CHANNEL_COUNTS[layout])
            return encode(pixels, is_bgr=layout.startswith("bgr"))
        return encode(_demosaiced(_pixels(message, dtype, 1), layout))

    typed = _OPENCV.fullmatch(name)
    if typed:
        depth, count = typed.groups()
        pixels = _pixels(message, _OPENCV_TYPES[depth.upper()], int(count or 1))
        return encode(pixels, is_bgr=pixels.shape[2] > 1 and channels == "bgr")
    raise BadInput(f"its encoding {message.encoding!r} is not known here")


def _pixels(message: Any, dtype: str, channels: int) -> np.ndarray:
    """`(H, W, C)`, without what fills up each row to `step`."""
    kind = np.dtype(dtype).newbyteorder(">" if message.is_bigendian else "<")
    height = message.height
    used = message.width * channels * kind.itemsize
    step = message.step or used
    if not height or not 0 < used <= step or len(message.data) != height * step:
        raise BadInput(
            f"its {len(message.data):,} bytes are no {message.encoding} picture of {message.width}×{height} with rows "
            f"of {step:,} bytes"
        )
    rows = np.ascontiguousarray(message.data.reshape(height, step)[:, :used])
    return rows.view(kind).reshape(height, message.width, channels)


def _converted(pixels: np.ndarray, layout: str, target: str = "rgb24") -> np.ndarray:
    av = require_av()
    pixels = np.ascontiguousarray(pixels)
    with library_call():
        rgb: np.ndarray = av.VideoFrame.from_ndarray(pixels, layout).to_ndarray(format=target)
    return rgb


def _demosaiced(mosaic: np.ndarray, pattern: str) -> np.ndarray:
    """`pattern` is such as "bayer_rggb", and `mosaic` is `(H, W, 1)`."""
    if mosaic.dtype.itemsize == 1:
        return _converted(mosaic[..., 0], f"{pattern}8")
    return _converted(mosaic[..., 0].astype(np.uint16), f"{pattern}16le", "rgb48le")


def is_encoded_again(message: Any, channels: str | None, keeps_mosaic: bool) -> bool:
    """Whether it is a compressed picture whose colours `image_of` has to change."""
    if not hasattr(message, "format") or "compresseddepth" in message.format.lower():
        return False
    return _is_swapped(message, channels) or (may_be_compressed_mosaic(message) and not keeps_mosaic)


def _is_swapped(message: Any, channels: str | None) -> bool:
    if doubt_about_order(message):
        return channels == "bgr"
    _, compressed = _format_of(message)
    return compressed.startswith("rgb")


def _compressed(message: Any, channels: str | None, keeps_mosaic: bool) -> bytes:
    data: bytes = message.data.tobytes()
    if "compresseddepth" in message.format.lower():
        return _compressed_depth(data, message.format)
    if not data.startswith((*SIGNATURES, *_TIFF_SIGNATURES, b"RIFF", b"BM")):
        raise BadInput(f"its format is {message.format!r}, and its data is no JPEG, PNG, TIFF, WebP or BMP image")

    original, _ = _format_of(message)
    is_swapped = _is_swapped(message, channels)
    may_be_mosaic = may_be_compressed_mosaic(message) and not keeps_mosaic
    if not is_swapped and not may_be_mosaic:
        return data

    picture = decoded_picture(data)
    if may_be_mosaic and picture.shape[2] == 1:
        return encode_in_place_of(data, _demosaiced(picture, original.rstrip("0123456789")))
    if is_swapped and picture.shape[2] >= 3:
        return encode_in_place_of(data, picture, is_bgr=True)
    return data


def _compressed_depth(data: bytes, format: str) -> bytes:
    """Integers are a PNG as they are. Floats are stored as a PNG of their quantised inverses."""
    png = data
    if not data.startswith(SIGNATURES):
        png = data[_DEPTH_HEADER.size :]
    if not png.startswith(SIGNATURES):
        raise BadInput(f"its depth is in the format {format!r}, and only PNG is known here")
    if not format.lower().startswith("32f"):
        return png
    inverse = decoded_picture(png).astype(np.float32)
    _, scale, offset = _DEPTH_HEADER.unpack_from(data)
    with np.errstate(divide="ignore"):
        depth = np.float32(scale) / (inverse - np.float32(offset))
    return encode(np.where(inverse > 0, depth, np.float32("nan")))
