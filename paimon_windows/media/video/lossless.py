"""Encodes frames again without loss, for a cut that a video's packets do not allow, or to turn them upright."""

from __future__ import annotations

from collections.abc import Iterator
from fractions import Fraction
from itertools import chain
from typing import IO, TYPE_CHECKING, NamedTuple

import numpy as np

from ... import runtime
from ..options import BadValue
from ..pixels import UPRIGHT, orient
from .frames import DecodedFrame, pixel_format_for
from .pyav import quieten_av1_encoder, require_av
from .unproved import require

if TYPE_CHECKING:
    import av

_X264 = {"qp": "0", "g": "10", "preset": "veryfast"}
_X265 = {"x265-params": "lossless=1:keyint=10:open-gop=0:bframes=0:log-level=none", "preset": "veryfast"}
_ENCODERS = {
    "h264": ("libx264", _X264),
    "hevc": ("libx265", _X265),
    # Only keyframes, since the frames that SVT-AV1 3.0 predicts may be off by one.
    "av1": ("libsvtav1", {"svtav1-params": "lossless=1", "g": "1", "preset": "12"}),
    "vp9": ("libvpx-vp9", {"lossless": "1", "g": "10", "cpu-used": "8"}),
}
_X265_LEAST_SIDE = 16
# FFmpeg sets its decoder up either for lossless H.264 or for the usual kind, and gets the other wrong. It does so
# again when the shape of the pixels changes. Given in x264's own parameters, the shape would cost it its losslessness.
_ALMOST_SQUARE = "4096/4095"
_COLOUR_TAGS = ("color_range", "colorspace", "color_primaries", "color_trc")
# Those whose planes give the same colours whether they are turned before or after the conversion to RGB.
_TURNABLE = ("yuv420p", "yuvj420p", "yuv444p", "yuvj444p")


class _Encoding(NamedTuple):
    codec: str
    options: dict[str, str]
    pixel_format: str
    keeps_planes: bool  # else the frames go through RGB
    container: str = "mp4"


def encode_upright(file: IO[bytes], frames: Iterator[DecodedFrame], rate: Fraction, is_one_video: bool) -> None:
    """An MP4 for any player. The planes of one video stay as they are if the encoder takes them."""
    first = next(frames)
    with_planes, through_pixels = _usual_encodings(first)
    if is_one_video and _can_keep_planes(first, with_planes):
        encoding = with_planes
    elif _is_possible(through_pixels):
        encoding = through_pixels
    else:
        raise BadValue(
            f"it needs encoding, and no encoder here keeps {through_pixels.pixel_format}",
            remedy="Export whole, upright episodes.",
        )
    _encode(file, chain([first], frames), rate, encoding)


def encode_as_stored(file: IO[bytes], frames: Iterator[DecodedFrame], rate: Fraction) -> bool:
    """For this library's reader, and without turning them. Returns whether the file is an MP4."""
    unturned = (DecodedFrame(frame.raw, UPRIGHT, frame.converter) for frame in frames)
    first = next(unturned)
    own_format = first.raw.format.name
    with_planes, through_pixels = _usual_encodings(first)
    is_grey = own_format.startswith("gray")
    if is_grey:  # which H.264 would give back in colour
        with_planes = _in_own_codec("hevc", own_format)

    is_large_enough = with_planes.codec != "libx265" or min(first.upright_size) >= _X265_LEAST_SIDE
    if is_large_enough and _can_keep_planes(first, with_planes):
        encoding = with_planes
    elif first.bits <= 8 and not is_grey:
        encoding = through_pixels
    else:
        encoding = _Encoding("ffv1", {"g": "1"}, own_format, keeps_planes=True, container="matroska")
    _encode(file, chain([first], unturned), rate, encoding)
    return encoding.container == "mp4"


def encode_in_codec(file: IO[bytes], frames: Iterator[DecodedFrame], rate: Fraction, codec: str) -> None:
    """An MP4 whose packets may lie beside those of the frames' own video. `Unproved` if its encoder cannot do that."""
    first = next(frames)
    encoding = _in_own_codec(codec, first.raw.format.name)
    require(encoding.codec in require_av().codecs_available and _can_keep_planes(first, encoding))
    if codec == "h264":
        encoding = encoding._replace(options=_X264 | {"aspect": _ALMOST_SQUARE})
    quieten_av1_encoder()
    _encode(file, chain([first], frames), rate, encoding)


def _encode(file: IO[bytes], frames: Iterator[DecodedFrame], rate: Fraction, encoding: _Encoding) -> None:
    av = require_av()
    first = next(frames)
    height, width = first.upright_size
    with av.open(file, "w", format=encoding.container) as output:
        stream = output.add_stream(
            encoding.codec, rate, options=encoding.options, width=width, height=height, pix_fmt=encoding.pixel_format
        )
        if encoding.keeps_planes:
            _copy_colour_tags(first.raw, stream.codec_context)
        for number, frame in enumerate(chain([first], frames)):
            runtime.check()
            if encoding.keeps_planes:
                upright = _with_turned_planes(frame)
            else:
                upright = _through_pixels(frame, encoding.pixel_format)
            upright.pts = number
            upright.time_base = 1 / rate
            upright.pict_type = av.video.frame.PictureType.NONE  # which leaves the choice to the encoder
            _mux(output, stream.encode(upright))
        _mux(output, stream.encode())
    file.flush()


def _in_own_codec(codec: str, pixel_format: str) -> _Encoding:
    encoder, options = _ENCODERS[codec]
    return _Encoding(encoder, options, pixel_format, keeps_planes=True)


def _usual_encodings(first: DecodedFrame) -> tuple[_Encoding, _Encoding]:
    """One that keeps the planes, and one that goes through the pixels."""
    own_format = first.raw.format.name
    if first.bits > 8:
        through_pixels = _Encoding("libx265", _X265, pixel_format_for(first.raw), keeps_planes=False)
        return _in_own_codec("hevc", own_format), through_pixels
    return _in_own_codec("h264", own_format), _Encoding("libx264rgb", _X264, "rgb24", keeps_planes=False)


def _is_possible(encoding: _Encoding) -> bool:
    formats = require_av().Codec(encoding.codec, "w").video_formats
    return any(each.name == encoding.pixel_format for each in formats)


def _can_keep_planes(frame: DecodedFrame, encoding: _Encoding) -> bool:
    if not _is_possible(encoding):
        return False
    if frame.orientation != UPRIGHT and encoding.pixel_format not in _TURNABLE:
        return False
    if encoding.codec == "libx265":
        return True
    has_even_sides = all(side % 2 == 0 for side in frame.upright_size)
    return has_even_sides and encoding.pixel_format.startswith("yuv")


def _copy_colour_tags(frame: av.VideoFrame, encoder: av.CodecContext) -> None:
    for tag in _COLOUR_TAGS:
        if hasattr(frame, tag):  # the frames of PyAV 15 lack two
            setattr(encoder, tag, getattr(frame, tag))


def _with_turned_planes(frame: DecodedFrame) -> av.VideoFrame:
    source = frame.raw
    if frame.orientation == UPRIGHT:
        return source
    height, width = frame.upright_size
    turned = require_av().VideoFrame(width, height, source.format.name)
    turned.colorspace = source.colorspace
    turned.color_range = source.color_range
    for old, new in zip(source.planes, turned.planes, strict=True):
        _values_of(new)[:] = orient(_values_of(old), frame.orientation)
    return turned


def _values_of(plane: av.video.plane.VideoPlane) -> np.ndarray:
    """A view of a plane of 8 bits, without the padding after each row."""
    return np.frombuffer(plane, np.uint8).reshape(plane.height, plane.line_size)[:, : plane.width]


def _through_pixels(frame: DecodedFrame, pixel_format: str) -> av.VideoFrame:
    pixels = frame.upright()
    is_grey = pixels.shape[2] == 1
    if pixel_format == "rgb24" and pixels.dtype == np.uint8:
        if is_grey:
            pixels = pixels.repeat(3, axis=2)
    elif pixel_format_for(frame.raw) != pixel_format:
        raise BadValue(
            "the episode has videos of different depths", remedy="Export each part of it on its own, with where=."
        )
    elif is_grey:
        pixels = pixels[..., 0]
    return require_av().VideoFrame.from_ndarray(np.ascontiguousarray(pixels), pixel_format)


def _mux(output: av.container.OutputContainer, packets: list[av.Packet]) -> None:
    for packet in packets:
        packet.duration = 1
        output.mux(packet)
