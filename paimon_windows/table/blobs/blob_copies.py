"""Copies a `.blob` file with nulls in place of some rows. Each record that it copies is held against its checksum."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from ... import runtime
from ..paimon.side_files import Section
from ..snapshot import Snapshot
from . import blob_files, records, sections
from .descriptors import places_in
from .reader import BlobReader

_READ_BYTES = 8 << 20


def has_values_in(snapshot: Snapshot, section: Section, rows: np.ndarray) -> bool:
    """`rows` is True for those in question."""
    return bool((sections.read_record_lengths(snapshot, section)[rows] >= 0).any())


def blob_file_with_only(snapshot: Snapshot, section: Section, column: str, is_kept: np.ndarray) -> Iterator[bytes]:
    """The bytes of the copy, a few megabytes at a time."""
    lengths = sections.read_record_lengths(snapshot, section)
    descriptors = blob_files.descriptors(lengths, section.path)
    copied = np.flatnonzero(is_kept & (lengths >= 0))
    read_numbers = np.cumsum(lengths[copied]) // _READ_BYTES

    files = BlobReader(snapshot)
    for rows in np.split(copied, np.flatnonzero(np.diff(read_numbers)) + 1):
        runtime.check()
        places = [place[:3] for place in places_in(pa.chunked_array([descriptors.take(rows)]))]
        values = files.checked_values(column, places)
        yield b"".join(records.record_of(value) for value in values if value is not None)
    yield blob_files.end_of_file(np.where(is_kept, lengths, blob_files.NULL_LENGTH).tolist())
