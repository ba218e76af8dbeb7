"""Paimon's `.blob` files, and where each row's value is in one.

    record, record, ... | the index, which has the length of each row's record | footer

`records.py` checks a record, which also exposes a changed length.
"""

from __future__ import annotations

import struct
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from ..paimon.side_files import pack_numbers, unpack_numbers
from ..storage.location import Location
from .file_ends import FileEnd, require_version

NULL_LENGTH = -1
_PLACEHOLDER_LENGTH = -2  # which stands for the value in an older file. With no such file, it is null
_FOOTER = struct.Struct("<IB")  # the length of the index, and Paimon's version
_VERSION = 1
_MAGIC_BYTES = 4  # before the value in a record
_OVERHEAD_BYTES = 16  # of a record, beside its value


def end_of_file(lengths: list[int]) -> bytes:
    """The index and the footer, after records of those lengths."""
    index = pack_numbers(lengths)
    return index + _FOOTER.pack(len(index), _VERSION)


def read_index(stream: BinaryIO, size: int, location: Location, uri: str) -> bytes:
    end = FileEnd(stream, size, location, uri)
    length, version = _FOOTER.unpack(end.last(_FOOTER.size))
    require_version(version, location, uri)
    return end.last(length + _FOOTER.size)[:length]


def record_lengths(index: bytes, size: int) -> np.ndarray | None:
    """One for each row, which is negative for a null. None if they cannot be those of a file of that size."""
    lengths = unpack_numbers(index)
    of_values = [length for length in lengths if length not in (NULL_LENGTH, _PLACEHOLDER_LENGTH)]
    fill_the_file = sum(of_values) + len(index) + _FOOTER.size == size
    if not fill_the_file or min(of_values, default=_OVERHEAD_BYTES) < _OVERHEAD_BYTES:
        return None
    return np.array(lengths, np.int64)


def descriptors(lengths: np.ndarray, uri: str) -> pa.StructArray:
    """Of the rows with those `record_lengths`, as `Snapshot.read` gives them."""
    is_null = lengths < 0
    sizes = np.where(is_null, 0, lengths)
    record_offsets = np.cumsum(sizes) - sizes
    uris = pa.DictionaryArray.from_arrays(is_null.astype(np.int32), [uri, ""])
    offsets = np.where(is_null, 0, record_offsets + _MAGIC_BYTES)
    value_lengths = np.where(is_null, 0, lengths - _OVERHEAD_BYTES)
    return pa.StructArray.from_arrays([uris, pa.array(offsets), pa.array(value_lengths)], ["uri", "offset", "length"])
