"""Puts sample windows on one sheet: a film strip for each image column, and a plot for each numeric one."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from ...plan.spec import mask_name
from ...table.lerobot import TASK
from . import canvas
from .film_strip import draw_film_strip
from .line_plot import PLOTS_ACROSS, draw_line_plot

_MARGIN = 16
_GAP_BETWEEN_WINDOWS = 20
_GAP_BETWEEN_PARTS = 4
_MAX_CHANNELS = 4
_MIN_GREY_EXTENT = 16  # a smaller matrix is more likely a pose than a picture


def draw_contact_sheet(
    samples: Mapping[str, Mapping[str, Any]],
    offsets: Mapping[str, Sequence[int]],
    images: Sequence[str],
    legends: Mapping[str, Sequence[str]],
) -> Image.Image:
    """`samples` maps a title to a sample, `images` names the image columns, and `legends` the others' components."""
    windows = [_draw_window(title, sample, offsets, images, legends) for title, sample in samples.items()]
    return _above_each_other(windows, _GAP_BETWEEN_WINDOWS, _MARGIN)


def _draw_window(
    title: str,
    sample: Mapping[str, Any],
    offsets: Mapping[str, Sequence[int]],
    images: Sequence[str],
    legends: Mapping[str, Sequence[str]],
) -> Image.Image:
    """The title and the task, then texts and film strips in the order of the columns, then all plots."""
    parts = [_paragraph(title, size=15)]
    plots = []
    for name, column_offsets in offsets.items():
        if isinstance(sample[name], list):
            paragraph = _paragraph(f"{name}   {_distinct_values(sample[name])}")
            if name == TASK:
                parts.insert(1, paragraph)
            else:
                parts.append(paragraph)
            continue
        values = _as_array(sample[name])
        is_pad = sample[mask_name(name)].numpy()
        frames = _as_frames(values, is_image=name in images)
        if frames is not None:
            parts.append(draw_film_strip(name, frames, is_pad, column_offsets))
        else:
            plots.append(draw_line_plot(name, values.real, is_pad, column_offsets, legends[name]))
    for start in range(0, len(plots), PLOTS_ACROSS):
        parts.append(_side_by_side(plots[start : start + PLOTS_ACROSS]))
    return _above_each_other(parts, _GAP_BETWEEN_PARTS)


def _as_array(values: torch.Tensor) -> np.ndarray:
    if values.dtype == torch.bfloat16:  # which NumPy lacks
        values = values.float()
    return values.numpy()


def _distinct_values(values: Sequence[object]) -> str:
    texts = dict.fromkeys(map(_value_text, values))
    return ", ".join(texts)


def _value_text(value: object) -> str:
    if isinstance(value, bytes):
        return f"{len(value):,} bytes"
    return repr(value)


def _paragraph(text: str, size: int = 12) -> Image.Image:
    lines = textwrap.wrap(text, width=150, max_lines=3, placeholder=" ...") or [""]
    line_height = size + 6
    image, draw = canvas.blank(canvas.WIDTH, len(lines) * line_height)
    for number, line in enumerate(lines):
        canvas.write(draw, (0, number * line_height), line, canvas.INK, size)
    return image


def _as_frames(values: np.ndarray, is_image: bool) -> np.ndarray | None:
    """`(F, H, W, C)` for an image column, or for an array that is shaped like one."""
    shape = values.shape[1:]  # of one frame
    if len(shape) == 2 and min(shape) >= _MIN_GREY_EXTENT:
        return values[..., None]
    if len(shape) != 3:
        return None
    has_channels_first = shape[0] <= _MAX_CHANNELS < min(shape[1:])
    has_channels_last = shape[2] <= _MAX_CHANNELS < min(shape[:2])
    if is_image or has_channels_first:
        return np.moveaxis(values, 1, 3)
    if has_channels_last:
        return values
    return None


def _side_by_side(plots: Sequence[Image.Image]) -> Image.Image:
    row, _ = canvas.blank(canvas.WIDTH, max(plot.height for plot in plots))
    for number, plot in enumerate(plots):
        row.paste(plot, (number * plot.width, 0))
    return row


def _above_each_other(parts: Sequence[Image.Image], gap: int, margin: int = 0) -> Image.Image:
    height = sum(part.height for part in parts) + gap * (len(parts) - 1)
    image, _ = canvas.blank(canvas.WIDTH + 2 * margin, height + 2 * margin)
    top = margin
    for part in parts:
        image.paste(part, (margin, top))
        top += part.height + gap
    return image
