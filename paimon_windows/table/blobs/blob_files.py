"""Paimon's `.blob` files, and where each row's value is in one.

    record, record, ... | the index, which has the length of each row's record | footer

`records.py` checks a record, which also exposes a changed length.
"""

from __future__ import annotations

import struct

import numpy as np
import pyarrow as pa

from ..paimon.side_files import pack_numbers
from .file_ends import FileEnd, require_version

NULL_LENGTH = -1
_PLACEHOLDER_LENGTH = -2  # which stands for the value in an older file. With no such file, it is null
_FOOTER = struct.Struct("<IB")  # the length of the index, and Paimon's version
_VERSION = 1
_MAGIC_BYTES = 4  # before the value in a record
_OVERHEAD_BYTES = 16  # of a record, beside its value
_DIGIT_BITS = 7  # of each byte of a number in the index. The eighth says that more follow
_MOST_DIGITS = 8


def end_of_file(lengths: list[int]) -> bytes:
    """The index and the footer, after records of those lengths."""
    index = pack_numbers(lengths)
    return index + _FOOTER.pack(len(index), _VERSION)


def most_index_bytes(rows: int, size: int) -> int:
    """With the footer, for a file of that size."""
    digits = size.bit_length() // _DIGIT_BITS + 1
    return rows * digits + _FOOTER.size


def read_index(end: FileEnd) -> bytes:
    length, version = _FOOTER.unpack(end.last(_FOOTER.size))
    require_version(version, end.location, end.uri)
    return end.last(length + _FOOTER.size)[:length]


def record_lengths(index: bytes, size: int) -> np.ndarray | None:
    """One for each row, which is negative for a null. None if they cannot be those of a file of that size."""
    lengths = _numbers_in(index)
    if lengths is None:
        return None
    of_values = lengths[(lengths != NULL_LENGTH) & (lengths != _PLACEHOLDER_LENGTH)]
    are_possible = ((of_values >= _OVERHEAD_BYTES) & (of_values <= size)).all()
    if not are_possible or of_values.sum() + len(index) + _FOOTER.size != size:
        return None
    return lengths


def _numbers_in(index: bytes) -> np.ndarray | None:
    """The inverse of `pack_numbers`, ten times as fast as pypaimon's. None if the bytes are no such list.

    Each number is stored as its difference from the one before, with the sign in the lowest bit.
    """
    digits = np.frombuffer(index, np.uint8).astype(np.int64)
    stops = np.flatnonzero(digits >> _DIGIT_BITS == 0) + 1
    if not len(stops) or stops[-1] != len(digits):
        return None
    starts = np.concatenate([[0], stops[:-1]])
    places = np.arange(len(digits)) - starts.repeat(stops - starts)
    if places.max() >= _MOST_DIGITS:
        return None
    values = digits & (2**_DIGIT_BITS - 1)
    signed = np.add.reduceat(values << (_DIGIT_BITS * places), starts)
    return np.cumsum((signed >> 1) ^ -(signed & 1))


def descriptors(lengths: np.ndarray, uri: str) -> pa.StructArray:
    """Of the rows with those `record_lengths`, as `Snapshot.read` gives them."""
    is_null = lengths < 0
    sizes = np.where(is_null, 0, lengths)
    record_offsets = np.cumsum(sizes) - sizes
    uris = pa.DictionaryArray.from_arrays(is_null.astype(np.int32), [uri, ""])
    offsets = np.where(is_null, 0, record_offsets + _MAGIC_BYTES)
    value_lengths = np.where(is_null, 0, lengths - _OVERHEAD_BYTES)
    return pa.StructArray.from_arrays([uris, pa.array(offsets), pa.array(value_lengths)], ["uri", "offset", "length"])
