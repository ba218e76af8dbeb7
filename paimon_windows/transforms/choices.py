"""What is drawn for each window before any pixel is touched: its box, its flip and its colour factors.

Resumed runs depend on these results, so the versions in `ORDERS` cover them.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..plan.hashing import uniform

Interval = tuple[float, float]

# Which of a window's random numbers decides what.
_MIRROR = 0
_CORNER = {"W": 1, "H": 2, "D": 3}
_COLOURS = 4  # and the next three
_AREAS = 16  # one for each attempt
_ASPECTS = 32  # likewise
_ATTEMPTS = 10


class AxisCrop(NamedTuple):
    """Each window's part of one axis. It may reach past the frame, which is then padded."""

    corners: np.ndarray
    lengths: np.ndarray


@dataclass(frozen=True)
class Choices:
    cuts: dict[str, AxisCrop]  # for "H" and "W", and for "D" if that is cropped
    flips: np.ndarray
    colours: np.ndarray | None  # (windows, 4): brightness, contrast, saturation and hue

    def of(self, windows: slice) -> Choices:
        cuts = {axis: AxisCrop(cut.corners[windows], cut.lengths[windows]) for axis, cut in self.cuts.items()}
        colours = None
        if self.colours is not None:
            colours = self.colours[windows]
        return Choices(cuts, self.flips[windows], colours)

    def boxes(self) -> np.ndarray:
        """`(windows, 4)`: top, left, height and width."""
        rows = self.cuts["H"]
        columns = self.cuts["W"]
        return np.stack([rows.corners, columns.corners, rows.lengths, columns.lengths], axis=1)


def whole_axis(count: int, extent: int) -> AxisCrop:
    return AxisCrop(np.zeros(count, np.int64), np.full(count, extent))


def cut_at(count: int, extent: int, length: int, fraction: float) -> AxisCrop:
    """The corner is that fraction of the slack, with halves rounded away from zero."""
    exact = fraction * (extent - length)
    corner = int(np.sign(exact) * np.floor(abs(exact) + 0.5))
    return AxisCrop(np.full(count, corner), np.full(count, length))


def random_cut(keys: np.ndarray, axis: str, extent: int, lengths: int | np.ndarray) -> AxisCrop:
    slack = extent - lengths
    corners = np.sign(slack) * (uniform(keys, _CORNER[axis]) * (np.abs(slack) + 1)).astype(np.int64)
    return AxisCrop(corners, np.full(len(keys), lengths))


def random_box(keys: np.ndarray, height: int, width: int, area: Interval, aspect: Interval) -> dict[str, AxisCrop]:
    """The first of ten boxes that fits. If none does, the largest central box of an allowed aspect ratio."""
    attempts = np.arange(_ATTEMPTS)[:, None]
    pixels = height * width * _between(area, uniform(keys, _AREAS + attempts))
    log_aspect = (np.log(aspect[0]), np.log(aspect[1]))
    ratios = np.exp(_between(log_aspect, uniform(keys, _ASPECTS + attempts)))
    heights = np.rint(np.sqrt(pixels / ratios))
    widths = np.rint(np.sqrt(pixels * ratios))
    fits = (heights >= 1) & (heights <= height) & (widths >= 1) & (widths <= width)
    first_that_fits = (fits.argmax(axis=0), np.arange(len(keys)))
    is_found = fits.any(axis=0)

    def cut(axis: str, extent: int, tried: np.ndarray, central: float) -> AxisCrop:
        central_length = max(1, min(extent, round(central)))
        lengths = np.where(is_found, tried[first_that_fits], central_length).astype(np.int64)
        random_corners = random_cut(keys, axis, extent, lengths).corners
        central_corners = (extent - lengths) // 2
        return AxisCrop(np.where(is_found, random_corners, central_corners), lengths)

    return {"H": cut("H", height, heights, width / aspect[0]), "W": cut("W", width, widths, height * aspect[1])}


def random_flips(keys: np.ndarray, probability: float) -> np.ndarray:
    return uniform(keys, _MIRROR) < probability


def random_colours(keys: np.ndarray, intervals: tuple[Interval, ...]) -> np.ndarray:
    factors = [_between(interval, uniform(keys, _COLOURS + number)) for number, interval in enumerate(intervals)]
    return np.stack(factors, axis=1).astype(np.float32)


def _between(interval: Interval, fractions: np.ndarray) -> np.ndarray:
    return interval[0] + (interval[1] - interval[0]) * fractions
