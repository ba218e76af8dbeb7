"""Settings of an `ImageTransform` that cannot be meant for the frames at hand.

Each refusal needs a contradiction by a wide margin, and names an argument that settles the matter.
"""

from __future__ import annotations

from collections.abc import Mapping

import torch

from ..errors import ArgumentError
from .constants import Constant

_MOST_CHANNELS = 4  # of any ordinary picture
# The shortest sides from which a frame is taken for a picture, and not for many channels of a few pixels.
_LEAST_SIDE = 8
_LEAST_SIDE_AGAINST_A_STATED_LAYOUT = 32
# For values in 0..1, which a user may well shift by 1 or shrink a little.
_LARGEST_MEAN = 2
_LARGEST_STD = 8
_FAR = 30  # times what would fit


def require_plausible_layout(extents: Mapping[str, int], layout: str, is_stated: bool) -> None:
    """Refuses a picture that has its channels at the other end of its axes."""
    in_space = [axis for axis in layout if axis in "DHW"]
    # `narrow` is the axis that would hold the colours under the `other` layout.
    if layout.endswith("C"):
        narrow = in_space[0]
        other = "".join(["C", *in_space])
    else:
        narrow = in_space[-1]
        other = "".join([*in_space, "C"])
    if "F" in layout:
        other = "F" + other
    sides = [extents[axis] for axis in ("C", *in_space) if axis != narrow]
    least_side = _LEAST_SIDE_AGAINST_A_STATED_LAYOUT if is_stated else _LEAST_SIDE
    if extents[narrow] > _MOST_CHANNELS or min(sides) < least_side:
        return
    confirmation = f'pass input_layout="{layout}"'
    if is_stated:
        confirmation = f"give a mean with {extents['C']} values"
    raise ArgumentError(
        f"As {layout}, these frames have {extents['C']} channels of {extents['H']}×{extents['W']} pixels, so a crop, "
        "resize, mirror or layout would take colours for pixels.",
        remedy=f'Pass input_layout="{other}". If they do have so many channels, {confirmation}.',
    )


def max_value_for_uint8(mean: Constant, std: Constant, stated: float | None) -> float:
    """What to divide bytes by. A mean and std that can only be in pixel units apply to the bytes as they are."""
    max_value = stated or 255
    if max_value <= 1:
        return max_value
    has_large_mean = mean.values.abs().max() > _LARGEST_MEAN * 255 / max_value
    has_large_std = std.values.min() > _LARGEST_STD and stated is None
    if not has_large_mean and not has_large_std:
        return max_value
    is_a_pixel = mean.values.min() >= 0 and mean.values.max() <= 255
    if stated is None and has_large_mean and is_a_pixel and std.values.min() >= 1:
        return 1
    remedy = _remedy_for_units(max_value)
    if not has_large_mean:
        remedy += " If they are meant so, pass max_value=255."
    raise ArgumentError(
        f"mean={mean} and std={std} apply after the division by {max_value:g}, to values from 0 to "
        f"{255 / max_value:g}, and do not fit those.",
        remedy=remedy,
    )


class ScaleCheck:
    """For frames other than uint8, whose dtype does not tell their range, so that only their values can.

    It looks at one batch, and only if the settings are suspect. A later batch, however unusual, never ends a run.
    """

    def __init__(self, mean: Constant, std: Constant, max_value: float | None):
        self._mean = mean
        self._std = std
        self._max_value = max_value
        self._largest_mean = float(mean.values.abs().max())
        self._largest_std = float(std.values.max())
        self._passed: set[torch.dtype] = set()

    def __call__(self, x: torch.Tensor) -> None:
        if x.dtype == torch.uint8 or x.dtype in self._passed or x.is_meta:
            return
        is_for_unit_range = 0 < self._largest_mean <= 1 and self._largest_std <= 1
        may_lack_division = self._max_value is None and is_for_unit_range and not x.is_floating_point()
        may_be_undivided = (self._max_value or 1) > 1 and self._largest_mean > _LARGEST_MEAN
        if not may_lack_division and not may_be_undivided:
            return
        values = x.detach().float().nan_to_num(0, 0, 0).abs()
        largest = float(values.max())
        if not largest:  # blank frames fit any scale
            return
        if may_lack_division:
            self._require_unit_range(x.dtype, float(values.mean()), largest)
        else:
            self._require_divided_mean(largest)
        self._passed.add(x.dtype)

    def _require_unit_range(self, dtype: torch.dtype, average: float, largest: float) -> None:
        """Masks and sparse counts pass, as their average is small."""
        if average > max(_LARGEST_MEAN, self._largest_mean + _FAR * self._largest_std):
            raise ArgumentError(
                f"mean={self._mean} and std={self._std} are for values from 0 to 1, but these frames of {dtype} reach "
                f"{largest:g}, and only uint8 is divided by default.",
                remedy=(
                    "Pass what to divide by: max_value=1023 for 10 bits, 4095 for 12, 65535 for 16, 1000 from "
                    "millimetres to metres, or 1 to keep the values."
                ),
            )

    def _require_divided_mean(self, largest: float) -> None:
        assert self._max_value is not None
        if self._largest_mean > _FAR * largest / self._max_value:
            raise ArgumentError(
                f"mean={self._mean} and std={self._std} apply after the division by {self._max_value:g}, to values of "
                f"at most {largest / self._max_value:g} in this batch.",
                remedy=_remedy_for_units(self._max_value),
            )


def _remedy_for_units(max_value: float) -> str:
    return f"If both are in the frames' own units, pass max_value=1. Otherwise divide the one that is by {max_value:g}."
