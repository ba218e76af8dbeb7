"""Encodes frames again without loss, for a cut that a video's packets do not allow, or to turn them upright."""

from __future__ import annotations

from collections.abc import Iterator
from fractions import Fraction
from itertools import chain
from typing import IO, Any, NamedTuple

import numpy as np

from ... import runtime
from ..options import BadValue
from ..pixels import orient
from . import require_av
from .containers import Converter, pixel_format_for

_X264 = {"qp": "0", "g": "10", "preset": "veryfast"}
_X265 = {"x265-params": "lossless=1:keyint=10:open-gop=0:bframes=0:log-level=none", "preset": "veryfast"}
_COLOUR_TAGS = ("color_range", "colorspace", "color_primaries", "color_trc")
# Those whose planes give the same colours whether they are turned before or after the conversion to RGB.
_TURNABLE = ("yuv420p", "yuvj420p", "yuv444p", "yuvj444p")


class Frame(NamedTuple):
    decoded: Any  # PyAV's
    orientation: int  # as in EXIF

    @property
    def size(self) -> tuple[int, int]:
        """The height and the width when it is upright."""
        height, width = self.decoded.height, self.decoded.width
        return (width, height) if self.orientation > 4 else (height, width)


def encode(file: IO[bytes], frames: Iterator[Frame], rate: Fraction, is_one_video: bool) -> None:
    """The planes of one video stay as they are if the encoder takes them. Anything else goes through RGB."""
    av, converter, first = require_av(), Converter(), next(frames)
    is_deep = max(component.bits for component in first.decoded.format.components) > 8
    codec, options = ("libx265", _X265) if is_deep else ("libx264", _X264)
    keeps_planes = is_one_video and _can_keep_planes(first, codec)
    if keeps_planes:
        layout = first.decoded.format.name
    elif is_deep:
        layout = pixel_format_for(first.decoded)
    else:
        codec, layout = "libx264rgb", "rgb24"
    if not _takes(codec, layout):
        raise BadValue(f"it needs encoding, and no encoder here keeps {layout}. Export whole, upright episodes")

    with av.open(file, "w", format="mp4") as output:
        height, width = first.size
        stream = output.add_stream(codec, rate, options=options, width=width, height=height, pix_fmt=layout)
        for tag in _COLOUR_TAGS if keeps_planes else ():
            setattr(stream.codec_context, tag, getattr(first.decoded, tag, getattr(stream.codec_context, tag)))
        for number, frame in enumerate(chain([first], frames)):
            runtime.check()
            upright = _with_turned_planes(frame) if keeps_planes else _through_pixels(frame, converter, layout)
            upright.pts, upright.time_base = number, 1 / rate
            upright.pict_type = av.video.frame.PictureType.NONE
            _mux(output, stream.encode(upright))
        _mux(output, stream.encode())


def _takes(codec: str, layout: str) -> bool:
    return layout in [each.name for each in require_av().Codec(codec, "w").video_formats]


def _can_keep_planes(frame: Frame, codec: str) -> bool:
    layout = frame.decoded.format.name
    if not _takes(codec, layout):
        return False
    if frame.orientation != 1 and layout not in _TURNABLE:
        return False
    is_even = all(side % 2 == 0 for side in frame.size)
    return codec == "libx265" or (is_even and layout.startswith("yuv"))


def _with_turned_planes(frame: Frame) -> Any:
    source = frame.decoded
    if frame.orientation == 1:
        return source
    height, width = frame.size
    turned = require_av().VideoFrame(width, height, source.format.name)
    turned.colorspace, turned.color_range = source.colorspace, source.color_range
    for old, new in zip(source.planes, turned.planes, strict=True):
        _values_of(new)[:] = orient(_values_of(old), frame.orientation)
    return turned


def _values_of(plane: Any) -> np.ndarray:
    """A view of a plane of 8 bits, without the padding after each row."""
    return np.frombuffer(plane, np.uint8).reshape(plane.height, plane.line_size)[:, : plane.width]


def _through_pixels(frame: Frame, converter: Converter, layout: str) -> Any:
    pixels = orient(converter.pixels(frame.decoded), frame.orientation)
    if layout == "rgb24" and pixels.dtype == np.uint8:
        pixels = pixels.repeat(3 // pixels.shape[2], axis=2)
    elif pixel_format_for(frame.decoded) != layout:
        raise BadValue("the episode has videos of different depths. Export each part of it on its own, with where=")
    elif pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    return require_av().VideoFrame.from_ndarray(np.ascontiguousarray(pixels), layout)


def _mux(output: Any, packets: list[Any]) -> None:
    for packet in packets:
        packet.duration = 1
        output.mux(packet)
