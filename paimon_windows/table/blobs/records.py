"""The record around each value of a `.blob` file: 4 bytes of magic, the value, its length, and a CRC32 of those."""

from __future__ import annotations

import struct

from isal.isal_zlib import crc32

from .remote import Range

_MAGIC = struct.pack("<I", 1481511375)
_BYTES_BEFORE = 4
_BYTES_AFTER = 12
_RESIDUE = 0x2144DF1C  # the CRC32 of any bytes that end in their own CRC32


def record_around(value: Range) -> Range:
    uri, offset, length = value
    return uri, offset - _BYTES_BEFORE, _BYTES_BEFORE + length + _BYTES_AFTER


def value_within(uri: str, offset: int, length: int) -> Range:
    """Of the record that lies there."""
    return uri, offset + _BYTES_BEFORE, length - _BYTES_BEFORE - _BYTES_AFTER


def value_in(record: bytes | memoryview) -> memoryview | None:
    """None if the record is damaged, or empty."""
    if crc32(record) != _RESIDUE:
        return None
    return memoryview(record)[_BYTES_BEFORE:-_BYTES_AFTER]


def record_of(value: bytes | memoryview) -> bytes:
    length = struct.pack("<Q", _BYTES_BEFORE + memoryview(value).nbytes + _BYTES_AFTER)
    checksum = crc32(length, crc32(value, crc32(_MAGIC)))
    return b"".join([_MAGIC, value, length, struct.pack("<I", checksum)])
