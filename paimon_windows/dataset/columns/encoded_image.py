"""`EncodedImage`: the decoder of images and of videos."""

from __future__ import annotations

import re
from dataclasses import dataclass

import torch

from ... import arguments
from ...errors import ArgumentError
from ...media.depth import Depth, DepthScale, UnknownScale, depth_settings, has_known_scale
from ...media.options import ImageOptions
from .base import Column
from .decoders import StoredColumn
from .images import ImageColumn
from .live_frames import Frames, as_in_a_dataset
from .video import VideoColumn

# The description that an import gives a camera with one channel, or with no axis for channels.
_ONE_CHANNEL = re.compile(r"LeRobot dtype=(video|image), shape=\[(1,\d+,\d+|\d+,\d+(,1)?)\]")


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
        quality: Passes each 8-bit frame through JPEG of that quality, after `size`, so that `materialize` or the cache
            can keep it in about a tenth of the room. It is lossy. The pixels are the same wherever they come from.
        rotate: Whether to turn a video's frames as its metadata says, and as players do.
        unit: That of a depth map from LeRobot, which comes as float32: `"mm"`, the default, or `"m"`. `"codes"` gives
            what is stored.
    """

    unit: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        arguments.choice("unit", self.unit, (None, "mm", "m", "codes"))
        if self.unit in ("mm", "m") and not self._suits_distances:
            raise ArgumentError(f"unit={self.unit!r} gives one channel of float32.", remedy="Leave mode and dtype out.")

    @property
    def _suits_distances(self) -> bool:
        return self.mode in (None, "L") and self.dtype in (None, torch.float32)

    def __call__(self, frames: Frames) -> Frames:
        """What a dataset would give for an upright uint8 frame, `(C, H, W)` or with axes before those.

        A tensor gives a tensor on the same device, and a NumPy array an array.
        """
        if self.unit in ("mm", "m"):
            raise ArgumentError(
                f"unit={self.unit!r} needs the scale of a table's depth map, which a frame alone does not have.",
                remedy="Call an EncodedImage without unit=.",
            )
        return as_in_a_dataset(frames, self)

    def open_column(self, stored: StoredColumn) -> Column:
        info = stored.info
        store = stored.store
        cache_in = store if stored.caches_frames else None
        depth = self._depth_of(stored)
        if store is not None and stored.is_video:
            return VideoColumn(info, self, depth, cache_in, store)
        return ImageColumn(info, self, depth, cache_in, stored.require_payloads())

    def _depth_of(self, stored: StoredColumn) -> Depth | None:
        """None leaves the values as they are stored."""
        if self.unit == "codes":
            return None
        if self.unit is None and not _may_be_depth(stored):
            return None
        name = stored.info.name
        feature = stored.metadata.feature(stored.info.stored) if stored.metadata else {}
        if self.unit is not None:
            return DepthScale.of(name, feature, self.unit)

        if not has_known_scale(feature):
            is_known_picture = bool(feature) and depth_settings(feature) is None
            if is_known_picture or not stored.is_video:
                return None
            return UnknownScale()
        scale = DepthScale.of(name, feature, "mm")
        if self._suits_distances:
            return scale
        is_stored_in_millimetres = not scale.is_video and scale.settings["depth_unit"] == "mm"
        if is_stored_in_millimetres:
            return None
        raise ArgumentError(
            f"Column {name!r} is a depth map, whose millimetres are one channel of float32.",
            remedy='Leave mode and dtype out of its EncodedImage, or add unit="codes" to convert what is stored.',
        )


def _may_be_depth(stored: StoredColumn) -> bool:
    """Goes by the schema, so that colour cameras cost no read of the table's info."""
    if stored.store is None:
        return False
    field = stored.store.snapshot.fields[stored.info.stored]
    return bool(_ONE_CHANNEL.search(field.description or ""))
