"""Reads image columns: from the decoded-frame cache where it can, and by decoding where it must."""

from __future__ import annotations

import logging
import math
from abc import abstractmethod
from collections.abc import Callable
from itertools import islice
from typing import Any

import numpy as np

from ..decode import pixels
from ..decode.images import CODEC_VERSIONS, ImageDecoder, decode_image
from ..decode.options import MODE_CHANNELS, BadValue, Corrupt, EncodedImage, numpy_dtype, torch_dtype
from ..errors import ArgumentError
from ..store.context import ReadContext
from ..store.frames import FrameCache
from ..store.inline import Payloads
from .columns import Column, Form, Site, Values

logger = logging.getLogger("paimon_windows")

# If this many frames in a row cannot be decoded, the column does not hold images.
_PROBED_FRAMES = 256

# Given the bytes of a frame and what decides its pixels, returns a cache for them, if one is to be used.
CacheMaker = Callable[[int, list[object]], FrameCache | None]


class PixelColumn(Column):
    """Frames lie in memory as `(H, W, C)`, as codecs write them, and are handed out as views `(C, H, W)`."""

    def __init__(self, site: Site, options: EncodedImage, make_cache: CacheMaker):
        super().__init__(site)
        self._options = options
        self._make_cache = make_cache
        self._prepared: tuple[tuple[int, ...], np.dtype, FrameCache | None] | None = None

    @abstractmethod
    def _one(self, row: int, context: ReadContext) -> np.ndarray:
        """Decodes one row."""

    @abstractmethod
    def _decode(
        self, places: dict[int, int], out: np.ndarray, cache: FrameCache | None, context: ReadContext
    ) -> dict[int, BadValue]:
        """Decodes each row to its place in `out`, and into the cache. Returns what is wrong with those that fail."""

    def _versions(self) -> list[str]:
        return CODEC_VERSIONS

    def _find_form(self, context: ReadContext) -> Form:
        options, first_fault = self._options, None
        if options.mode and options.size and options.dtype:
            return Form((MODE_CHANNELS[options.mode], *options.size), options.dtype)
        for row in islice(self.site.first_rows(), None if options.on_corrupt == "mask" else _PROBED_FRAMES):
            try:
                frame = self._one(row, context)
            except BadValue as fault:
                first_fault = first_fault or (row, fault)
            else:
                return Form((frame.shape[2], *frame.shape[:2]), options.dtype or torch_dtype(frame.dtype))
        assert first_fault is not None
        raise self.site.error(
            first_fault[0], f"{str(first_fault[1]).rstrip('.')}. None of the frames that follow can be decoded either."
        )

    def _prepare(self, context: ReadContext) -> tuple[tuple[int, ...], np.dtype, FrameCache | None]:
        if self._prepared is None:
            (channels, height, width), kind = self.form(context)
            assert kind is not None
            shape, dtype = (height, width, channels), numpy_dtype(kind)
            recipe: list[object] = [shape, dtype.str, self._options.mode, self._options.size, self._versions()]
            self._prepared = shape, dtype, self._make_cache(math.prod(shape) * dtype.itemsize, recipe)
        return self._prepared

    def keeps_frames(self) -> bool:
        return self._prepare(ReadContext())[2] is not None

    def read(self, rows: np.ndarray, skip: np.ndarray | None, context: ReadContext) -> Values:
        shape, dtype, cache = self._prepare(context)
        out = context.allocate((len(rows), *shape), dtype)
        slots = range(len(rows)) if skip is None else np.flatnonzero(~skip).tolist()
        numbers = rows.tolist()
        places: dict[int, int] = {}
        repeats = [slot for slot in slots if places.setdefault(numbers[slot], slot) != slot]
        missing = places
        if cache is not None:
            with context.timing("copy"):
                missing = cache.read(places, as_bytes(out))
            context.count("frame_hits", len(places) - len(missing))
        faults = self._decode(missing, out, cache, context) if missing else {}
        for row in sorted(faults, key=places.__getitem__):
            self._mask(row, faults[row])
            out[places[row]] = 0
        for slot in repeats:
            out[slot] = out[places[numbers[slot]]]
        return Values(out.transpose(0, 3, 1, 2), np.isin(rows, list(faults)) if faults else None)

    def _mask(self, row: int, fault: BadValue) -> None:
        if not isinstance(fault, Corrupt):
            raise self.site.error(row, fault)
        if self._options.on_corrupt != "mask":
            raise self.site.error(
                row, f'{fault}. Repair the row, or mask such frames with EncodedImage(on_corrupt="mask") in decode=.'
            )
        logger.warning("%s", self.site.error(row, f"{fault}. The frame is masked."))

    def pad_value(self, value: Any) -> Any:
        if not isinstance(value, bytes | bytearray | memoryview):
            return super().pad_value(value)
        shape, dtype, _ = self._prepare(ReadContext())
        frame = np.empty(shape, dtype)
        try:
            pixels.place(decode_image(bytes(value), self._options), frame)
        except BadValue as fault:
            raise ArgumentError(f'pad_values["{self.site.name}"] is no frame of the column: {fault}') from None
        return frame.transpose(2, 0, 1)


def as_bytes(frames: np.ndarray) -> np.ndarray:
    return frames.reshape(len(frames), -1).view(np.uint8)


class ImageColumn(PixelColumn):
    def __init__(self, site: Site, options: EncodedImage, make_cache: CacheMaker, payloads: Payloads):
        super().__init__(site, options, make_cache)
        self._payloads = payloads
        self._decoder = ImageDecoder(options)

    def prefetch(self, rows: np.ndarray, context: ReadContext) -> None:
        self._payloads.prefetch(rows, context)

    def _one(self, row: int, context: ReadContext) -> np.ndarray:
        return decode_image(self._payloads.read([row], context)[0], self._options)

    def _decode(
        self, places: dict[int, int], out: np.ndarray, cache: FrameCache | None, context: ReadContext
    ) -> dict[int, BadValue]:
        rows, faults = sorted(places), {}
        payloads = self._payloads.read(rows, context)
        with context.timing("decode"):
            for row, payload in zip(rows, payloads, strict=True):
                try:
                    self._decoder.decode(payload, out[places[row]])
                except BadValue as fault:
                    faults[row] = fault
        context.count("frames_decoded", len(rows))
        if cache is not None:
            with context.timing("copy"):
                cache.write({row: places[row] for row in rows if row not in faults}, as_bytes(out))
        return faults
