"""A look at some of an episode's pictures: they give a camera's statistics, and must all have one size."""

from __future__ import annotations

import numpy as np

from ....media.depth import DepthScale, depth_settings, has_known_scale
from ....media.options import BadValue
from .features import ExportedFeature

LEAVE_OUT = "Leave the episode out with --episodes or --where, or the camera with --skip (skip=)."

# How many frames are looked at: about so many in all episodes together, within these limits for each.
_FRAMES_IN_ALL = 2000
_LEAST_FRAMES = 8
_MOST_FRAMES = 32
_SIDE = 64  # about as many rows and columns of each picture are looked at


class PictureSample:
    def __init__(self, feature: ExportedFeature, episodes: int):
        self.feature = feature
        self._frames = min(max(_FRAMES_IN_ALL // episodes, _LEAST_FRAMES), _MOST_FRAMES)
        self._pixels: list[np.ndarray] = []
        self._is_colour_video = feature.declared.is_video and not feature.declared.is_depth
        self._depth_scale = None
        entry = feature.declared.entry
        if feature.declared.is_video and has_known_scale(entry):
            settings = depth_settings(entry) or {}
            self._depth_scale = DepthScale.of(feature.column, entry, settings.get("depth_unit") or "mm")

    def places(self, length: int) -> list[int]:
        """Of the frames to look at in an episode."""
        evenly_spaced = np.linspace(0, length - 1, min(length, self._frames))
        return [int(place) for place in evenly_spaced.round()]

    def require_shape(self, shape: tuple[int, ...]) -> None:
        """The first picture sets the camera's shape."""
        if not self.feature.shape:
            self.feature.shape = shape
        if shape != self.feature.shape:
            raise BadValue(
                f"the frame has the shape {shape}, but the first one has {self.feature.shape}, and a LeRobot camera "
                "has only one",
                remedy="Export the episodes of each size into a folder of their own.",
            )

    def add(self, picture: np.ndarray, bits: int = 8) -> None:
        """The picture is `(H, W, C)`."""
        height, width, channels = picture.shape
        if self._is_colour_video:
            channels = 3
        self.require_shape((height, width, channels))
        step = max(1, max(height, width) // _SIDE)
        if min(height, width) > step:
            picture = picture[step // 2 :: step, step // 2 :: step]
        self._pixels.append(self._in_lerobots_units(picture, bits).reshape(-1, channels, 1, 1))

    def _in_lerobots_units(self, picture: np.ndarray, bits: int) -> np.ndarray:
        """Colours count from 0 to 1, and depth in its own unit. Grey video counts as RGB."""
        if self._depth_scale is not None:
            return self._depth_scale(picture)
        if self._is_colour_video:
            rgb = picture.repeat(3 // picture.shape[2], axis=2)
            return rgb / (2**bits - 1)
        if picture.dtype == np.uint8 and not self.feature.declared.is_video:  # whether depth or not
            return picture / 255
        return picture

    def clear(self) -> None:
        self._pixels = []

    def take(self) -> np.ndarray:
        """`(pixels, C, 1, 1)`, of the pictures since the last call."""
        pixels = np.concatenate(self._pixels)
        self.clear()
        return np.asfortranarray(pixels)  # in which a channel's sums are many times quicker
