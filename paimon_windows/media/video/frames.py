"""A decoded frame: its pixels, its orientation and its checksum."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash

from ..options import Unreadable
from ..pixels import UPRIGHT, check_pixels, orient, swaps_sides
from .pyav import av_release, require_av

if TYPE_CHECKING:
    import av

# The signs of a display matrix's first two rows, and the EXIF orientation that does the same.
_ORIENTATIONS = {
    (1, 0, 0, 1): 1,
    (-1, 0, 0, 1): 2,
    (-1, 0, 0, -1): 3,
    (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6,
    (0, -1, -1, 0): 7,
    (0, -1, 1, 0): 8,
}
# The matrices of ITU-T H.273 that FFmpeg converts, each with the one that it reads as. Untagged video is BT.601.
_BT601 = 6
_UNSPECIFIED = 2
_MATRICES = {0: _BT601, 1: 1, _UNSPECIFIED: _BT601, 4: 4, 5: _BT601, 6: _BT601, 7: 7, 9: 9}
_OTHER_MATRICES = {8: "YCgCo", 10: "BT.2020 with constant luminance", 11: "SMPTE 2085", 14: "ICtCp"}
_FULL_RANGE = 2
_UNSPECIFIED_RANGE = 0


class DecodedFrame:
    """`raw` is PyAV's frame, and `orientation` is its video's, as in EXIF."""

    __slots__ = ("_pixels", "converter", "orientation", "raw")

    def __init__(self, raw: av.VideoFrame, orientation: int, converter: Converter):
        self.raw = raw
        self.orientation = orientation
        self.converter = converter
        self._pixels: np.ndarray | None = None

    def pixels(self) -> np.ndarray:
        """`(H, W, C)`, as they are encoded: RGB, or one channel for grey. Deep video keeps its own units."""
        if self._pixels is None:
            self._pixels = self.converter.pixels(self.raw)
        return self._pixels

    def upright(self) -> np.ndarray:
        """The pixels as a player shows them."""
        return orient(self.pixels(), self.orientation)

    @property
    def upright_size(self) -> tuple[int, int]:
        """The height and the width."""
        if swaps_sides(self.orientation):
            return self.raw.width, self.raw.height
        return self.raw.height, self.raw.width

    @property
    def bits(self) -> int:
        return _bits_of(self.raw)


class Converter:
    """Turns PyAV's frames into pixels. It belongs to one thread at a time."""

    def __init__(self) -> None:
        self._reformatter = require_av().video.reformatter.VideoReformatter()
        self._ignores_tags = av_release() < 17
        self._conversions: dict[tuple[str, int, int], dict[str, Any]] = {}  # by a frame's format and tags

    def pixels(self, frame: av.VideoFrame) -> np.ndarray:
        check_pixels(frame.height, frame.width)
        kind = (frame.format.name, frame.colorspace, frame.color_range)
        if kind not in self._conversions:
            self._conversions[kind] = {"format": pixel_format_for(frame), **self._options(frame)}
        conversion = self._conversions[kind]
        converted = self._reformatter.reformat(frame, **conversion)
        if conversion["format"] == "rgb24":
            return _rgb_of(converted)
        array: np.ndarray = converted.to_ndarray()
        return array.reshape(frame.height, frame.width, -1)

    def _options(self, frame: av.VideoFrame) -> dict[str, int]:
        layout = frame.format
        matrix = frame.colorspace
        is_yuv = len(layout.components) >= 3 and not layout.is_rgb
        if is_yuv and matrix not in _MATRICES:
            raise Unreadable(
                f"the video's colours use the matrix {_OTHER_MATRICES.get(matrix, matrix)}, which FFmpeg cannot "
                "convert to RGB",
                remedy=(
                    "Write the table again with a video in BT.601, BT.709 or BT.2020, or leave its rows out with "
                    "where=."
                ),
            )
        if not self._ignores_tags:
            return {"threads": 1}  # the loader's workers are the threads
        if not is_yuv:
            return {}
        # Before PyAV 17, a frame's tags count only if they are passed on, and differ from those of the result.
        is_full = frame.color_range == _FULL_RANGE or layout.name.startswith("yuvj")
        return {
            "src_colorspace": _MATRICES[matrix],
            "src_color_range": _FULL_RANGE if is_full else _UNSPECIFIED_RANGE,
            "dst_colorspace": _UNSPECIFIED,
        }


def _rgb_of(frame: av.VideoFrame) -> np.ndarray:
    """As `to_ndarray`, whose search among all formats takes a fiftieth of the time to decode a frame."""
    plane: Any = frame.planes[0]
    if plane.line_size < 0:  # it is stored from the bottom up
        return frame.to_ndarray()
    return np.ndarray((frame.height, frame.width, 3), np.uint8, plane, strides=(plane.line_size, 3, 1))


def _bits_of(frame: av.VideoFrame) -> int:
    layout = frame.format
    if layout.name == "yuv420p":  # most video is, and asking the components takes time
        return 8
    return int(max(component.bits for component in layout.components))


def pixel_format_for(frame: av.VideoFrame) -> str:
    """FFmpeg's name for the pixels that a `Converter` makes of it."""
    bits = _bits_of(frame)
    if frame.format.name.startswith("gray"):
        return "gray" if bits <= 8 else f"gray{bits}le"
    if bits <= 8:
        return "rgb24"
    if bits == 16:
        return "rgb48le"
    return f"gbrp{bits}le"


def orientation_of(frame: av.VideoFrame) -> int:
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return UPRIGHT
    return orientation_by(np.frombuffer(bytes(matrix), np.int32).tolist())


def orientation_by(matrix: Sequence[int]) -> int:
    """That of a display matrix as EXIF counts them, by the nearest quarter turn."""
    a, b, _, c, d = matrix[:5]
    keeps_sides = abs(a) + abs(d) >= abs(b) + abs(c)
    nearest = (a, 0, 0, d) if keeps_sides else (0, b, c, 0)
    return _ORIENTATIONS.get(tuple(np.sign(nearest).tolist()), UPRIGHT)


def matrix_for(orientation: int) -> tuple[int, ...]:
    """The display matrix of an EXIF orientation, in fixed point."""
    a, b, c, d = next(signs for signs, number in _ORIENTATIONS.items() if number == orientation)
    return a << 16, b << 16, 0, c << 16, d << 16, 0, 0, 0, 1 << 30


def checksum(pixels: np.ndarray) -> int:
    """Of a frame's pixels: positive, and within int64."""
    width = pixels.shape[1]
    return xxhash.xxh3_64_intdigest(np.ascontiguousarray(pixels).data, seed=width) >> 1 | 1
