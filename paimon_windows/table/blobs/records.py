"""The record around each value of a `.blob` file: 4 bytes of magic, the value, its length, and a CRC32 of those."""

from __future__ import annotations

from isal.isal_zlib import crc32

from ...errors import DamagedFileError
from ..snapshot import Snapshot
from .remote import Range

_BEFORE, _AFTER = 4, 12
# The CRC32 of any bytes that end in their own CRC32.
_RESIDUE = 0x2144DF1C


class Records:
    """The values of a descriptor column lie in files of any format, which have no checksum to go by."""

    def __init__(self, snapshot: Snapshot, column: str):
        self._location = snapshot.location
        self._column = column
        self._is_checked = column not in snapshot.external_blobs

    def around(self, value: Range) -> Range:
        """What to read for that value."""
        uri, offset, length = value
        return (uri, offset - _BEFORE, length + _BEFORE + _AFTER) if self._is_checked else value

    def value(self, record: Range, data: bytes) -> bytes | memoryview:
        if not self._is_checked:
            return data
        if crc32(data) != _RESIDUE:
            uri, offset, length = record
            raise DamagedFileError(
                self._location.redact(
                    f"A value of column {self._column!r} does not match its CRC32, in the {length:,} bytes from "
                    f"{offset:,} of {uri}. The file is damaged. Restore it from a copy."
                )
            )
        return memoryview(data)[_BEFORE:-_AFTER]
