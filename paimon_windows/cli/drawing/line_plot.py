"""Draws the numbers of one window as lines over its frames."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from . import canvas
from .canvas import LINE_HEIGHT

PLOTS_ACROSS = 3
_WIDTH = canvas.WIDTH // PLOTS_ACROSS

# The box that holds the lines.
_LEFT = 52
_RIGHT = _WIDTH - 14
_TOP = LINE_HEIGHT
_BOTTOM = _TOP + 76
_INSET = 5  # between the box and the highest or lowest value
_BOX_COLOUR = "#cbd2d9"

_FONT_SIZE = 11
_LEGEND_LINE_HEIGHT = 14
_LEGEND_GAP = 10
_MAX_NAME_LENGTH = 36
_MAX_DOTS = 32  # a line with more points has no dots on them

_COLOURS = (
    *("#2f6fb3", "#e08a1e", "#3a9b5c", "#8e5bb5", "#1fa3a8", "#8c6d3f", "#c95c9b", "#5c6670"),
    *("#12305e", "#a84400", "#14501f", "#4b1d70", "#6fb7f2", "#b5a800", "#7fc241", "#000000"),
)
_MAX_LINES = len(_COLOURS)


class _LegendEntry(NamedTuple):
    x: int
    y: int
    text: str


def draw_line_plot(
    name: str, values: np.ndarray, is_pad: np.ndarray, offsets: Sequence[int], components: Sequence[str]
) -> Image.Image:
    """A line for each component of `values`, `(F, ...)`, and their names below in the same colours."""
    lines = values.reshape(len(values), -1).T.astype(np.float64)
    title = name
    if len(lines) > _MAX_LINES:
        title += f"   {_MAX_LINES} of {len(lines)} components"
        lines = lines[:_MAX_LINES]

    legend = _lay_out_legend(components[:_MAX_LINES])
    legend_top = _BOTTOM + LINE_HEIGHT
    height = legend_top
    if legend:
        height += legend[-1].y + LINE_HEIGHT
    image, draw = canvas.blank(_WIDTH, height)
    for entry, colour in zip(legend, _COLOURS, strict=False):
        canvas.write(draw, (_LEFT + entry.x, legend_top + entry.y), entry.text, colour, _FONT_SIZE)
    canvas.write(draw, (0, 0), title, canvas.INK)

    frame_width = (_RIGHT - _LEFT) / len(values)
    xs = _LEFT + frame_width * (np.arange(len(values)) + 0.5)
    for x in xs[is_pad]:
        draw.rectangle((x - frame_width / 2, _TOP, x + frame_width / 2, _BOTTOM), canvas.PAD_FILL)
    draw.rectangle((_LEFT, _TOP, _RIGHT, _BOTTOM), outline=_BOX_COLOUR)

    low, high = _finite_range(lines)
    for line, colour in zip(lines, _COLOURS, strict=False):
        _draw_line(draw, xs, _ys(line, low, high), colour)

    canvas.write(draw, (_LEFT - 4, _TOP), f"{high:.3g}", canvas.FAINT, _FONT_SIZE, anchor="ra")
    canvas.write(draw, (_LEFT - 4, _BOTTOM), f"{low:.3g}", canvas.FAINT, _FONT_SIZE, anchor="rd")
    for slot in {0, len(values) - 1}:
        _label_frame(draw, xs[slot], offsets[slot], is_pad[slot])
    return image


def _lay_out_legend(names: Sequence[str]) -> list[_LegendEntry]:
    """Sets the names in lines as wide as the box. A long name keeps its end."""
    font = ImageFont.load_default(_FONT_SIZE)
    entries = []
    x = 0
    y = 0
    for name in names:
        text = name
        if len(name) > _MAX_NAME_LENGTH:
            kept = _MAX_NAME_LENGTH - len("...")
            text = f"...{name[-kept:]}"
        length = round(font.getlength(text))
        if x > 0 and x + length > _RIGHT - _LEFT:
            x = 0
            y += _LEGEND_LINE_HEIGHT
        entries.append(_LegendEntry(x, y, text))
        x += length + _LEGEND_GAP
    return entries


def _finite_range(lines: np.ndarray) -> tuple[float, float]:
    finite = lines[np.isfinite(lines)]
    if not finite.size:
        return 0, 0
    return finite.min(), finite.max()


def _ys(line: np.ndarray, low: float, high: float) -> np.ndarray:
    """Where the values lie in the box. If all are the same, that is its middle."""
    fractions = np.full(len(line), 0.5)
    if high > low:
        fractions = (line - low) / (high - low)
    return _BOTTOM - _INSET - fractions * (_BOTTOM - _TOP - 2 * _INSET)


def _draw_line(draw: ImageDraw.ImageDraw, xs: np.ndarray, ys: np.ndarray, colour: str) -> None:
    points = [(x, y) for x, y in zip(xs, ys, strict=True) if np.isfinite(y)]
    draw.line(points, colour, width=2)
    if len(points) <= _MAX_DOTS:
        for x, y in points:
            draw.ellipse((x - 2, y - 2, x + 2, y + 2), colour)


def _label_frame(draw: ImageDraw.ImageDraw, x: float, offset: int, is_pad: bool) -> None:
    label = canvas.offset_text(offset)
    colour = canvas.FAINT
    if is_pad:
        label += " pad"
        colour = canvas.PAD_INK
    canvas.write(draw, (x, _BOTTOM + 2), label, colour, _FONT_SIZE, anchor="ma")
