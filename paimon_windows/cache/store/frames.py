"""A column's decoded frames in the cache: an entry for each stretch, with a slot for each frame."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...plan.frames import Ranges
from ..demands import Footprint
from ..ledger import disk_bytes
from ..policy import Tier
from ..slots import SlotFiles, Slots, slot_bytes
from .blocks import BlockStore
from .stretch_entries import StretchEntries, part_of_piece

STRETCH_BYTES = 32 << 20  # A stretch is the frames of a piece or, if they take more than this, an equal part of them.
# To decode so many frames of another piece for each window that needs them costs little, and saves a stretch of room.
_UNCACHED_OVERLAP = 2
_SPAN_BYTES = 640 << 10  # so that what is read is still in the processor's cache when it is checked


class Address(NamedTuple):
    """Where a frame belongs in the cache."""

    name: str  # of its stretch's entry
    slots: int  # of that entry
    slot: int


class _Span:
    """Frames that follow each other both in an entry and in the batch, and so move in one call."""

    __slots__ = ("place", "rows", "slot", "slots")

    def __init__(self, slots: Slots, slot: int, place: int, row: int):
        self.slots = slots
        self.slot = slot  # of the first frame, in the entry
        self.place = place  # and in the batch
        self.rows = [row]

    def goes_on_with(self, slots: Slots, slot: int, place: int) -> bool:
        if slots is not self.slots:
            return False
        count = len(self.rows)
        return slot == self.slot + count and place == self.place + count


class FrameStore:
    """`decoding` is all that decides the pixels, besides the stored bytes. Frames of a fixed size are raw pixels."""

    def __init__(
        self, blocks: BlockStore, column: str, decoding: Sequence[object], raw_bytes: int, is_fixed: bool, overlap: int
    ):
        self.uncached_overlap = overlap if overlap <= _UNCACHED_OVERLAP else 0
        self._blocks = blocks
        self._is_fixed = is_fixed
        self._owner = blocks.owner(column, decoding)
        length = part_of_piece(raw_bytes, STRETCH_BYTES)
        self._entries = StretchEntries(blocks, "frames", self._owner, length, self.uncached_overlap)
        self._files = SlotFiles(blocks.disk)

    def footprint(self, frame_bytes: int, seek_cost: int, decode_speed: Callable[[], float]) -> Footprint:
        def measure(frames: Ranges) -> float:
            counts = self._entries.count_by_length(frames)
            one_slot = slot_bytes(frame_bytes, self._is_fixed)
            sizes = [disk_bytes(length * one_slot) for length in range(len(counts))]
            return float(np.dot(np.array(sizes, float), counts))

        return Footprint(self._owner, Tier.FRAMES, measure, seek_cost=seek_cost, decode_speed=decode_speed)

    def addresses(self, rows: Iterable[int]) -> dict[int, Address]:
        rows = list(rows)
        frames = self._blocks.frames.frames_at(np.array(rows, np.int64))
        stretches, slots = (each.tolist() for each in self._entries.stretches.locate(frames))
        entries = self._entries.of(stretches)
        addresses = {}
        for row, stretch, slot in zip(rows, stretches, slots, strict=True):
            name, count = entries[stretch]
            addresses[row] = Address(name, count, slot)
        return addresses

    def names(self, frames: Ranges) -> set[str]:
        return self._entries.names(frames)

    def read(self, places: dict[int, int], frames: np.ndarray) -> dict[int, int]:
        """Copies each row's raw frame to its place in `frames`, `(n, bytes)` uint8. Returns the rows it lacks."""
        size = frames.shape[1]
        memory = frames.reshape(-1).data
        spans, missing = self._spans(places, size)
        for span in spans:
            filled = memory[span.place * size : (span.place + len(span.rows)) * size]
            span.slots.fill(span.slot, filled)
            for at, row in enumerate(span.rows):
                if not span.slots.confirms(span.slot + at, filled[at * size : (at + 1) * size]):
                    missing[row] = span.place + at
        return missing

    def _spans(self, places: dict[int, int], frame_bytes: int) -> tuple[list[_Span], dict[int, int]]:
        """Those of the rows that the cache seems to have, and the places of the others."""
        longest = _SPAN_BYTES // frame_bytes
        entries: dict[str, Slots | None] = {}
        spans: list[_Span] = []
        missing = {}
        for row, (name, count, slot) in self.addresses(places).items():
            if name not in entries:
                entries[name] = self._files.find(name, count)
            slots = entries[name]
            is_there = slots is not None and slots.has(slot)
            if slots is not None and not is_there and self._files.forget_if_gone(name):
                slots = entries[name] = self._files.find(name, count)
                is_there = slots is not None and slots.has(slot)

            place = places[row]
            if slots is None or not is_there or slots.room != frame_bytes:
                missing[row] = place
            elif spans and spans[-1].goes_on_with(slots, slot, place) and len(spans[-1].rows) < longest:
                spans[-1].rows.append(row)
            else:
                spans.append(_Span(slots, slot, place, row))
        return spans, missing

    def read_packed(self, rows: Iterable[int]) -> Iterator[tuple[int, memoryview]]:
        """The rows that the cache has, each with its bytes."""
        for row, address in self.addresses(rows).items():
            data = self._read_slot(address)
            if data is None and self._files.forget_if_gone(address.name):
                data = self._read_slot(address)
            if data is not None:
                yield row, data

    def _read_slot(self, address: Address) -> memoryview | None:
        slots = self._files.find(address.name, address.slots)
        if slots is None:
            return None
        return slots.read(address.slot)

    @property
    def takes_any(self) -> bool:
        """Whether the policy gives these frames any room."""
        shares = self._blocks.disk.policy.shares.get(self._owner)
        return shares is not None and shares.open > 0

    @property
    def opens_pieces(self) -> bool:
        return self._blocks.disk.opens_pieces

    def is_kept(self, address: Address) -> bool:
        """Whether the frame is meant to stay for later epochs."""
        return self._blocks.disk.keeps(address.name)

    def takes(self, address: Address, frame_bytes: int) -> bool:
        """Whether a frame of about that size can be written there."""
        return self._for_writing(address, frame_bytes) is not None

    def _for_writing(self, address: Address, frame_bytes: int) -> Slots | None:
        return self._files.for_writing(address.name, address.slots, frame_bytes, self._is_fixed)

    def write(self, address: Address, frame: memoryview | bytes) -> None:
        awaits_second_read = self._owner in self._blocks.disk.policy.awaiting_second_read
        if awaits_second_read and self._is_first_read(address, len(frame)):
            return
        slots = self._for_writing(address, len(frame))
        if slots is not None:
            self._files.write(slots, address.slot, frame)

    def _is_first_read(self, address: Address, frame_bytes: int) -> bool:
        """It leaves the mark by which the next one is known. The read has just looked for the frame in its entry."""
        slots = self._files.held(address.name) or self._for_writing(address, frame_bytes)
        if slots is None:
            return True
        if slots.was_decoded(address.slot):
            return False
        self._files.write(slots, address.slot, None)
        return True
