"""A column with an encoded image in each row."""

from __future__ import annotations

import numpy as np

from ... import runtime
from ...cache.demands import Footprint
from ...cache.store.blocks import BlockStore
from ...cache.store.frames import Address
from ...cache.store.hints import ReadHints
from ...cache.store.inline import Payload, Payloads
from ...media.depth import Depth
from ...media.images.decoding import ImageDecoder
from ...media.options import BadValue, ImageOptions
from .base import ColumnInfo
from .pixels import Faults, PixelColumn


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
        return [*self._payloads.footprints(), *super().footprints()]

    def _one(self, row: int) -> np.ndarray:
        return self._decoded(self._payloads.read([row], ReadHints())[0])

    def _decoded(self, payload: Payload) -> np.ndarray:
        frame = super()._decoded(payload)
        return self._depth(frame) if self._depth else frame

    def _worth_caching(self, rows: list[int]) -> dict[int, Address]:
        addresses = {} if self._cache is None else self._cache.addresses(rows)
        if self._cache is None or not addresses or not self.info.overlap:
            return addresses
        start, stop = self._open_frames(rows)
        return {
            row: address
            for (row, address), is_open in zip(addresses.items(), (stop > start).tolist(), strict=True)
            if is_open or self._cache.is_kept(address)
        }

    def _decode(self, places: dict[int, int], out: np.ndarray, hints: ReadHints) -> Faults:
        rows, faults = sorted(places), {}
        payloads = self._payloads.read(rows, hints)
        addresses = self._worth_caching(rows)
        with runtime.timing("decode"):
            for row, payload in zip(rows, payloads, strict=True):
                runtime.check()
                frame = out[places[row]]
                try:
                    if self._options.quality or self._depth:
                        self._deliver(self._decoded(payload), frame, addresses.get(row))
                    else:
                        self._decoder.decode(payload, frame)
                        if self._cache is not None and row in addresses:  # while the processor's cache has it
                            self._cache.write(addresses[row], frame.reshape(-1).view(np.uint8).data)
                except BadValue as fault:
                    faults[row] = fault
        runtime.count("frames_decoded", len(rows))
        return faults
