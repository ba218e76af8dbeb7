"""A camera of single images. They are copied if LeRobot reads them as this library does, and else written anew."""

from __future__ import annotations

import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps

from ....media.images.decoding import decode_image
from ....media.images.encoding import encode
from ....media.options import BadValue, ImageOptions
from ..pictures import WHITE, to_eight_bits, white_of


@dataclass
class Conversion:
    """How the images are written anew: depth as float32, and colours in 8 bits, where `white` becomes 255."""

    is_depth: bool
    white: int = 1
    has_fractions: bool = False  # whether some episode has floats from 0 to 1
    loses_levels: bool = False

    @classmethod
    def needed_for(cls, data: bytes, picture: np.ndarray, is_depth: bool) -> Conversion | None:
        """By the first image, and the `picture` that it decodes to. A `BadValue` if it is neither depth nor colours."""
        has_deep_colours = not is_depth and picture.dtype != np.uint8
        if not has_deep_colours and _pillow_reads_alike(data, picture):
            return None
        conversion = cls(is_depth, white_of([picture]))
        conversion.converted(picture)
        return conversion

    def examine(self, pictures: Sequence[np.ndarray]) -> None:
        """Takes some of each episode, before any is converted."""
        if self.is_depth:
            return
        white = white_of(pictures)
        self.white = max(self.white, white)
        if white == 1 and any((picture % 1).any() for picture in pictures):
            self.has_fractions = True
        if self.has_fractions and self.white > 1:
            raise BadValue(f"the colours of some episodes count up to 1, and those of others up to {self.white}")

    def converted(self, picture: np.ndarray) -> np.ndarray:
        if self.is_depth:
            return picture.astype(np.float32)
        levels = to_eight_bits(picture, self.white)
        if not self.loses_levels:
            self.loses_levels = not np.allclose(picture.astype(np.float32) * (WHITE / self.white), levels, 0, 0.1)
        return levels

    def image(self, data: bytes) -> bytes:
        picture = self.converted(decode_image(data, ImageOptions()))
        if not self.is_depth:
            return encode(picture)
        tiff = io.BytesIO()
        Image.fromarray(picture[..., 0]).save(tiff, "TIFF")  # as LeRobot stores depth
        return tiff.getvalue()


def _pillow_reads_alike(data: bytes, ours: np.ndarray) -> bool:
    """LeRobot decodes with Pillow."""
    try:
        with Image.open(io.BytesIO(data)) as image:
            theirs = np.atleast_3d(np.asarray(ImageOps.exif_transpose(image)))
    except (OSError, ValueError):
        return False
    if ours.dtype.kind == "f":
        return np.array_equal(theirs, ours, equal_nan=True)
    loses_bits = theirs.dtype.itemsize < ours.dtype.itemsize or theirs.dtype == bool
    return theirs.shape == ours.shape and not loses_bits
