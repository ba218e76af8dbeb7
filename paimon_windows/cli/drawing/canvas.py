"""The measures, colours and lettering that all parts of the picture share. Measures are in pixels."""

from __future__ import annotations

from PIL import Image, ImageDraw, ImageFont

from ...plan.spec import ENDS

FRAME_SIZE = 112  # of the longer side
FRAME_GAP = 6
FRAMES_ACROSS = 8
WIDTH = FRAMES_ACROSS * (FRAME_SIZE + FRAME_GAP) - FRAME_GAP
LINE_HEIGHT = 18

INK = "#1f2933"
FAINT = "#7b8794"
PAD_INK = "#d64545"
PAD_FILL = "#fde3e3"


def blank(width: int, height: int) -> tuple[Image.Image, ImageDraw.ImageDraw]:
    image = Image.new("RGB", (width, height), "white")
    return image, ImageDraw.Draw(image)


def write(
    draw: ImageDraw.ImageDraw, at: tuple[float, float], text: str, colour: str, size: int = 12, anchor: str = "la"
) -> None:
    """`anchor` is Pillow's name for the point of the text that lies at `at`. The default is its top left."""
    draw.text(at, text, colour, ImageFont.load_default(size), anchor)


def offset_text(offset: int) -> str:
    """Such as +3, -1 or last."""
    for name, end in ENDS.items():
        if offset == end:
            return name
    return f"{offset:+d}"
