"""Draws the images of one window side by side."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from . import canvas
from .canvas import FRAME_GAP, FRAME_SIZE, FRAMES_ACROSS, LINE_HEIGHT


def draw_film_strip(name: str, frames: np.ndarray, is_pad: np.ndarray, offsets: Sequence[int]) -> Image.Image:
    """`frames` is `(F, H, W, C)`. Frames deeper than 8 bits are stretched over the window's own range."""
    count, full_height, full_width, channels = frames.shape
    title = f"{name}   {frames.dtype}, {full_height} x {full_width}"
    slots = np.unique(np.linspace(0, count - 1, FRAMES_ACROSS).round().astype(int))
    if len(slots) < count:
        title += f"   {len(slots)} of {count} frames"

    channels_without_alpha = 3 if channels > 2 else 1
    frames = frames[slots][..., :channels_without_alpha]
    if frames.dtype != np.uint8:
        values = np.nan_to_num(frames.astype(np.float64), posinf=0, neginf=0)
        title += f"   black is {values.min():.5g}, white {values.max():.5g}"
        spread = np.ptp(values) or 1
        frames = ((values - values.min()) * 255 / spread).astype(np.uint8)

    scale = FRAME_SIZE / max(full_height, full_width)
    width = max(1, round(full_width * scale))
    height = max(1, round(full_height * scale))
    image, draw = canvas.blank(canvas.WIDTH, height + 2 * LINE_HEIGHT)
    canvas.write(draw, (0, 0), title, canvas.INK)
    for place, (slot, frame) in enumerate(zip(slots, frames, strict=True)):
        rgb = np.broadcast_to(frame, (full_height, full_width, 3)).copy()
        picture = Image.fromarray(rgb).resize((width, height))
        label = canvas.offset_text(offsets[slot])
        colour = canvas.FAINT
        if is_pad[slot]:
            picture = _marked_as_padding(picture)
            label += "  pad"
            colour = canvas.PAD_INK
        left = place * (FRAME_SIZE + FRAME_GAP)
        image.paste(picture, (left, LINE_HEIGHT))
        canvas.write(draw, (left + width / 2, LINE_HEIGHT + height + 2), label, colour, anchor="ma")
    return image


def _marked_as_padding(picture: Image.Image) -> Image.Image:
    tint = Image.new("RGB", picture.size, canvas.PAD_FILL)
    marked = Image.blend(picture, tint, 0.45)
    edges = (0, 0, picture.width - 1, picture.height - 1)
    ImageDraw.Draw(marked).rectangle(edges, outline=canvas.PAD_INK, width=3)
    return marked
