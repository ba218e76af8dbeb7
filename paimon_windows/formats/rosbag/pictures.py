"""ROS's pictures as images that read as RGB, or as depth, without further loss. A `BadInput` names a fault."""

from __future__ import annotations

import re
import struct
from typing import Any

import numpy as np

from ...media.images.encoding import SIGNATURES, encode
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
_DEPTH_HEADER = struct.Struct("<iff")  # a format, and the two numbers by which inverse depth is quantised


def has_unknown_order(message: Any) -> bool:
    """OpenCV's names of types say how many channels there are, but not what they are."""
    found = _OPENCV.fullmatch(getattr(message, "encoding", ""))
    return bool(found and found[2] in ("3", "4"))


def image_of(message: Any, channels: str | None) -> bytes:
    """`channels` is their order, where the message does not name it."""
    if hasattr(message, "format"):
        return _compressed(message)
    return _raw(message, channels)


def _raw(message: Any, channels: str | None) -> bytes:
    name = message.encoding.lower()
    if name in (*_LUMA_FIRST, *_CHROMA_FIRST):
        pairs = _pixels(message, "u1", 2)
        if name in _CHROMA_FIRST:
            pairs = pairs[..., ::-1]
        return _converted(pairs, "yuyv422")

    named = _NAMED.fullmatch(name)
    if named:
        layout, bits = named.groups()
        dtype = f"u{int(bits) // 8}"
        if layout in _CHANNEL_COUNTS:
            pixels = _pixels(message, dtype, _CHANNEL_COUNTS[layout])
            return encode(pixels, is_bgr=layout.startswith("bgr"))
        if bits == "8":  # a Bayer mosaic
            return _converted(_pixels(message, dtype, 1)[..., 0], name)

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


def _converted(pixels: np.ndarray, layout: str) -> bytes:
    av = require_av()
    pixels = np.ascontiguousarray(pixels)
    with library_call():
        rgb = av.VideoFrame.from_ndarray(pixels, layout).to_ndarray(format="rgb24")
    return encode(rgb)


def _compressed(message: Any) -> bytes:
    """image_transport spells `format` as in "rgb8; jpeg compressed bgr8", where the last is what OpenCV was given."""
    data: bytes = message.data.tobytes()
    stated = message.format.lower()
    if "compresseddepth" in stated:
        return _compressed_depth(data, message.format)
    if not data.startswith((*SIGNATURES, b"II*\0", b"MM\0*", b"RIFF", b"BM")):
        raise BadInput(f"its format is {message.format!r}, and its data is no JPEG, PNG, TIFF, WebP or BMP image")
    if "compressed rgb" in stated:  # OpenCV took that for BGR
        picture = decoded_picture(data)
        if picture.shape[2] >= 3:
            return encode(picture, is_bgr=True)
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
