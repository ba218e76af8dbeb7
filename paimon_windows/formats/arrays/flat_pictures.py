"""Finds the shape of raw pixels that a file has as a mere list of bytes, as some cameras of RoboMIND do."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

_CAMERA_SIZES = ((240, 320), (240, 424), (360, 640), (480, 640), (480, 848), (540, 960), (720, 1280), (1080, 1920))
_CLEARLY_SMOOTHER = 0.7


class PixelLayout(NamedTuple):
    dtype: str
    height: int
    width: int
    channels: int

    @property
    def line_bytes(self) -> int:
        return self.width * self.channels * np.dtype(self.dtype).itemsize


def layout_of(data: bytes, name: str) -> PixelLayout | None:
    """None unless the name says what a pixel is, and that leaves a usual camera's number of them."""
    if "depth" in name.lower():
        pixels = [("uint16", 1), ("uint8", 1)]
    elif any(word in name.lower() for word in ("rgb", "bgr", "color", "colour")):
        pixels = [("uint8", 3)]
    else:
        return None
    sizes = [*_CAMERA_SIZES, *((width, height) for height, width in _CAMERA_SIZES)]
    layouts = [PixelLayout(dtype, *size, channels) for size in sizes for dtype, channels in pixels]
    fitting = [layout for layout in layouts if layout.height * layout.line_bytes == len(data)]
    if not fitting:
        return None

    # With the right width, each line of a picture is like the next.
    roughness = {layout: _roughness(data, layout) for layout in fitting}
    smoothest = min(fitting, key=roughness.__getitem__)
    if roughness[smoothest] < _CLEARLY_SMOOTHER * roughness[fitting[0]]:
        return smoothest
    return fitting[0]


def _roughness(data: bytes, layout: PixelLayout) -> float:
    lines = np.frombuffer(data, np.uint8).reshape(layout.height, layout.line_bytes).astype(np.int16)
    return float(np.abs(np.diff(lines, axis=0)).mean())
