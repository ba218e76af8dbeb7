"""A camera's columns with another last step: they keep the JPEG that `quality=` passes each frame through."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch

from ..cache.store.frames import Address
from ..cache.store.hints import ReadHints
from ..dataset.columns.base import Column, FrameSpec, Values
from ..dataset.columns.decoders import StoredColumn
from ..dataset.columns.encoded_image import EncodedImage
from ..dataset.columns.images import ImageColumn
from ..dataset.columns.pixels import PixelColumn
from ..dataset.columns.video import VideoColumn
from ..errors import ArgumentError
from ..media import pixels
from ..media.depth import DepthScale


@dataclass(frozen=True)
class AsJpeg:
    """A value of `decode=`. Its column reads to a list of bytes."""

    options: EncodedImage

    def open_column(self, stored: StoredColumn) -> Column:
        depth = self.options._depth_of(stored)
        if isinstance(depth, DepthScale):
            raise _too_deep(stored.info.name, "is a depth map")
        if stored.store is not None and stored.is_video:
            return _VideoJpegs(stored.info, self.options, depth, None, stored.store)
        return _ImageJpegs(stored.info, self.options, depth, None, stored.require_payloads())


def _too_deep(camera: str, problem: str) -> ArgumentError:
    return ArgumentError(
        f"{camera!r} {problem}, of which JPEG would lose all but 8 bits.",
        remedy="Leave it out here. A dataset still reads it from the original.",
    )


class _Jpegs(PixelColumn):
    def _find_frame_spec(self) -> FrameSpec:
        """The largest that a frame may be. None is decoded for this, as the first episodes may lack the camera."""
        assert self._options.size is not None
        return FrameSpec((3, *self._options.size), torch.uint8)

    def read(self, rows: np.ndarray, skip: np.ndarray | None, hints: ReadHints) -> Values:
        """`rows` are distinct. One that is masked gives empty bytes."""
        slots = np.full((len(rows), 1), b"", object)
        places = {row: slot for slot, row in enumerate(rows.tolist())}
        faults = self.fill(places, slots, hints)
        for row in sorted(faults, key=places.__getitem__):
            self._mask(row, faults[row])
        return Values(slots[:, 0].tolist())

    def _deliver(self, frame: np.ndarray, out: np.ndarray | None, address: Address | None) -> None:
        """It encodes the frame at once, while the processor's cache still has it."""
        assert out is not None
        assert self._options.quality is not None
        if frame.dtype != np.uint8:
            raise _too_deep(self.info.name, f"has frames of {frame.dtype}")
        if frame.shape[2] not in (1, 3):
            raise ArgumentError(
                f"{self.info.name!r} has frames of {frame.shape[2]} channels, and JPEG holds one or three.",
                remedy='Give its EncodedImage mode="RGB" or mode="L", here and to the dataset.',
            )
        out[0] = pixels.to_jpeg(frame, self._options.quality)


class _VideoJpegs(_Jpegs, VideoColumn):
    pass


class _ImageJpegs(_Jpegs, ImageColumn):
    pass
