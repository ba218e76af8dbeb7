"""`ImageTransform`: crop, resize, jitter, normalise and mirror a batch of frames."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch

from .. import arguments
from ..errors import ArgumentError
from . import choices, image_arguments, misreadings
from .choices import AxisCrop, Choices
from .constants import Constant
from .execution import Executor
from .layouts import LAYOUTS, axis_of
from .randomness import parse_view, window_keys
from .settings import Settings

_SHOWN = (
    *("crop", "crop_position", "mirror", "out_of_bounds", "input_layout", "layout", "dtype", "max_value"),
    *("size", "area", "aspect", "interpolation", "jitter", "view"),
)


class ImageTransform:
    """Crops, resizes and jitters each window, computes `(x / max_value - mean) / std`, and mirrors it.

    All frames of a window share one draw. The result is a new, contiguous tensor.

    Args:
        mean: A number, or one for each channel.
        std: A positive number, or one for each channel.
        crop: `(H, W)` or `(D, H, W)`.
        crop_position: `"center"`, `"random"`, or a fraction in [0, 1] for each axis of `crop`.
        mirror: The probability of a flip from left to right.
        out_of_bounds: What a crop larger than the frame does: `"error"`, `"pad"` or `"trim"`.
        fill: The output value of padding: a number, or one for each channel.
        input_layout: The axes of one sample, by default `"FCHW"`. A batch has one more in front.
        layout: The axes of a sample of the result. By default, `input_layout`.
        dtype: Of the result. An integer dtype needs a transform that changes no value.
        max_value: By default 255 for uint8, unless `mean` and `std` are in pixel units, and 1 for anything else.
        size: `(H, W)` resizes the crop, or the whole frame.
        area: `(low, high)` draws a crop with that share of the frame's area. It needs `size`, and excludes `crop`.
        aspect: The interval of that crop's width over its height.
        interpolation: `"bilinear"`, which is antialiased, or `"nearest"`, which keeps depth values and labels whole.
        jitter: `(brightness, contrast, saturation, hue)`, as in torchvision's `ColorJitter`, applied in this order.
        view: Transforms with one number share their draws. By default a column's transform is view 0, and the
            random calls inside one of your callables count up from 0.
    """

    _is_layout_stated = False  # for one in a model's checkpoint that does not say

    def __init__(
        self,
        *,
        mean: Any = 0,
        std: Any = 1,
        crop: Sequence[int] | None = None,
        crop_position: str | float | Sequence[float] = "center",
        mirror: float = 0.0,
        out_of_bounds: str = "error",
        fill: Any = 0,
        input_layout: str | None = None,
        layout: str | None = None,
        dtype: torch.dtype = torch.float32,
        max_value: float | None = None,
        size: Sequence[int] | None = None,
        area: Sequence[float] | None = None,
        aspect: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: str = "bilinear",
        jitter: Sequence[Any] | None = None,
        view: int | None = None,
    ):
        self._mean = Constant("mean", mean)
        self._std = Constant("std", std)
        self._fill = Constant("fill", fill)
        if (self._std.values <= 0).any():
            raise ArgumentError(f"std must be positive, not {std!r}.", remedy="For a constant channel, use 1.")
        self._is_layout_stated = input_layout is not None
        self.input_layout = image_arguments.input_layout(input_layout)
        self.layout = image_arguments.output_layout(layout, self.input_layout)
        self.crop = image_arguments.crop(crop)
        self._crop = image_arguments.crop_lengths(self.crop, self.input_layout)
        self.crop_position = crop_position
        self._fractions = image_arguments.crop_fractions(crop_position, self._crop)
        self.mirror = image_arguments.mirror(mirror)
        arguments.choice("out_of_bounds", out_of_bounds, ("error", "pad", "trim"))
        self.out_of_bounds = out_of_bounds
        if not isinstance(dtype, torch.dtype):
            raise ArgumentError(
                f"dtype must be a torch dtype, not {dtype!r}.", remedy="Give one such as torch.float16."
            )
        self.dtype = dtype
        self.max_value = image_arguments.max_value(max_value)
        self.size = image_arguments.size(size)
        self.area = image_arguments.area(area, has_size=self.size is not None, has_crop=self.crop is not None)
        self.aspect = image_arguments.interval("aspect", aspect, 1e-6, 1e6)
        arguments.choice("interpolation", interpolation, ("bilinear", "nearest"))
        self.interpolation = interpolation
        self.jitter = image_arguments.jitter(jitter)
        self.view = parse_view(view)
        self._executor = Executor()

    @cached_property
    def _check_scale(self) -> misreadings.ScaleCheck:
        return misreadings.ScaleCheck(self._mean, self._std, self.max_value)

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        """Transforms a batch, `(B, *input_layout)`, on the device where it is."""
        extents = self._extents(x)
        settings = self._settings(x.dtype)
        self._check_scale(x)
        return self._executor.run(x, self._choose(len(x), extents), settings)

    @property
    def _is_random(self) -> bool:
        return bool(self.mirror or self._fractions is None or self.area or self.jitter)

    def _choose(self, count: int, extents: dict[str, int]) -> Choices:
        if self._is_random:
            keys = window_keys(count, self.view)
        else:
            keys = np.zeros(count, np.uint64)
        cuts = {axis: choices.whole_axis(count, extents[axis]) for axis in "HW"}
        if self.area:
            cuts = choices.random_box(keys, extents["H"], extents["W"], self.area, self.aspect)
        for axis, length in self._crop.items():
            if length <= extents[axis] or self.out_of_bounds != "trim":
                cuts[axis] = self._cut(keys, axis, extents[axis], length)
        flips = np.zeros(count, bool)
        if self.mirror:
            flips = choices.random_flips(keys, self.mirror)
        colours = None
        if self.jitter:
            colours = choices.random_colours(keys, self.jitter)
        return Choices(cuts, flips, colours)

    def _cut(self, keys: np.ndarray, axis: str, extent: int, length: int) -> AxisCrop:
        if length > extent and self.out_of_bounds == "error":
            raise ArgumentError(
                f"crop={self.crop} does not fit frames whose {axis} is {extent}.",
                remedy='Use a smaller crop, or out_of_bounds="pad" or "trim".',
            )
        if self._fractions is None:
            return choices.random_cut(keys, axis, extent, length)
        return choices.cut_at(len(keys), extent, length, self._fractions[axis])

    def _extents(self, x: Any) -> dict[str, int]:
        """The length of each axis of a sample, once they are found to fit."""
        if not isinstance(x, torch.Tensor):
            raise ArgumentError(
                f"ImageTransform takes a tensor, not a {type(x).__name__}.", remedy="Give it a column of pictures."
            )
        if x.ndim != 1 + len(self.input_layout) or not len(x):
            raise ArgumentError(
                f"input_layout={self.input_layout!r} needs a batch of shape (B, {', '.join(self.input_layout)}), not "
                f"{tuple(x.shape)}. A layout describes one sample; they are {', '.join(LAYOUTS)}.",
                remedy='A column with a single offset has no frame axis, so its images need input_layout="CHW".',
            )
        extents = {axis: x.shape[axis_of(axis, self.input_layout)] for axis in self.input_layout}
        channels = extents["C"]
        reading = f"as {self.input_layout} the batch {tuple(x.shape)} has {channels} channels"
        for constant in (self._mean, self._std, self._fill):
            if constant.values.numel() not in (1, channels):
                raise ArgumentError(
                    f"{constant.name} has {constant.values.numel()} values, but {reading}.",
                    remedy=f"Give 1 or {channels} values, or the input_layout that fits: {', '.join(LAYOUTS)}.",
                )
        if self.jitter and channels not in (1, 3):
            raise ArgumentError(
                f"jitter is for grey or RGB, but {reading}.",
                remedy='Give the input_layout that fits, or decode with EncodedImage(mode="RGB").',
            )
        has_geometry = self.crop or self.mirror or self.size or self.layout != self.input_layout
        names_each_channel = any(each.values.numel() > 1 for each in (self._mean, self._std, self._fill))
        if has_geometry and not names_each_channel:
            misreadings.require_plausible_layout(extents, self.input_layout, self._is_layout_stated)
        return extents

    def _settings(self, source: torch.dtype) -> Settings:
        max_value = self.max_value or 1
        if source == torch.uint8:
            max_value = misreadings.max_value_for_uint8(self._mean, self._std, self.max_value)
        is_nearest = self.interpolation == "nearest"
        if not self.dtype.is_floating_point and not self._keeps_integers(source, max_value):
            raise ArgumentError(
                f"dtype={self.dtype} would cut off the values.",
                remedy=(
                    "Use a floating-point dtype. To only crop, resize and mirror integers, use their own dtype or "
                    'torch.int64, with max_value=1, interpolation="nearest", and no mean, std or jitter.'
                ),
            )
        white = max_value
        if source == torch.uint8:
            white = 255
        if self.jitter and white <= 1 and not source.is_floating_point:
            raise ArgumentError(
                f"jitter needs to know white in frames of {source}.", remedy="Give it as max_value, such as 1023."
            )
        constants = self._mean, self._std, self._fill
        return Settings(self.input_layout, self.layout, self.size, is_nearest, white, max_value, *constants, self.dtype)

    def _keeps_integers(self, source: torch.dtype, max_value: float) -> bool:
        """Whether each value of the result is one of the input's, and fits the integer `dtype`."""
        if source.is_floating_point or self.dtype not in (source, torch.int64):
            return False
        normalises = max_value != 1 or self._mean.values.any() or (self._std.values != 1).any()
        blends = self.size and self.interpolation != "nearest"
        return not (normalises or blends or self.jitter)

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={getattr(self, name)!r}" for name in _SHOWN)
        return f"ImageTransform(mean={self._mean}, std={self._std}, fill={self._fill}, {settings})"
