"""The blocks of descriptors of a BLOB column: one for each side file where a split has several."""

from __future__ import annotations

import numpy as np

from ...table.blobs import blob_files, sections
from ...table.paimon.side_files import Section
from .block import Block
from .blocks import Part
from .hints import ReadHints
from .sections import SectionedReader, WantedRows

_BLOCK_OVERHEAD_BYTES = 4096


class BlobDescriptors(SectionedReader[Block]):
    """It stands in for the `BlockStore`, which would read the descriptors of a whole split."""

    def parts(self, rows: list[int], hints: ReadHints) -> list[Part]:
        """The blocks that hold `rows`, which are sorted and distinct. Taken together, the places follow `rows`."""
        in_sections, others = self._divide(rows)
        of_whole_splits = self._store.parts(self._column, others, hints)
        if not in_sections:
            return of_whole_splits
        return sorted(self._parts_of(in_sections) + of_whole_splits, key=_first_row)

    def parts_to_prefetch(self, rows: list[int]) -> list[Part]:
        """In any order, and without the whole splits that the cache lacks, since it would not keep them."""
        in_sections, others = self._divide(rows)
        return self._parts_of(in_sections) + self._store.cached_parts(self._column, others)

    def sample(self) -> Block:
        """A block with some of the descriptors, by which to judge the size of all values."""
        first_row = self._store.frames.rows(np.arange(1)).tolist()
        ((block, _),) = self.parts(first_row, ReadHints())
        return block

    def extents(self, rows: list[int]) -> list[tuple[int, int]]:
        """The start and the stop of the rows whose descriptors are read along with those of `rows`."""
        in_sections, others = self._divide(rows)
        bounds = self._store.split_bounds
        of_whole_splits = [(bounds[split], bounds[split + 1]) for split in self._store.by_split(others)]
        return [(each.start, each.stop) for each in in_sections] + of_whole_splits

    def _parts_of(self, wanted: list[WantedRows]) -> list[Part]:
        return [(block, block.places(each.rows)) for block, each in zip(self._take(wanted), wanted, strict=True)]

    def _read_index(self, section: Section) -> bytes:
        return sections.read_record_lengths(self._store.snapshot, section).astype("<i8").tobytes()

    def _parse(self, index: bytes, section: Section, places: np.ndarray, start: int) -> tuple[Block, int]:
        if section.path:
            lengths = np.frombuffer(index, "<i8")
        else:
            lengths = np.full(section.stop - section.start, blob_files.NULL_LENGTH)
        array = blob_files.descriptors(lengths, sections.uri_of(self._store.snapshot, section)).take(places)
        return Block(array, start), array.nbytes + _BLOCK_OVERHEAD_BYTES


def _first_row(part: Part) -> int:
    block, places = part
    if block.rows is None:
        return block.start + places[0]
    return int(block.rows[places[0]])
