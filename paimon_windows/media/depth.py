"""LeRobot's depth maps: what a feature's entry in `meta/info.json` says that its stored values mean."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..errors import ArgumentError
from .options import BadValue

_PER_METRE = {"m": 1, "mm": 1000}
# A video has 12-bit codes, evenly spaced from the least to the greatest depth, or in the logarithm of depth + shift.
_CODES = 4096
_PIXEL_FORMAT = "gray12le"
_VIDEO_DEFAULTS = {"video.depth_min": 0.01, "video.depth_max": 10.0, "video.shift": 3.5, "video.use_log": True}

Depth = Callable[[np.ndarray], np.ndarray]  # from a frame as it is stored. Its `repr` is part of the cache's keys


def _about(feature: Mapping[str, Any]) -> dict[str, Any]:
    return {**(feature.get("video_info") or {}), **(feature.get("info") or {})}


def depth_settings(feature: Mapping[str, Any]) -> dict[str, Any] | None:
    """What gives the stored values their meaning, or None if the feature is no depth map."""
    about = _about(feature)
    if not about.get("is_depth_map") and not about.get("video.is_depth_map"):
        return None
    return {key: about[key] for key in ("depth_unit", *_VIDEO_DEFAULTS) if key in about}


def has_known_scale(feature: Mapping[str, Any]) -> bool:
    settings = depth_settings(feature)
    if settings is None:
        return False
    if feature.get("dtype") == "video":
        return bool(_about(feature).get("video.pix_fmt", _PIXEL_FORMAT) == _PIXEL_FORMAT)
    return settings.get("depth_unit") in _PER_METRE


@dataclass(frozen=True)
class DepthScale:
    """Takes a frame as it is stored to float32 in `unit`."""

    settings: dict[str, Any]
    is_video: bool
    unit: str

    @classmethod
    def of(cls, column: str, feature: Mapping[str, Any], unit: str) -> DepthScale:
        if not has_known_scale(feature):
            raise ArgumentError(
                f"unit={unit!r} needs the scale that LeRobot records with a depth map, and the table's info has none "
                f"for column {column!r}, or one for other than 12-bit video.",
                remedy=(
                    'If the table was copied, copy the tables beside it too. Otherwise give unit="codes", and convert '
                    "the values in a transform."
                ),
            )
        return cls(depth_settings(feature) or {}, feature["dtype"] == "video", unit)

    @cached_property
    def _depth_of_code(self) -> np.ndarray:
        """In float32 and with millimetres rounded, so that it is what LeRobot gives."""
        import torch  # only here, as in `options`

        def evenly(first: float, last: float) -> torch.Tensor:
            codes = torch.arange(_CODES, dtype=torch.float32, device="cpu")
            return codes * ((last - first) / (_CODES - 1)) + first

        settings = _VIDEO_DEFAULTS | self.settings
        low = settings["video.depth_min"]
        high = settings["video.depth_max"]
        shift = settings["video.shift"]
        if settings["video.use_log"]:
            metres = evenly(math.log(low + shift), math.log(high + shift)).exp() - shift
        else:
            metres = evenly(low, high)
        metres = metres.clamp(low, high)
        if self.unit == "m":
            return metres.numpy()
        return (1000 * metres).round().clamp(0, 65535).numpy()

    def __call__(self, frame: np.ndarray) -> np.ndarray:
        if not self.is_video:
            return self._in_unit(frame.astype(np.float32))
        if frame.dtype != np.uint16 or frame.shape[2] != 1 or frame.max() >= _CODES:
            raise BadValue(
                "the video is not the 12-bit grey that its info says",
                remedy='EncodedImage(unit="codes") reads it as it is.',
            )
        return self._depth_of_code.take(frame)

    def _in_unit(self, distances: np.ndarray) -> np.ndarray:
        stored_unit = self.settings["depth_unit"]
        if stored_unit == self.unit:
            return distances
        return distances * _PER_METRE[self.unit] / _PER_METRE[stored_unit]


@dataclass(frozen=True)
class UnknownScale:
    """Refuses the frames of a video that may be codes of depth. Pictures of 8 bits cannot be, and pass."""

    def __call__(self, frame: np.ndarray) -> np.ndarray:
        if frame.dtype == np.uint16 and frame.shape[2] == 1:
            raise BadValue(
                "the video may hold codes of depth, and the table's info has no scale that turns them into millimetres",
                remedy=(
                    "If the table was copied, copy the tables beside it too. To read what is stored, give "
                    'EncodedImage(unit="codes") in decode=.'
                ),
            )
        return frame
