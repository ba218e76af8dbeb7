"""What image and video columns share: frames come from the cache where they can, and are decoded where they must."""

from __future__ import annotations

import logging
import math
import statistics
import time
from abc import abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import islice

import numpy as np

from ... import runtime
from ...cache.demands import Footprint
from ...cache.store.blocks import BlockStore
from ...cache.store.frames import Address, FrameStore
from ...cache.store.hints import ReadHints
from ...cache.store.inline import Payload
from ...errors import ArgumentError, DataError
from ...media import pixels
from ...media.depth import Depth, DepthScale
from ...media.images.decoding import CODEC_VERSIONS, decode_image
from ...media.options import MODE_CHANNELS, BadValue, Corrupt, ImageOptions, Unreadable, numpy_dtype, torch_dtype
from ...plan.frames import PIECE_FRAMES, Ranges, containing
from .base import Column, ColumnInfo, FrameSpec, Values

logger = logging.getLogger("paimon_windows")

# If this many frames in a row cannot be decoded, the column does not hold images.
_PROBED_FRAMES = 256
# The size of a frame as JPEG is judged by so many, so far apart. If none can be decoded, it is guessed.
_SIZED_FRAMES = 3
_SIZED_STEP = 8
_USUAL_PACKING = 8
_TIMED_FRAMES = (40, 29, 20, 11, 2)  # backwards, so that a video's decoder cannot go on from the one before
_IF_CORRUPT = 'Repair the row, or mask such frames with EncodedImage(on_corrupt="mask") in decode=.'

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

    @property
    def is_depth(self) -> bool:
        """Whether it turns what is stored into distances."""
        return isinstance(self._depth, DepthScale)

    @abstractmethod
    def decode_one(self, row: int) -> np.ndarray:
        """Decodes one row."""

    @abstractmethod
    def _decode(self, places: dict[int, int], out: np.ndarray, hints: ReadHints) -> Faults:
        """Decodes each row to its place in `out`, and into the cache. Returns what is wrong with those that fail."""

    def _decoded(self, payload: Payload) -> np.ndarray:
        """An encoded image, as a frame of this column."""
        return decode_image(payload, self._options)

    def decoding(self) -> list[object]:
        options = replace(self._options, on_corrupt="error")  # which changes no pixel
        return [repr(options), options.takes_shortcuts, repr(self._depth), *CODEC_VERSIONS]

    def _find_frame_spec(self) -> FrameSpec:
        options = self._options
        if options.mode and options.size and options.dtype:
            return FrameSpec((MODE_CHANNELS[options.mode], *options.size), options.dtype)
        frame = self._first_whole_frame()
        height, width, channels = frame.shape
        return FrameSpec((channels, height, width), options.dtype or torch_dtype(frame.dtype))

    def _first_whole_frame(self) -> np.ndarray:
        most_tries = None if self.masks_faults else _PROBED_FRAMES
        first_fault = None
        for row in islice(self.info.first_rows(), most_tries):
            try:
                return self.decode_one(row)
            except BadValue as fault:
                if first_fault is None:
                    first_fault = (row, fault)
        assert first_fault is not None
        row, first = first_fault
        raise self.info.error(
            row,
            f"{first.cause}. None of the frames that follow can be decoded either.",
            remedy=first.remedy or "Repair the column, or leave it out of columns=.",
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
        for row in islice(self.info.first_rows(), 0, _SIZED_FRAMES * _SIZED_STEP, _SIZED_STEP):
            with suppress(BadValue):
                sizes.append(len(pixels.to_jpeg(self.decode_one(row), self._options.quality or 0)))
        if not sizes:
            return self._raw_bytes // _USUAL_PACKING
        return int(statistics.mean(sizes))

    @property
    def _raw_bytes(self) -> int:
        shape, dtype = self._frame
        return math.prod(shape) * dtype.itemsize

    @cached_property
    def _is_packed(self) -> bool:
        """Whether the cache keeps frames as JPEG."""
        _, dtype = self._frame
        return self._options.quality is not None and dtype == np.uint8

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
        if self._cache is None:
            return set()
        return self._cache.names(frames)

    def _open_frames(self, rows: list[int]) -> Ranges:
        """Around each of those rows, which a batch lacks, the frames that other windows are about to read.

        That is its sequence, or its piece. But a batch that lacks only the first few frames of a piece has windows of
        the piece before, and the rest is not open.
        """
        assert self._cache is not None
        index = self.info.frames
        frames = index.frames_at(np.array(rows))
        sequence = containing(index.sequence_bounds, frames)
        first = index.sequence_bounds[sequence]
        stop = index.sequence_bounds[sequence + 1]
        if not self._cache.opens_pieces:
            return Ranges(first, stop)
        places = index.places_in_pieces(frames)
        start = frames - places
        is_open = np.isin(start, start[places >= self.info.overlap])
        length = np.where(is_open, PIECE_FRAMES, self.info.overlap - self._cache.uncached_overlap)
        return Ranges(np.maximum(start, first), np.minimum(start + length, stop))

    def cacheable(self, rows: np.ndarray) -> np.ndarray:
        """Those of the rows whose frames the cache keeps."""
        cache = self._cache
        if cache is None:
            return rows[:0]
        addresses = cache.addresses(rows.tolist())
        return np.array([row for row, address in addresses.items() if cache.is_kept(address)], np.int64)

    @cached_property
    def _decode_speed(self) -> float:
        """The bytes of cache that a second of one core stands in for."""
        frames = np.minimum(_TIMED_FRAMES, len(self.info.frames) - 1)
        seconds = []
        for row in self.info.frames.rows(frames).tolist():
            start = time.thread_time()
            with suppress(BadValue):
                self.decode_one(row)
            seconds.append(time.thread_time() - start)
        return self.frame_bytes / max(statistics.median(seconds), 1e-9)

    def read(self, rows: np.ndarray, skip: np.ndarray | None, hints: ReadHints) -> Values:
        shape, dtype = self._frame
        out = hints.allocate((len(rows), *shape), dtype)
        places, repeats = _first_slots(rows, skip)
        faults = self.fill(places, out, hints)
        for row in sorted(faults, key=places.__getitem__):
            self._mask(row, faults[row])
            out[places[row]] = 0
        masked = None
        if faults:
            masked = np.isin(rows, list(faults))
        for slot, first_slot in repeats:
            out[slot] = out[first_slot]
        return Values(out.transpose(0, 3, 1, 2), masked)

    def fill(self, places: dict[int, int], out: np.ndarray, hints: ReadHints) -> Faults:
        """Puts each row's frame at its place in `out`. Returns what is wrong with those that fail."""
        missing = self._from_cache(places, out, hints)
        if not missing:
            return {}
        return self._decode(missing, out, hints)

    def _from_cache(self, places: dict[int, int], out: np.ndarray, hints: ReadHints) -> dict[int, int]:
        """Returns the places that it could not fill."""
        if not places or self._cache is None:
            return places
        with runtime.timing("copy"):
            if self._is_packed:
                missing = dict(places)
                for row, data in self._cache.read_packed(places):
                    pixels.from_jpeg(data, out.shape[3], out[missing.pop(row)])
            else:
                missing = self._cache.read(places, out.reshape(len(out), -1).view(np.uint8))
        runtime.count("frame_hits", len(places) - len(missing))
        return missing

    def _deliver(self, frame: np.ndarray, out: np.ndarray | None, address: Address | None) -> None:
        """Passes a decoded frame through `quality`, to its slot of the batch and to the cache, if it has either."""
        shape, dtype = self._frame
        pixels.require_fit(frame, shape, dtype)
        jpeg = None
        if self._options.quality and frame.dtype == np.uint8:
            jpeg = pixels.to_jpeg(frame, self._options.quality)
            needs_pixels = out is not None or not self._is_packed
            if needs_pixels:
                frame = pixels.from_jpeg(jpeg, shape[2])
        if out is not None:
            pixels.place(frame, out)
        if self._cache is None or address is None:
            return
        data: bytes | memoryview
        if jpeg is not None and self._is_packed:
            data = jpeg
        else:
            data = bytes_of(np.ascontiguousarray(frame, dtype))
        with runtime.timing("copy"):
            self._cache.write(address, data)

    def _mask(self, row: int, fault: BadValue) -> None:
        """Logs a fault that may be masked, and raises any other."""
        remedy = fault.remedy
        if self.masks_faults and isinstance(fault, Corrupt):
            logger.warning("%s", self.info.error(row, f"{fault.cause}. The frame is masked.", remedy=remedy))
            return
        if isinstance(fault, Corrupt) and not isinstance(fault, Unreadable):
            remedy = f"{remedy} {_IF_CORRUPT}".lstrip()
        raise self.info.error(row, f"{fault.cause}.", remedy=remedy)

    def pad_value(self, value: object) -> object:
        if not isinstance(value, bytes | bytearray | memoryview):
            return super().pad_value(value)
        frame = np.empty(*self._frame)
        try:
            self._deliver(self._decoded(bytes(value)), frame, None)
        except BadValue as fault:
            raise ArgumentError(
                f'pad_values["{self.info.name}"] is no frame of the column: {fault.cause}.',
                remedy=fault.remedy or "Give an encoded image like those of the column.",
            ) from None
        return frame.transpose(2, 0, 1)


def _first_slots(rows: np.ndarray, skip: np.ndarray | None) -> tuple[dict[int, int], list[tuple[int, int]]]:
    """The first slot of each row that is not skipped; and each later slot of a row, with its first."""
    slots: Iterable[int] = range(len(rows))
    if skip is not None:
        slots = np.flatnonzero(~skip).tolist()
    row_in = rows.tolist()
    places: dict[int, int] = {}
    repeats = []
    for slot in slots:
        first_slot = places.setdefault(row_in[slot], slot)
        if first_slot != slot:
            repeats.append((slot, first_slot))
    return places, repeats


def bytes_of(frame: np.ndarray) -> memoryview:
    """Of a contiguous frame, without a copy."""
    return frame.reshape(-1).view(np.uint8).data
