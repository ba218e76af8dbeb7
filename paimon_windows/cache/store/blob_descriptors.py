"""Where each row's value of a BLOB column lies: by the index of its side file, or else by a block of descriptors."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...plan.frames import bounds_of
from ...table.blobs import sections
from ...table.blobs.descriptors import DESCRIPTOR_BYTES, Descriptors
from ...table.blobs.reader import BlobReader
from ...table.blobs.records import value_within
from ...table.blobs.remote import Range
from ...table.paimon.side_files import Section
from ..demands import Footprint
from ..ledger import disk_bytes
from ..policy import Tier
from .blocks import BlockStore
from .hints import ReadHints
from .sections import SectionedReader

NULL: Range = ("", 0, 0)
_LENGTH = np.dtype("<i8")  # of each record, in a cached index
_OVERHEAD_BYTES = 768  # of memory, for each file whose index is held


class _FileIndex(NamedTuple):
    """It takes four bytes a row, so that a process can hold those of tens of thousands of files."""

    uri: str  # empty for a section without a file
    bounds: np.ndarray  # where each record starts, and where the last one stops. That of a null is empty
    live: np.ndarray | None  # the rows of the file that are not deleted, if any is

    def place(self, row: int) -> Range:
        """`row` counts from the section's start."""
        if not self.uri:
            return NULL
        if self.live is not None:
            row = self.live.item(row)
        start = self.bounds.item(row)
        length = self.bounds.item(row + 1) - start
        if not length:
            return NULL
        return value_within(self.uri, start, length)


class BlobDescriptors(SectionedReader[_FileIndex]):
    def __init__(self, store: BlockStore, column: str, files: BlobReader):
        super().__init__(store, column, reads_in_place=store.snapshot.is_local)
        self._files = files

    def places(self, rows: list[int], hints: ReadHints) -> list[Range]:
        """For each of `rows`, which are sorted and distinct."""
        in_sections, others = self._divide(rows)
        from_indexes: list[Range] = []
        for index, wanted in zip(self._take(in_sections), in_sections, strict=True):
            for row in wanted.rows:
                from_indexes.append(index.place(row - wanted.start))
        if not others:
            return from_indexes

        from_blocks: list[Range] = []
        for block, places in self._store.parts(self._column, others, hints):
            from_blocks += map(block.view(Descriptors).range, places)
        by_row = dict(zip(others, from_blocks, strict=True))
        in_turn = iter(from_indexes)
        return [by_row.get(row) or next(in_turn) for row in rows]

    def prefetch(self, rows: list[int]) -> None:
        """The indexes of the side files of sorted rows."""
        in_sections, _ = self._divide(rows)
        self._take(in_sections)

    def footprints(self) -> list[Footprint]:
        size = 0
        for each in self._store.splits:
            sectioned = each.split.sectioned.get(self._column)
            if sectioned is None:
                size += DESCRIPTOR_BYTES * each.rows
            elif not self._reads_in_place:
                lengths = [section.stop - section.start for section in sectioned.sections if section.path]
                size += sum(disk_bytes(length * _LENGTH.itemsize) for length in lengths)
        if not size:
            return []
        return [self._store.footprint(self._column, Tier.SMALL, size / self._store.split_bounds[-1])]

    def _read_index(self, section: Section) -> bytes:
        return sections.read_record_lengths(self._store.snapshot, section, self._files).astype(_LENGTH).tobytes()

    def _parse(self, index: bytes, section: Section, places: np.ndarray, start: int) -> tuple[_FileIndex, int]:
        if not section.path:
            return _FileIndex("", np.arange(0), None), _OVERHEAD_BYTES
        lengths = np.frombuffer(index, _LENGTH)
        bounds = bounds_of(np.maximum(lengths, 0)).astype(np.min_scalar_type(section.size))
        size = _OVERHEAD_BYTES + bounds.nbytes
        live = None
        if len(places) < len(lengths):
            live = places.astype(np.min_scalar_type(len(lengths)))
            size += live.nbytes
        return _FileIndex(sections.uri_of(self._store.snapshot, section), bounds, live), size
