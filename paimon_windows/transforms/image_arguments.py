"""Checks of `ImageTransform`'s arguments."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from .. import arguments
from ..errors import ArgumentError
from .choices import Interval
from .layouts import LAYOUTS, parse_layout

MAX_SIDE = 32_768
_JITTERS = ("brightness", "contrast", "saturation", "hue")


def input_layout(given: object) -> str:
    if given is None:
        return "FCHW"
    return parse_layout("input_layout", given)


def output_layout(given: object, of_input: str) -> str:
    if given is None:
        return of_input
    layout = parse_layout("layout", given)
    if sorted(layout) != sorted(of_input):
        fitting = [each for each in LAYOUTS if sorted(each) == sorted(of_input)]
        raise ArgumentError(f"layout={given!r} is no permutation of {of_input}.", remedy=f"Use {' or '.join(fitting)}.")
    return layout


def max_value(given: object) -> float | None:
    if given is None:
        return None
    number = arguments.finite("max_value", given)
    if number <= 0:
        raise ArgumentError(f"max_value must be positive, not {given!r}.", remedy="Give 1 to divide by nothing.")
    return number


def mirror(given: object) -> float:
    if isinstance(given, bool):
        return float(given)
    return fraction("mirror", given)


def fraction(name: str, value: object) -> float:
    number = arguments.finite(name, value)
    if not 0 <= number <= 1:
        raise ArgumentError(f"{name} must be from 0 to 1, not {value!r}.", remedy="Give a fraction, such as 0.5.")
    return number


def crop(given: object) -> tuple[int, ...] | None:
    if given is None:
        return None
    return arguments.integers("crop", given, 1)


def crop_lengths(crop: tuple[int, ...] | None, layout: str) -> dict[str, int]:
    if crop is None:
        return {}
    has_right_axes = len(crop) == 2 or (len(crop) == 3 and "D" in layout)
    if not has_right_axes or max(crop) > MAX_SIDE:
        raise ArgumentError(
            f"crop must be (H, W), or (D, H, W) for a layout with D, each at most {MAX_SIDE:,}. "
            f"It is {crop}, for the layout {layout}.",
            remedy="Give the crop's sides in pixels.",
        )
    return dict(zip("DHW"[-len(crop) :], crop, strict=True))


def crop_fractions(position: Any, crop: dict[str, int]) -> dict[str, float] | None:
    """None stands for a random position."""
    if isinstance(position, str):
        arguments.choice("crop_position", position, ("center", "random"))
        if position == "random":
            return None
        position = 0.5
    if isinstance(position, Iterable):
        given = list(position)
    else:
        given = [position] * len(crop)
    if len(given) != len(crop):
        raise ArgumentError(
            f"crop_position={position!r} needs one fraction for each axis of crop={tuple(crop.values()) or None}.",
            remedy="Give that many, or one for all.",
        )
    return {axis: fraction("crop_position", each) for axis, each in zip(crop, given, strict=True)}


def size(given: object) -> tuple[int, ...] | None:
    if given is None:
        return None
    sides = arguments.integers("size", given, 1)
    if len(sides) != 2 or max(sides) > MAX_SIDE:
        raise ArgumentError(
            f"size must be (H, W), each at most {MAX_SIDE:,}, not {sides}.", remedy="Give the result's sides in pixels."
        )
    return sides


def area(given: object, has_size: bool, has_crop: bool) -> Interval | None:
    if given is None:
        return None
    low, high = interval("area", given, 0, 1)
    if not has_size or has_crop or high == 0:
        raise ArgumentError(
            f"area={given!r} draws crops of many sizes, so it needs size=(H, W) and no crop=, and must reach over 0.",
            remedy="Write, for example, area=(0.5, 1), size=(224, 224).",
        )
    return low, high


def _is_sequence(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str) and getattr(value, "ndim", 1) > 0


def interval(name: str, given: Any, lowest: float, highest: float = math.inf) -> Interval:
    ends = []
    if _is_sequence(given):
        ends = [arguments.finite(f"Each end of {name}", end) for end in given]
    if len(ends) != 2 or not lowest <= ends[0] <= ends[1] <= highest:
        condition = f"{lowest:g} <= low <= high"
        if highest != math.inf:
            condition += f" <= {highest:g}"
        raise ArgumentError(
            f"{name} must be (low, high), with {condition}, not {given!r}.", remedy="Give two such numbers."
        )
    return ends[0], ends[1]


def jitter(given: Any) -> tuple[Interval, ...] | None:
    if given is None:
        return None
    values = []
    if _is_sequence(given):
        values = list(given)
    if len(values) != len(_JITTERS):
        raise ArgumentError(
            f"jitter must be ({', '.join(_JITTERS)}), with 0 for no change, not {given!r}.", remedy="Give all four."
        )
    return tuple(_jitter_interval(kind, value) for kind, value in zip(_JITTERS, values, strict=True))


def _jitter_interval(kind: str, given: object) -> Interval:
    """As torchvision reads it: a number is a distance from no change, and a pair is the interval itself."""
    name = f"The {kind} of jitter"
    if kind == "hue":  # a turn, where the others are factors
        neutral = 0
        lowest = -0.5
        highest = 0.5
    else:
        neutral = 1
        lowest = 0
        highest = math.inf
    if _is_sequence(given):
        return interval(name, given, lowest, highest)
    distance = 0.0
    if given is not None:
        distance = arguments.finite(name, given)
    if not 0 <= distance <= highest:
        raise ArgumentError(
            f"{name} must not be negative, nor over 0.5 for the hue, and it is {given!r}.",
            remedy="Give the largest change, or (low, high).",
        )
    return float(max(neutral - distance, lowest)), neutral + distance
