"""A column's decoded frames in the cache: an entry for each stretch, with a slot for each frame."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import xxhash

from ...plan.frames import PIECE_FRAMES, Ranges, bounds_of, containing
from ...plan.stretches import Stretches
from ..demands import Footprint
from ..ledger import disk_bytes
from ..policy import Tier, entry_name
from ..slots import SlotFiles, Slots, slot_bytes
from .blocks import BlockStore

STRETCH_BYTES = 32 << 20  # A stretch is the frames of a piece or, if they take more than this, an equal part of them.
# To decode so many frames of another piece for each window that needs them costs little, and saves a stretch of room.
_UNCACHED_OVERLAP = 2
_SPAN_BYTES = 640 << 10  # so that what is read is still in the processor's cache when it is checked
_MAX_NAMES = 2**17


class Address(NamedTuple):
    name: str
    slots: int
    slot: int


class FrameStore:
    """`decoding` is all that decides the pixels, besides the stored bytes. Frames of a fixed size are raw pixels."""

    def __init__(
        self, blocks: BlockStore, column: str, decoding: Sequence[object], raw_bytes: int, is_fixed: bool, overlap: int
    ):
        self.uncached_overlap = overlap if overlap <= _UNCACHED_OVERLAP else 0
        self._blocks = blocks
        self._is_fixed = is_fixed
        self._owner = blocks.owner(column, decoding)
        fitting = range(1, max(1, min(PIECE_FRAMES, STRETCH_BYTES // raw_bytes)) + 1)
        self._stretches = Stretches(blocks.frames, max(length for length in fitting if PIECE_FRAMES % length == 0))
        self._known: dict[int, tuple[str, int]] = {}
        self._files = SlotFiles(blocks.disk)

    def footprint(self, frame_bytes: int, seek_cost: int, decode_speed: Callable[[], float]) -> Footprint:
        def measure(frames: Ranges) -> float:
            counts = self._stretches.count_by_length(self._stretches.touched(self._without_overlap(frames)))
            sizes = [disk_bytes(length * slot_bytes(frame_bytes, self._is_fixed)) for length in range(len(counts))]
            return float(np.dot(np.array(sizes, float), counts))

        return Footprint(self._owner, Tier.FRAMES, measure, seek_cost=seek_cost, decode_speed=decode_speed)

    def _without_overlap(self, frames: Ranges) -> Ranges:
        """Less the few frames by which a range reaches into another piece, which are decoded and not cached."""
        index = self._blocks.frames
        excess = index.places_in_pieces(frames.stop - 1) + 1
        is_overlap = (excess <= self.uncached_overlap) & ~np.isin(frames.stop, index.sequence_bounds)
        stop = frames.stop - excess * is_overlap
        return Ranges(frames.start, stop).take(stop > frames.start)

    def _entries(self, stretches: Iterable[int]) -> dict[int, tuple[str, int]]:
        """Each one's name and slots. The name comes from where the frames are stored, so no append changes it."""
        known = self._known = self._known if len(self._known) < _MAX_NAMES else {}
        wanted = set(stretches)
        if new := [stretch for stretch in wanted if stretch not in known]:
            index, frames = self._blocks.frames, self._stretches.frames(np.array(new))
            splits, rows = index.row_ranges(frames).cut(index.split_bounds)
            owners = containing(bounds_of(frames.stop - frames.start), bounds_of(rows.stop - rows.start)[:-1])
            starts, stops = (np.array(rows) - index.split_bounds[splits]).tolist()
            places = [""] * len(new)
            for owner, split, start, stop in zip(owners.tolist(), splits.tolist(), starts, stops, strict=True):
                places[owner] += f"{self._blocks.splits[split].split.key} {start} {stop} "
            for stretch, place, count in zip(new, places, (frames.stop - frames.start).tolist(), strict=True):
                known[stretch] = entry_name("frames", self._owner, xxhash.xxh3_128_hexdigest(place.encode())), count
        return {stretch: known[stretch] for stretch in wanted}

    def addresses(self, rows: Iterable[int]) -> dict[int, Address]:
        rows = list(rows)
        located = self._stretches.locate(self._blocks.frames.frames_at(np.array(rows, np.int64)))
        stretches, slots = (each.tolist() for each in located)
        entries = self._entries(stretches)
        return {
            row: Address(*entries[stretch], slot) for row, stretch, slot in zip(rows, stretches, slots, strict=True)
        }

    def names(self, frames: Ranges) -> set[str]:
        stretches = self._stretches.touched(self._without_overlap(frames)).members()
        return {name for name, _ in self._entries(stretches.tolist()).values()}

    def read(self, places: dict[int, int], frames: np.ndarray) -> dict[int, int]:
        """Copies each row's raw frame to its place in `frames`, `(n, bytes)` uint8. Returns the rows it lacks."""
        size, memory, most = frames.shape[1], frames.reshape(-1).data, _SPAN_BYTES // frames.shape[1]
        missing: dict[int, int] = {}
        entries: dict[str, Slots | None] = {}
        # Frames that follow each other in an entry and in the batch move in one call: a slot, a place, and their rows.
        spans: list[tuple[Slots, int, int, list[int]]] = []
        for row, (name, count, slot) in self.addresses(places).items():
            if name not in entries:
                entries[name] = self._files.find(name, count)
            slots, place = entries[name], places[row]
            if slots is not None and not slots.has(slot) and self._files.forget_if_gone(name):
                slots = entries[name] = self._files.find(name, count)
            if slots is None or slots.room != size or not slots.has(slot):
                missing[row] = place
            elif spans and (last := spans[-1])[0] is slots and slot - last[1] == place - last[2] == len(last[3]) < most:
                last[3].append(row)
            else:
                spans.append((slots, slot, place, [row]))
        for slots, slot, place, rows in spans:
            span = memory[place * size : (place + len(rows)) * size]
            slots.fill(slot, span)
            for at, row in enumerate(rows):
                if not slots.confirms(slot + at, span[at * size : (at + 1) * size]):
                    missing[row] = place + at
        return missing

    def read_packed(self, rows: Iterable[int]) -> Iterator[tuple[int, memoryview]]:
        """The rows that the cache has, each with its bytes."""
        for row, (name, count, slot) in self.addresses(rows).items():
            for _ in range(2):
                slots = self._files.find(name, count)
                if slots is not None and (data := slots.read(slot)) is not None:
                    yield row, data
                    break
                if not self._files.forget_if_gone(name):
                    break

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
        if (slots := self._for_writing(address, len(frame))) is not None:
            self._files.write(slots, address.slot, frame)
