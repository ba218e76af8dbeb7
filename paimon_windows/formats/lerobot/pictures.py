"""What a table's images are to LeRobot, which knows only depth maps, and colours of 8 bits."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ...media.options import BadValue
from .features import Feature

WHITE = 255
_DEPTH_FLAG = "is_depth_map"


def described_camera(feature: Feature, column: str, picture: np.ndarray) -> Feature:
    """By one of its pictures, `(H, W, C)` as decoded. Where the table says whether it is a depth map, that holds."""
    feature = feature.holding(picture.shape)
    info = feature.details.get("info") or {}
    is_stated = feature.is_video or feature.is_depth or _DEPTH_FLAG in info
    has_one_channel = picture.shape[2] == 1
    looks_like_depth = picture.dtype != np.uint8 or "depth" in column.lower()
    if is_stated or not (has_one_channel and looks_like_depth):
        return feature
    return replace(feature, details={**feature.details, "info": {**info, _DEPTH_FLAG: True}})


def white_of(pictures: Iterable[np.ndarray]) -> int:
    """The value of white in a colour camera, by some of its pictures. Floats count up to 1, unless one has more."""
    for picture in pictures:
        if picture.dtype.kind != "f":
            return int(np.iinfo(picture.dtype).max)
        exceeds_one = picture.max() * WHITE >= WHITE + 0.5
        if exceeds_one:
            return WHITE
    return 1


def to_eight_bits(picture: np.ndarray, white: int) -> np.ndarray:
    """Of any shape. A value that is no colour from 0 to `white` is a `BadValue`."""
    levels = np.multiply(picture, np.float32(WHITE / white), dtype=np.float32)
    np.rint(levels, out=levels)
    is_in_range = levels.min() >= 0 and levels.max() <= WHITE  # which a NaN is not
    if not is_in_range:
        raise BadValue(
            f"its values run from {picture.min():g} to {picture.max():g}, and this camera's colours from 0 to {white}",
            remedy=f"Give all its pictures as uint8, or with values from 0 to {white}.",
        )
    return levels.astype(np.uint8)
