"""A column with an encoded image in each row."""

from __future__ import annotations

import numpy as np

from .. import tasks
from ..cache.policy import Fate, Policy
from ..decode.images import ImageDecoder, decode_image
from ..decode.options import BadValue, EncodedImage
from ..store.blocks import BlockStore
from ..store.frames import Address
from ..store.inline import Payloads
from ..store.hints import Footprint, Reading
from .base import ColumnInfo
from .pixels import Faults, PixelColumn


class ImageColumn(PixelColumn):
    def __init__(self, info: ColumnInfo, options: EncodedImage, cache_in: BlockStore | None, payloads: Payloads):
        super().__init__(info, options, cache_in)
        self._payloads = payloads
        self._decoder = ImageDecoder(options)

    def prefetch(self, rows: np.ndarray, policy: Policy) -> None:
        self._payloads.prefetch(rows, policy)

    def footprints(self) -> list[Footprint]:
        return [*self._payloads.footprints(), *super().footprints()]

    def _one(self, row: int) -> np.ndarray:
        return decode_image(self._payloads.read([row], Reading())[0], self._options)

    def _worth_caching(self, rows: list[int], policy: Policy) -> dict[int, Address]:
        addresses = {} if self._cache is None else self._cache.addresses(rows)
        if not addresses or not self.info.overlap:
            return addresses
        start, stop = self._open_frames(rows, policy)
        return {
            row: address
            for (row, address), is_open in zip(addresses.items(), (stop > start).tolist(), strict=True)
            if is_open or policy.fate(address.name) is Fate.KEPT
        }

    def _decode(self, places: dict[int, int], out: np.ndarray, reading: Reading) -> Faults:
        rows, faults = sorted(places), {}
        payloads = self._payloads.read(rows, reading)
        addresses = self._worth_caching(rows, reading.policy)
        with tasks.timing("decode"):
            for row, payload in zip(rows, payloads, strict=True):
                tasks.check()
                frame = out[places[row]]
                try:
                    if self._options.quality:
                        self._deliver(decode_image(payload, self._options), frame, addresses.get(row), reading.policy)
                    else:
                        self._decoder.decode(payload, frame)
                        if (
                            self._cache is not None and row in addresses
                        ):  # at once, while the frame is in the processor's cache
                            self._cache.write(addresses[row], frame.reshape(-1).view(np.uint8).data, reading.policy)
                except BadValue as fault:
                    faults[row] = fault
        tasks.count("frames_decoded", len(rows))
        return faults
