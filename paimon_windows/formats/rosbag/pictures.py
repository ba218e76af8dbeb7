"""ROS's pictures as images that read as RGB, or as depth, without further loss. A `ValueError` names a fault."""

from __future__ import annotations

import re
import struct
from typing import Any

import numpy as np

from ...media.images.encoding import SIGNATURES, decoded, encode
from ...media.video import require_av

RAW, COMPRESSED = "sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage"
_NAMED = re.compile(r"(mono|rgb|bgr|rgba|bgra|bayer_[rgb]{4})(8|16)")
_OPENCV = re.compile(r"(8U|16U|32F|64F)C?([134]?)", re.IGNORECASE)
_OPENCV_TYPES = {"8U": "u1", "16U": "u2", "32F": "f4", "64F": "f8"}
_LUMA_FIRST, _CHROMA_FIRST = ("yuv422_yuy2", "yuyv", "yuy2"), ("yuv422", "uyvy")
_DEPTH_HEADER = struct.Struct("<iff")  # a format, and the two numbers by which inverse depth is quantised


def has_unknown_order(message: Any) -> bool:
    """OpenCV's names of types say how many channels there are, but not what they are."""
    found = _OPENCV.fullmatch(getattr(message, "encoding", ""))
    return bool(found and found[2] in ("3", "4"))


def image_of(message: Any, channels: str | None) -> bytes:
    """`channels` is their order, where the message does not name it."""
    return _compressed(message) if hasattr(message, "format") else _raw(message, channels)


def _raw(message: Any, channels: str | None) -> bytes:
    name = message.encoding.lower()
    if name in (*_LUMA_FIRST, *_CHROMA_FIRST):
        pairs = _pixels(message, "u1", 2)
        return _converted(pairs if name in _LUMA_FIRST else pairs[..., ::-1], "yuyv422")
    if named := _NAMED.fullmatch(name):
        pixels = _pixels(
            message, f"u{int(named[2]) // 8}", len(named[1]) if named[1][0] in "rb" and "_" not in name else 1
        )
        if name.startswith("bayer") and named[2] == "8":
            return _converted(pixels[..., 0], name)
        if not name.startswith("bayer"):
            return encode(pixels, is_bgr=name.startswith("bgr"))
    if typed := _OPENCV.fullmatch(name):
        pixels = _pixels(message, _OPENCV_TYPES[typed[1].upper()], int(typed[2] or 1))
        return encode(pixels, is_bgr=pixels.shape[2] > 1 and channels == "bgr")
    raise ValueError(f"its encoding {message.encoding!r} is not known here")


def _pixels(message: Any, dtype: str, channels: int) -> np.ndarray:
    """`(H, W, C)`, without what fills up each row to `step`."""
    kind = np.dtype(dtype).newbyteorder(">" if message.is_bigendian else "<")
    height, used = message.height, message.width * channels * kind.itemsize
    step = message.step or used
    if not height or not 0 < used <= step or len(message.data) != height * step:
        raise ValueError(
            f"its {len(message.data):,} bytes are no {message.encoding} picture of {message.width}×{height} with rows "
            f"of {step:,} bytes"
        )
    rows = np.ascontiguousarray(message.data.reshape(height, step)[:, :used])
    return rows.view(kind).reshape(height, message.width, channels)


def _converted(pixels: np.ndarray, layout: str) -> bytes:
    return encode(require_av().VideoFrame.from_ndarray(np.ascontiguousarray(pixels), layout).to_ndarray(format="rgb24"))


def _compressed(message: Any) -> bytes:
    """image_transport spells `format` as in "rgb8; jpeg compressed bgr8", where the last is what OpenCV was given."""
    data, stated = message.data.tobytes(), message.format.lower()
    if "compresseddepth" in stated:
        png = data if data.startswith(SIGNATURES) else data[_DEPTH_HEADER.size :]
        if not png.startswith(SIGNATURES):
            raise ValueError(f"its depth is in the format {message.format!r}, and only PNG is known here")
        if not stated.startswith("32f"):
            return png
        _, scale, offset = _DEPTH_HEADER.unpack_from(data)
        inverse = decoded(png).astype(np.float32)
        with np.errstate(divide="ignore"):
            return encode(np.where(inverse > 0, np.float32(scale) / (inverse - np.float32(offset)), np.float32("nan")))
    if not data.startswith((*SIGNATURES, b"II*\0", b"MM\0*", b"RIFF", b"BM")):
        raise ValueError(f"its format is {message.format!r}, and its data is no JPEG, PNG, TIFF, WebP or BMP image")
    if "compressed rgb" in stated and (picture := decoded(data)).shape[2] >= 3:  # OpenCV took that for BGR
        return encode(picture, is_bgr=True)
    return data
