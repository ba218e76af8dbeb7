"""`EncodedImage`: the decoder of images and of videos."""

from __future__ import annotations

from dataclasses import dataclass

import torch

from .. import arguments
from ..decode.depth import DepthScale
from ..decode.options import ImageOptions
from ..errors import ArgumentError
from .base import Column
from .decoders import StoredColumn
from .images import ImageColumn
from .video import VideoColumn


@dataclass(frozen=True)
class EncodedImage(ImageOptions):
    """An image or video column, decoded to `(F, C, H, W)`. It is the default for binary columns.

    Args:
        mode: `"L"`, `"LA"`, `"RGB"` or `"RGBA"` converts every frame to those channels.
        size: `(H, W)` resizes every frame.
        dtype: The column's torch dtype. By default, that of its first frame. Shallower frames keep their values.
        on_corrupt: `"mask"` gives zeros for a frame that cannot be decoded, sets `<column>_is_pad` and logs the row.
        fit: How `size` treats another aspect ratio: `"stretch"`, `"cover"` to scale and cut the centre, or `"pad"` to
            scale and centre on zeros.
        interpolation: `"bilinear"`, which is antialiased, or `"nearest"`, which keeps depth values and labels whole.
        quality: Passes each 8-bit frame through JPEG of that quality, after `size`, so that the cache can keep it in
            about a tenth of the room. It is lossy. The pixels are the same whether or not they came from the cache.
        rotate: Whether to apply a video's rotation metadata.
        unit: `"mm"` or `"m"` gives a depth map that was imported from LeRobot as float32 in that unit.
    """

    unit: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        arguments.choice("unit", self.unit, (None, "mm", "m"))
        if self.unit and (self.mode not in (None, "L") or self.dtype not in (None, torch.float32)):
            raise ArgumentError("unit gives one channel of float32. Leave mode and dtype out.")

    def open_column(self, stored: StoredColumn) -> Column:
        info, store = stored.info, stored.store
        cache_in = store if stored.caches_frames else None
        feature = stored.metadata.feature(info.stored) if self.unit and stored.metadata else {}
        depth = DepthScale.of(info.name, feature, self.unit) if self.unit else None
        if store is not None and stored.is_video:
            return VideoColumn(info, self, depth, cache_in, store)
        return ImageColumn(info, self, depth, cache_in, stored.require_payloads())
