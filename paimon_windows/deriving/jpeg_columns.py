"""A camera's columns with another last step: they keep the JPEG that `quality=` passes each frame through."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ..cache.store.frames import Address
from ..cache.store.hints import ReadHints
from ..dataset.columns.base import Column, Values
from ..dataset.columns.decoders import StoredColumn
from ..dataset.columns.encoded_image import EncodedImage
from ..dataset.columns.images import ImageColumn
from ..dataset.columns.pixels import PixelColumn
from ..dataset.columns.video import VideoColumn
from ..media import pixels
from ..media.options import BadValue

IF_TOO_DEEP = "A dataset still reads it from the original."


@dataclass(frozen=True)
class AsJpeg:
    """A value of `decode=`. Its column's `frame_spec` is that of the frames, but `read` gives a list of bytes."""

    options: EncodedImage

    def open_column(self, stored: StoredColumn) -> Column:
        depth = self.options._depth_of(stored)
        options = replace(self.options, dtype=None)  # which would only widen what the JPEG gives
        if stored.store is not None and stored.is_video:
            return _VideoJpegs(stored.info, options, depth, None, stored.store)
        return _ImageJpegs(stored.info, options, depth, None, stored.require_payloads())


class _Jpegs(PixelColumn):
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
            raise BadValue(
                f"the frame is {frame.dtype}, and JPEG would lose all but 8 bits",
                remedy=f"Leave its episode out here. {IF_TOO_DEEP}",
            )
        pixels.require_fit(frame, *self._frame)
        out[0] = pixels.to_jpeg(frame, self._options.quality)


class _VideoJpegs(_Jpegs, VideoColumn):
    pass


class _ImageJpegs(_Jpegs, ImageColumn):
    pass
