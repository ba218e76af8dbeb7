"""The bytes of a binary column that lie in the data files, as views of Arrow's buffers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import pyarrow as pa

from ...plan.frames import Ranges
from ..demands import Footprint
from ..policy import Tier
from .block import Block
from .blocks import BlockStore
from .hints import ReadHints

Payload = bytes | memoryview | None


class Payloads(Protocol):
    def read(self, rows: list[int], hints: ReadHints) -> Sequence[Payload]:
        """The bytes of each row, or None for a null. `rows` are sorted and distinct."""

    def prefetch(self, rows: np.ndarray) -> None:
        """Fetches what these rows need beyond their splits' blocks."""
        return None

    def footprints(self) -> list[Footprint]:
        return []

    def frame_entries(self, frames: Ranges) -> set[str]:
        """The entries that those frames need, of those that are deleted once they close."""
        return set()


def _buffers(array: pa.Array) -> tuple[memoryview, memoryview, np.ndarray | None]:
    """Where each value starts, the bytes of all, and which are null if any is."""
    _, offsets, data = array.buffers()
    bounds = memoryview(offsets).cast("B").cast("q" if pa.types.is_large_binary(array.type) else "i")
    is_null = None
    if array.null_count:
        is_null = np.asarray(array.is_null())
    return bounds[array.offset :], memoryview(data or b"").cast("B"), is_null


def _payloads_in(block: Block, places: Sequence[int]) -> list[Payload]:
    bounds, data, is_null = block.view(_buffers)
    payloads: list[Payload] = [data[bounds[place] : bounds[place + 1]] for place in places]
    if is_null is not None:
        for slot, place in enumerate(places):
            if is_null[place]:
                payloads[slot] = None
    return payloads


class InlinePayloads(Payloads):
    def __init__(self, store: BlockStore, column: str):
        self._store = store
        self._column = column

    def footprints(self) -> list[Footprint]:
        return [self._store.footprint(self._column, Tier.BULK)]

    def read(self, rows: list[int], hints: ReadHints) -> list[Payload]:
        payloads = []
        for block, places in self._store.parts(self._column, rows, hints):
            payloads += _payloads_in(block, places)
        return payloads
