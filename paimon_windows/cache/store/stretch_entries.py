"""The cache's entries that each hold a stretch of one column: its decoded frames, or a page of its remote values."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import xxhash

from ...plan.frames import PIECE_FRAMES, Ranges, bounds_of, containing
from ...plan.stretches import Stretches
from ..policy import entry_name
from .blocks import BlockStore

_MAX_NAMES = 2**17


class StretchEntry(NamedTuple):
    name: str
    frames: int


def part_of_piece(frame_bytes: float, most_bytes: int) -> int:
    """The longest stretch that divides a piece and takes no more than `most_bytes`, or else a single frame."""
    most = max(1, min(PIECE_FRAMES, int(most_bytes // frame_bytes)))
    return max(length for length in range(1, most + 1) if PIECE_FRAMES % length == 0)


class StretchEntries:
    """A range of frames that reaches up to `overlap` frames into another piece does not need that piece's entry."""

    def __init__(self, blocks: BlockStore, kind: str, owner: str, length: int, overlap: int):
        self.stretches = Stretches(blocks.frames, length)
        self.owner = owner
        self._blocks = blocks
        self._kind = kind
        self._overlap = overlap
        self._known: dict[int, StretchEntry] = {}  # by the number of the stretch

    def of(self, stretches: Iterable[int]) -> dict[int, StretchEntry]:
        if len(self._known) >= _MAX_NAMES:
            self._known = {}
        known = self._known  # which stays whole here, even if another thread starts afresh
        wanted = set(stretches)
        new = [stretch for stretch in wanted if stretch not in known]
        if new:
            known.update(zip(new, self._name(new), strict=True))
        return {stretch: known[stretch] for stretch in wanted}

    def _name(self, stretches: list[int]) -> list[StretchEntry]:
        """A name comes from where the frames are stored, so that no append changes it."""
        index = self._blocks.frames
        frames = self.stretches.frames(np.array(stretches))
        lengths = frames.stop - frames.start
        # A stretch may lie in several ranges of rows, each of which is within one split.
        splits, rows = index.row_ranges(frames).cut(index.split_bounds)
        stretch_of_range = containing(bounds_of(lengths), bounds_of(rows.stop - rows.start)[:-1])
        starts, stops = (np.array(rows) - index.split_bounds[splits]).tolist()

        places = [""] * len(stretches)
        for number, split, start, stop in zip(stretch_of_range.tolist(), splits.tolist(), starts, stops, strict=True):
            places[number] += f"{self._blocks.splits[split].split.key} {start} {stop} "
        names = [entry_name(self._kind, self.owner, xxhash.xxh3_128_hexdigest(place.encode())) for place in places]
        return list(map(StretchEntry, names, lengths.tolist()))

    def _needed(self, frames: Ranges) -> Ranges:
        index = self._blocks.frames
        in_last_piece = index.places_in_pieces(frames.stop - 1) + 1
        ends_sequence = np.isin(frames.stop, index.sequence_bounds)
        is_overlap = (in_last_piece <= self._overlap) & ~ends_sequence
        stop = np.where(is_overlap, frames.stop - in_last_piece, frames.stop)
        return self.stretches.touched(Ranges(frames.start, stop).take(stop > frames.start))

    def names(self, frames: Ranges) -> set[str]:
        """Of the entries that those frames need."""
        return {entry.name for entry in self.of(self._needed(frames).members().tolist()).values()}

    def count_by_length(self, frames: Ranges) -> np.ndarray:
        """How many of those entries have 0, 1, 2 ... frames."""
        return self.stretches.count_by_length(self._needed(frames))
