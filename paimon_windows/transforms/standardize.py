"""`Standardize`: zero mean and unit variance for numeric columns."""

from __future__ import annotations

from typing import Any

import torch

from ..errors import ArgumentError
from .constants import Constant, working_dtype

# A deviation this small beside its mean is the rounding error of a constant.
_NEGLIGIBLE = 1e-15


class Standardize:
    """`(x - mean) / std` over the last axes. Floating-point input keeps its dtype, and integers become float32.

    A constant component, whose `std` is zero, is only shifted.
    """

    def __init__(self, mean: Any, std: Any):
        self._mean = Constant("mean", mean)
        deviation = Constant("std", std).values
        if (deviation < 0).any():
            raise ArgumentError(f"std must not be negative, and is {std!r}.", remedy="Give the standard deviation.")
        if 1 not in (deviation.numel(), self._mean.values.numel()) and deviation.shape != self._mean.values.shape:
            raise ArgumentError(
                f"mean has the shape {tuple(self._mean.values.shape)}, std {tuple(deviation.shape)}.",
                remedy="They must match.",
            )
        self._std = Constant("std", deviation.where(deviation > _NEGLIGIBLE * self._mean.values.abs(), 1.0))

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        if not isinstance(x, torch.Tensor):
            raise ArgumentError(
                f"Standardize takes a tensor, not a {type(x).__name__}.", remedy="Give it a column of numbers."
            )
        shape = self._std.values.shape
        if shape.numel() > 1 and not _fits_last_axes(shape, x.shape):
            raise ArgumentError(
                f"Standardize has a mean and std of shape {tuple(shape)}, which must be the last axes of the values, "
                f"but those have the shape {tuple(x.shape)}.",
                remedy="Use the statistics of this column.",
            )
        target = x.dtype if x.is_floating_point() else torch.float32
        x = x.to(working_dtype(x.dtype, target))
        return ((x - self._mean.like(x)) / self._std.like(x)).to(target)

    def __repr__(self) -> str:
        return f"Standardize(mean={self._mean}, std={self._std})"


def _fits_last_axes(statistics: torch.Size, values: torch.Size) -> bool:
    if len(values) < len(statistics):
        return False
    last_axes = values[-len(statistics) :]
    return all(length in (1, of_values) for length, of_values in zip(statistics, last_axes, strict=True))
