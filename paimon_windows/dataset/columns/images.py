"""A column with an encoded image in each row."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import numpy as np

from ... import runtime
from ...cache.demands import Footprint
from ...cache.store.blocks import BlockStore
from ...cache.store.frames import Address
from ...cache.store.hints import ReadHints
from ...cache.store.inline import Payload, Payloads
from ...errors import DamagedFileError
from ...media.depth import Depth
from ...media.images.decoding import ImageDecoder, is_jpeg_of_size
from ...media.options import BadValue, ImageOptions
from ...plan.frames import Ranges
from .base import ColumnInfo
from .pixels import Faults, PixelColumn, bytes_of


class ImageColumn(PixelColumn):
    def __init__(
        self,
        info: ColumnInfo,
        options: ImageOptions,
        depth: Depth | None,
        cache_in: BlockStore | None,
        payloads: Payloads,
    ):
        super().__init__(info, options, depth, cache_in)
        self._payloads = payloads
        self._decoder = ImageDecoder(options)

    def prefetch(self, rows: np.ndarray) -> None:
        self._payloads.prefetch(rows)

    def footprints(self) -> list[Footprint]:
        decoded = [replace(footprint, is_cheap=self._is_cheap()) for footprint in super().footprints()]
        return [*self._payloads.footprints(), *decoded]

    def _is_cheap(self) -> bool:
        """Whether the frames are JPEGs that need nothing but decoding. No clock is asked, so that all ranks agree."""
        if self._options.quality:
            return False
        (height, width, _), _ = self._frame
        with suppress(BadValue, DamagedFileError):  # which are for a read of that row to raise
            (payload,) = self._payloads.read([next(self.info.first_rows())], ReadHints())
            return is_jpeg_of_size(payload, height, width)
        return False

    def frame_entries(self, frames: Ranges) -> set[str]:
        return self._payloads.frame_entries(frames) | super().frame_entries(frames)

    def decode_one(self, row: int) -> np.ndarray:
        (payload,) = self._payloads.read([row], ReadHints())
        return self._decoded(payload)

    def _decoded(self, payload: Payload) -> np.ndarray:
        frame = super()._decoded(payload)
        return self._depth(frame) if self._depth else frame

    def _worth_caching(self, rows: list[int]) -> dict[int, Address]:
        """Those of the rows that other windows are about to read, or that the cache keeps for later epochs."""
        if self._cache is None or not self._cache.takes_any:
            return {}
        addresses = self._cache.addresses(rows)
        if not addresses or not self.info.overlap:
            return addresses
        around = self._open_frames(rows)
        are_open = (around.stop > around.start).tolist()
        worth_it = {}
        for (row, address), is_open in zip(addresses.items(), are_open, strict=True):
            if is_open or self._cache.is_kept(address):
                worth_it[row] = address
        return worth_it

    def _decode(self, places: dict[int, int], out: np.ndarray, hints: ReadHints) -> Faults:
        rows = sorted(places)
        faults: Faults = {}
        payloads = self._payloads.read(rows, hints)
        addresses = self._worth_caching(rows)
        with runtime.timing("decode"):
            for row, payload in zip(rows, payloads, strict=True):
                runtime.check()
                try:
                    self._decode_into(payload, out[places[row]], addresses.get(row))
                except BadValue as fault:
                    faults[row] = fault
        runtime.count("frames_decoded", len(rows))
        return faults

    def _decode_into(self, payload: Payload, slot: np.ndarray, address: Address | None) -> None:
        if self._options.quality or self._depth:
            self._deliver(self._decoded(payload), slot, address)
            return
        self._decoder.decode(payload, slot)
        if self._cache is not None and address is not None:  # while the processor's cache still has the frame
            self._cache.write(address, bytes_of(slot))
