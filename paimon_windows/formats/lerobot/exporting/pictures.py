"""A look at some of an episode's pictures: they give a camera's statistics, and must all have one size."""

from __future__ import annotations

import numpy as np

from ....media.depth import DepthScale, depth_settings, has_known_scale
from ....media.options import BadValue
from .features import ExportedFeature

_FRAMES_IN_ALL, _LEAST_FRAMES, _MOST_FRAMES = 2000, 8, 32  # to look at: in all episodes, and in each
_SIDE = 64  # about as many rows and columns of each are looked at


class PictureSample:
    def __init__(self, feature: ExportedFeature, episodes: int):
        self._frames = min(max(_FRAMES_IN_ALL // episodes, _LEAST_FRAMES), _MOST_FRAMES)
        self._feature, self._depth = feature, None
        self._pixels: list[np.ndarray] = []
        self._is_depth = (settings := depth_settings(feature.described)) is not None
        if feature.dtype == "video" and has_known_scale(feature.described):
            self._depth = DepthScale.of(feature.column, feature.described, (settings or {}).get("depth_unit") or "mm")

    def places(self, length: int) -> list[int]:
        """Of the frames to look at in an episode."""
        return [int(place) for place in np.linspace(0, length - 1, min(length, self._frames)).round()]

    def require_shape(self, shape: tuple[int, ...]) -> None:
        self._feature.shape = self._feature.shape or shape
        if shape != self._feature.shape:
            raise BadValue(
                f"the frame has the shape {shape}, but the first one has {self._feature.shape}, and a LeRobot camera "
                "has only one. Export the episodes of each size into a folder of their own"
            )

    def add(self, picture: np.ndarray, bits: int = 8) -> None:
        """`(H, W, C)`. As in LeRobot, colours count from 0 to 1, depth in its unit, and other video as RGB."""
        is_colour_video = self._feature.dtype == "video" and not self._is_depth
        self.require_shape((*picture.shape[:2], 3 if is_colour_video else picture.shape[2]))
        step = max(1, max(picture.shape[:2]) // _SIDE)
        picture = picture[step // 2 :: step, step // 2 :: step] if min(picture.shape[:2]) > step else picture
        if self._depth:
            picture = self._depth(picture)
        elif is_colour_video:
            picture = picture.repeat(3 // picture.shape[2], axis=2) / (2**bits - 1)
        elif picture.dtype == np.uint8 and not self._is_depth:
            picture = picture / 255
        self._pixels.append(picture.reshape(-1, picture.shape[2], 1, 1))

    def clear(self) -> None:
        self._pixels = []

    def take(self) -> np.ndarray:
        """`(pixels, C, 1, 1)`, of the pictures since the last call."""
        pixels, self._pixels = self._pixels, []
        return np.asfortranarray(np.concatenate(pixels))  # in which a channel's sums are many times quicker
