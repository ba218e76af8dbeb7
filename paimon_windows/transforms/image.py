"""`ImageTransform`: crop, mirror, normalise, cast and permute a batch of frames."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch

from .. import arguments
from ..errors import ArgumentError, PaimonWindowsWarning
from ..plan.hashing import uniform
from . import geometry
from .buffers import BufferPool
from .constants import Constant, working_dtype
from .randomness import sample_keys

MAX_CROP = 32_768
# Which of a sample's random numbers decides what. Resumed runs depend on it.
_DRAWS = {"mirror": 0, "W": 1, "H": 2, "D": 3}


class ImageTransform:
    """Computes `(x / max_value - mean) / std` on a crop of each window. The result is a new, contiguous tensor.

    Args:
        mean: A number, or one for each channel.
        std: A positive number, or one for each channel.
        crop: `(H, W)` or `(D, H, W)`.
        crop_position: `"center"`, `"random"`, or a fraction in [0, 1] for each axis of `crop`.
        mirror: The probability of a flip from left to right. All frames of a window share crop and flip.
        out_of_bounds: What a crop larger than the frame does: `"error"`, `"pad"` or `"trim"`.
        fill: The output value of padding: a number, or one for each channel.
        input_layout: The axes of one sample. A batch has one more in front.
        layout: The axes of a sample of the result. By default, `input_layout`.
        dtype: Of the result. An integer dtype needs a transform that changes no value.
        max_value: By default 255 for uint8, and 1 for anything else.
    """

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
        input_layout: str = "FCHW",
        layout: str | None = None,
        dtype: torch.dtype = torch.float32,
        max_value: float | None = None,
    ):
        self._mean, self._std, self._fill = Constant("mean", mean), Constant("std", std), Constant("fill", fill)
        if (self._std.values <= 0).any():
            raise ArgumentError(f"std must be positive, not {std!r}. For a constant channel, use 1.")
        self.input_layout = geometry.parse_layout("input_layout", input_layout)
        self.layout = self.input_layout if layout is None else geometry.parse_layout("layout", layout)
        if sorted(self.layout) != sorted(self.input_layout):
            fitting = [each for each in geometry.LAYOUTS if sorted(each) == sorted(self.input_layout)]
            raise ArgumentError(f"layout={layout!r} is no permutation of {input_layout}. Use {' or '.join(fitting)}.")
        self.crop = None if crop is None else arguments.integers("crop", crop, 1)
        self._crop = self._parse_crop()
        self.crop_position = crop_position
        self._fractions = self._parse_position(crop_position)
        self.mirror = _fraction("mirror", float(mirror) if isinstance(mirror, bool) else mirror)
        arguments.choice("out_of_bounds", out_of_bounds, ("error", "pad", "trim"))
        self.out_of_bounds = out_of_bounds
        if not isinstance(dtype, torch.dtype):
            raise ArgumentError(f"dtype must be a torch dtype, such as torch.float16, not {dtype!r}.")
        self.dtype = dtype
        self.max_value = None if max_value is None else arguments.finite("max_value", max_value)
        if self.max_value is not None and self.max_value <= 0:
            raise ArgumentError(f"max_value must be positive, not {max_value!r}.")
        self._shifts, self._divides = bool(self._mean.values.any()), bool((self._std.values != 1).any())
        self._checked_units = False
        self._pool = BufferPool(torch.device("cpu"), keep=2)

    def _parse_crop(self) -> dict[str, int]:
        if self.crop is None:
            return {}
        if len(self.crop) not in ((2, 3) if "D" in self.layout else (2,)) or max(self.crop) > MAX_CROP:
            raise ArgumentError(
                f"crop must be (H, W), or (D, H, W) for a layout with D, each at most {MAX_CROP:,}. "
                f"It is {self.crop}, for the layout {self.input_layout}."
            )
        return dict(zip("DHW"[-len(self.crop) :], self.crop, strict=True))

    def _parse_position(self, position: Any) -> dict[str, float] | None:
        if isinstance(position, str):
            arguments.choice("crop_position", position, ("center", "random"))
            if position == "random":
                return None
            position = 0.5
        fractions = list(position) if isinstance(position, Iterable) else [position] * len(self._crop)
        if len(fractions) != len(self._crop):
            raise ArgumentError(f"crop_position={position!r} needs one fraction for each axis of crop={self.crop}.")
        return {axis: _fraction("crop_position", each) for axis, each in zip(self._crop, fractions, strict=True)}

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        """Transforms a batch, `(B, *input_layout)`, on the device where it is."""
        max_value = self._check(x)
        keys = sample_keys(len(x)) if self.mirror or self._fractions is None else np.zeros(len(x), np.uint64)
        inside, outside = self._cuts(x, keys)
        x = geometry.crop(x, inside).permute(0, *(1 + self.input_layout.index(axis) for axis in self.layout))
        working = working_dtype(x.dtype, self.dtype) if self.dtype.is_floating_point else self.dtype
        x = self._empty(x, working).copy_(x)
        # The same operations in the same order as torchvision's, so that the results are the same to the bit.
        if max_value != 1:
            x.div_(max_value)
        if self._shifts:
            x.sub_(self._per_channel(self._mean, x))
        if self._divides:
            x.div_(self._per_channel(self._std, x))
        if outside:
            margins = {axis: size - x.shape[axis] for axis, (_, size) in outside.items()}
            x = geometry.pad(x, margins, self._per_channel(self._fill, x))
            x = geometry.crop(
                x, {axis: (at + margins[axis], size) for axis, (at, size) in outside.items()}
            ).contiguous()
        if self.mirror:
            x = geometry.mirror(x, uniform(keys, _DRAWS["mirror"]) < self.mirror, 1 + self.layout.index("W"))
        return x.to(self.dtype)

    def _empty(self, x: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        """On the CPU, page faults in fresh memory cost about as much as the arithmetic."""
        if x.device.type != "cpu" or dtype != torch.float32:
            return torch.empty(x.shape, dtype=dtype, device=x.device)
        return torch.from_numpy(self._pool.allocate(tuple(x.shape), np.dtype(np.float32)))

    def _per_channel(self, constant: Constant, x: torch.Tensor) -> torch.Tensor:
        return constant.like(x).view(-1, *[1] * (len(self.layout) - 1 - self.layout.index("C")))

    def _cuts(self, x: torch.Tensor, keys: np.ndarray) -> tuple[dict[int, Any], dict[int, Any]]:
        """Corners and sizes of the crop: for input axes where it fits, and for output axes where it needs padding."""
        inside, outside = {}, {}
        for name, size in self._crop.items():
            extent = x.shape[1 + self.input_layout.index(name)]
            slack = extent - size
            if slack < 0 and self.out_of_bounds == "error":
                raise ArgumentError(
                    f"crop={self.crop} does not fit frames whose {name} is {extent}. "
                    'Use a smaller crop, or out_of_bounds="pad" or "trim".'
                )
            if self._fractions is None:
                corners = np.sign(slack) * (uniform(keys, _DRAWS[name]) * (abs(slack) + 1)).astype(np.int64)
            else:
                corners = geometry.round_away(np.full(len(x), self._fractions[name] * slack))
            if slack >= 0:
                inside[1 + self.input_layout.index(name)] = corners, size
            elif self.out_of_bounds == "pad":
                outside[1 + self.layout.index(name)] = corners, size
        return inside, outside

    def _check(self, x: Any) -> float:
        """Returns the `max_value` for `x`."""
        if not isinstance(x, torch.Tensor):
            raise ArgumentError(f"ImageTransform takes a tensor, not a {type(x).__name__}.")
        if x.ndim != 1 + len(self.input_layout) or not len(x):
            raise ArgumentError(
                f"input_layout={self.input_layout!r} needs a batch of shape (B, {', '.join(self.input_layout)}), not "
                f"{tuple(x.shape)}. A layout describes one sample; they are {', '.join(geometry.LAYOUTS)}."
            )
        channels = x.shape[1 + self.input_layout.index("C")]
        for constant in (self._mean, self._std, self._fill):
            if constant.values.numel() not in (1, channels):
                raise ArgumentError(
                    f"{constant.name} has {constant.values.numel()} values, but as {self.input_layout} the batch "
                    f"{tuple(x.shape)} has {channels} channels. Give 1 or {channels} values, or the input_layout that "
                    f"fits: {', '.join(geometry.LAYOUTS)}."
                )
        max_value = self.max_value or (255 if x.dtype == torch.uint8 else 1)
        if not self.dtype.is_floating_point and (
            max_value != 1
            or self._shifts
            or self._divides
            or self.dtype not in (x.dtype, torch.int64)
            or x.is_floating_point()
        ):
            raise ArgumentError(
                f"dtype={self.dtype} would cut off the values. Use a floating-point dtype. To only crop and mirror "
                "integers, use their own dtype or torch.int64, with max_value=1 and no mean or std."
            )
        if max_value > 1 and not self._checked_units:
            self._checked_units = True
            if self._mean.values.abs().max() > 1 or self._std.values.min() > 2:
                warnings.warn(
                    f"mean={self._mean} and std={self._std} look like pixel units, but they apply after the division "
                    f"by {max_value:g}, to values in 0..1. Divide them by {max_value:g}, or pass max_value=1.",
                    PaimonWindowsWarning,
                    stacklevel=3,
                )
        return max_value

    def __repr__(self) -> str:
        names = ("crop", "crop_position", "mirror", "out_of_bounds", "input_layout", "layout", "dtype", "max_value")
        settings = ", ".join(f"{name}={getattr(self, name)!r}" for name in names)
        return f"ImageTransform(mean={self._mean}, std={self._std}, fill={self._fill}, {settings})"


def _fraction(name: str, value: Any) -> float:
    fraction = arguments.finite(name, value)
    if not 0 <= fraction <= 1:
        raise ArgumentError(f"{name} must be from 0 to 1, not {value!r}.")
    return fraction
