"""How a table's cameras are decoded for `lerobot-train`.

Worker processes import this, so it lies outside the plug-in, whose import of LeRobot takes seconds.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ...dataset.columns.base import Column
from ...dataset.columns.decoders import Decoder, StoredColumn
from ...dataset.columns.encoded_image import EncodedImage
from ...dataset.columns.functions import FunctionColumn
from ...media.depth import has_known_scale
from .features import Feature
from .pictures import to_eight_bits


def decoder_of(
    feature: Feature,
    depth_unit: str = "mm",
    small: EncodedImage | None = None,
    white: int | None = None,
    is_upright: bool = True,
) -> Decoder:
    """`white` is that of a colour camera whose pictures are not uint8."""
    if feature.is_depth:
        has_scale = feature.is_video or has_known_scale(feature.entry)
        return EncodedImage(unit=depth_unit if has_scale else "codes", rotate=is_upright)
    if white is not None:
        return _DeepColours(white, small)
    if small is not None and small.quality is not None:
        return small  # with no other option, or stored frames would not be found
    mode = None
    if feature.is_video:
        mode = "RGB"  # as LeRobot's decoders give grey video
    if small is not None:
        return _ResizedAsOnARobot(mode=mode, size=small.size)
    return EncodedImage(mode=mode, rotate=is_upright)


class _ResizedAsOnARobot(EncodedImage):
    @property
    def takes_shortcuts(self) -> bool:
        return False


@dataclass(frozen=True)
class _DeepColours:
    """Pictures of floats or of 16 bits get the 8 bits of a robot's camera, and only then become small."""

    white: int
    small: EncodedImage | None

    def open_column(self, stored: StoredColumn) -> Column:
        as_stored = EncodedImage().open_column(replace(stored, info=stored.info.without_frame_spec()))
        return FunctionColumn(stored.info, as_stored, self._converted)

    def _converted(self, picture: np.ndarray) -> np.ndarray:
        picture = to_eight_bits(picture, self.white)
        if self.small is None:
            return picture
        return self.small(picture)
