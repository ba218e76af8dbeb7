"""What image and video columns share: frames come from the cache where they can, and are decoded where they must."""

from __future__ import annotations

import logging
import math
import statistics
import time
from abc import abstractmethod
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from ... import runtime
from ...cache.demands import Footprint
from ...cache.store.blocks import BlockStore
from ...cache.store.frames import Address, FrameStore
from ...cache.store.hints import ReadHints
from ...cache.store.inline import Payload
from ...errors import ArgumentError, DataError
from ...media import pixels
from ...media.depth import Depth
from ...media.images.decoding import CODEC_VERSIONS, decode_image
from ...media.options import MODE_CHANNELS, BadValue, Corrupt, ImageOptions, Unreadable, numpy_dtype, torch_dtype
from ...plan.frames import PIECE_FRAMES, Ranges, containing
from .base import Column, ColumnInfo, FrameSpec, Values

logger = logging.getLogger("paimon_windows")

# If this many frames in a row cannot be decoded, the column does not hold images.
_PROBED_FRAMES = 256
_SIZED_FRAMES = 3
_TIMED_FRAMES = (40, 29, 20, 11, 2)  # backwards, so that a video's decoder cannot go on from the one before

Faults = dict[int, BadValue]


class PixelColumn(Column):
    """Frames lie in memory as `(H, W, C)`, as codecs write them, and are handed out as views `(C, H, W)`.

    With `cache_in`, decoded frames are cached beside that store's blocks.
    """

    is_image = is_slow = True
    # How many decodes a frame costs, beyond its own, when it is read without the cache.
    seek_cost = 0

    def __init__(self, info: ColumnInfo, options: ImageOptions, depth: Depth | None, cache_in: BlockStore | None):
        super().__init__(info)
        self._options = options
        self._depth = depth
        self._cache_in = cache_in
        self.masks_faults = options.on_corrupt == "mask"

    @abstractmethod
    def _one(self, row: int) -> np.ndarray:
        """Decodes one row."""

    @abstractmethod
    def _decode(self, places: dict[int, int], out: np.ndarray, hints: ReadHints) -> Faults:
        """Decodes each row to its place in `out`, and into the cache. Returns what is wrong with those that fail."""

    def _decoded(self, payload: Payload) -> np.ndarray:
        """An encoded image, as a frame of this column."""
        return decode_image(payload, self._options)

    def decoding(self) -> list[Any]:
        return [repr(replace(self._options, on_corrupt="error")), repr(self._depth), *CODEC_VERSIONS]

    def _find_frame_spec(self) -> FrameSpec:
        options, first_fault = self._options, None
        if options.mode and options.size and options.dtype:
            return FrameSpec((MODE_CHANNELS[options.mode], *options.size), options.dtype)
        for row in islice(self.info.first_rows(), None if options.on_corrupt == "mask" else _PROBED_FRAMES):
            try:
                frame = self._one(row)
            except BadValue as fault:
                first_fault = first_fault or (row, fault)
            else:
                return FrameSpec((frame.shape[2], *frame.shape[:2]), options.dtype or torch_dtype(frame.dtype))
        assert first_fault is not None
        raise self.info.error(
            first_fault[0], f"{str(first_fault[1]).rstrip('.')}. None of the frames that follow can be decoded either."
        )

    @cached_property
    def _frame(self) -> tuple[tuple[int, ...], np.dtype]:
        """The shape and dtype of a frame in memory."""
        (channels, height, width), kind = self.frame_spec()
        assert kind is not None
        return (height, width, channels), numpy_dtype(kind)

    @cached_property
    def frame_bytes(self) -> int:
        """About what a frame takes in the cache."""
        if not self._is_packed:
            return self._raw_bytes
        sizes = []
        for row in islice(self.info.first_rows(), 0, _SIZED_FRAMES * 8, 8):
            with suppress(BadValue):
                sizes.append(len(pixels.to_jpeg(self._one(row), self._options.quality or 0)))
        return int(statistics.mean(sizes)) if sizes else self._raw_bytes // 8

    @property
    def _raw_bytes(self) -> int:
        return math.prod(self._frame[0]) * self._frame[1].itemsize

    @cached_property
    def _is_packed(self) -> bool:
        """Whether the cache keeps frames as JPEG."""
        return self._options.quality is not None and self._frame[1] == np.uint8

    @cached_property
    def _cache(self) -> FrameStore | None:
        if self._cache_in is None:
            return None
        shape, dtype = self._frame
        decoding = shape, dtype.str, self.decoding()
        info = self.info
        return FrameStore(self._cache_in, info.stored, decoding, self._raw_bytes, not self._is_packed, info.overlap)

    def footprints(self) -> list[Footprint]:
        with suppress(DataError):  # which is for a read of this column to raise, and not for one of another
            if self._cache is not None:
                return [self._cache.footprint(self.frame_bytes, self.seek_cost, lambda: self._decode_speed)]
        return []

    def frame_entries(self, frames: Ranges) -> set[str]:
        return set() if self._cache is None else self._cache.names(frames)

    def _open_frames(self, rows: list[int]) -> Ranges:
        """Around each of those rows, which a batch lacks, the frames that other windows are about to read.

        That is its sequence, or its piece. But a batch that lacks only the first few frames of a piece has windows of
        the piece before, and the rest is not open.
        """
        assert self._cache is not None
        index = self.info.frames
        frames = index.frames_at(np.array(rows))
        sequence = containing(index.sequence_bounds, frames)
        first, stop = index.sequence_bounds[sequence], index.sequence_bounds[sequence + 1]
        if not self._cache.opens_pieces:
            return Ranges(first, stop)
        places = index.places_in_pieces(frames)
        start = frames - places
        is_open = np.isin(start, start[places >= self.info.overlap])
        length = np.where(is_open, PIECE_FRAMES, self.info.overlap - self._cache.uncached_overlap)
        return Ranges(np.maximum(start, first), np.minimum(start + length, stop))

    def cacheable(self, rows: np.ndarray) -> np.ndarray:
        """Those of the rows whose frames the cache keeps."""
        if (cache := self._cache) is None:
            return rows[:0]
        return np.array([row for row, at in cache.addresses(rows.tolist()).items() if cache.is_kept(at)], np.int64)

    @cached_property
    def _decode_speed(self) -> float:
        """The bytes of cache that a second of one core stands in for."""
        seconds = []
        for row in self.info.frames.rows(np.minimum(_TIMED_FRAMES, len(self.info.frames) - 1)).tolist():
            start = time.thread_time()
            with suppress(BadValue):
                self._one(row)
            seconds.append(time.thread_time() - start)
        return self.frame_bytes / max(statistics.median(seconds), 1e-9)

    def read(self, rows: np.ndarray, skip: np.ndarray | None, hints: ReadHints) -> Values:
        shape, dtype = self._frame
        out = hints.allocate((len(rows), *shape), dtype)
        slots = range(len(rows)) if skip is None else np.flatnonzero(~skip).tolist()
        numbers = rows.tolist()
        places: dict[int, int] = {}
        repeats = [slot for slot in slots if places.setdefault(numbers[slot], slot) != slot]
        missing = self._from_cache(places, out, hints)
        faults = self._decode(missing, out, hints) if missing else {}
        for row in sorted(faults, key=places.__getitem__):
            self._mask(row, faults[row])
            out[places[row]] = 0
        for slot in repeats:
            out[slot] = out[places[numbers[slot]]]
        return Values(out.transpose(0, 3, 1, 2), np.isin(rows, list(faults)) if faults else None)

    def _from_cache(self, places: dict[int, int], out: np.ndarray, hints: ReadHints) -> dict[int, int]:
        """Returns the places that it could not fill."""
        if self._cache is None or not places:
            return places
        with runtime.timing("copy"):
            if self._is_packed:
                missing = dict(places)
                for row, data in self._cache.read_packed(places):
                    pixels.from_jpeg(data, out.shape[3], out[missing.pop(row)])
            else:
                missing = self._cache.read(places, as_bytes(out))
        runtime.count("frame_hits", len(places) - len(missing))
        return missing

    def _deliver(self, frame: np.ndarray, out: np.ndarray | None, address: Address | None) -> None:
        """Passes a decoded frame through `quality`, to its slot of the batch and to the cache, if it has either."""
        (shape, dtype), quality = self._frame, self._options.quality
        pixels.require_fit(frame, shape, dtype)
        packed = pixels.to_jpeg(frame, quality) if quality and frame.dtype == np.uint8 else None
        if packed and (out is not None or not self._is_packed):
            frame = pixels.from_jpeg(packed, shape[2])
        if out is not None:
            pixels.place(frame, out)
        if self._cache is not None and address is not None:
            data = (
                packed
                if packed and self._is_packed
                else np.ascontiguousarray(frame, dtype).reshape(-1).view(np.uint8).data
            )
            with runtime.timing("copy"):
                self._cache.write(address, data)

    def _mask(self, row: int, fault: BadValue) -> None:
        if not isinstance(fault, Corrupt) or (isinstance(fault, Unreadable) and self._options.on_corrupt != "mask"):
            raise self.info.error(row, fault)
        if self._options.on_corrupt != "mask":
            raise self.info.error(
                row, f'{fault}. Repair the row, or mask such frames with EncodedImage(on_corrupt="mask") in decode=.'
            )
        logger.warning("%s", self.info.error(row, f"{str(fault).rstrip('.')}. The frame is masked."))

    def pad_value(self, value: Any) -> Any:
        if not isinstance(value, bytes | bytearray | memoryview):
            return super().pad_value(value)
        frame = np.empty(*self._frame)
        try:
            self._deliver(self._decoded(bytes(value)), frame, None)
        except BadValue as fault:
            raise ArgumentError(f'pad_values["{self.info.name}"] is no frame of the column: {fault}') from None
        return frame.transpose(2, 0, 1)


def as_bytes(frames: np.ndarray) -> np.ndarray:
    return frames.reshape(len(frames), -1).view(np.uint8)
