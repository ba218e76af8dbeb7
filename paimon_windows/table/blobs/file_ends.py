"""The end of a `.blob` or `.video` file, where its index is."""

from __future__ import annotations

from collections.abc import Callable

from ...errors import DamagedFileError, TableError
from ..storage.location import Location

_PAIMON_VERSION = 1  # of both formats. It is a file's last byte
_TAIL_BYTES = 32 << 10  # which for most files makes one request enough


def damaged_index(location: Location, uri: str) -> DamagedFileError:
    return DamagedFileError(
        location.redact(f"The index at the end of {uri} is damaged."), remedy="Restore the file from a copy."
    )


def require_version(version: int, location: Location, uri: str) -> None:
    if version != _PAIMON_VERSION:
        raise TableError(
            location.redact(f"{uri} says that it has version {version} of Paimon's format, which pypaimon lacks."),
            remedy="If a newer Paimon wrote it, write the table again with pypaimon. Otherwise restore it from a copy.",
        )


class FileEnd:
    """Reads near the end of a file of a known size, and its last `tail_bytes` at once.

    `read` takes an offset and a length. Bytes that the file does not have are damage.
    """

    def __init__(
        self, read: Callable[[int, int], bytes], size: int, location: Location, uri: str, tail_bytes: int = _TAIL_BYTES
    ):
        self.size = size
        self.location = location
        self.uri = uri
        self._read = read
        self._tail_start = max(0, size - tail_bytes)
        self._tail = self._from_file(self._tail_start, size)

    def last(self, length: int) -> bytes:
        return self.read(self.size - length, self.size)

    def read(self, start: int, stop: int) -> bytes:
        if start < 0:
            raise damaged_index(self.location, self.uri)
        if start < self._tail_start:
            return self._from_file(start, stop)
        return self._tail[start - self._tail_start : stop - self._tail_start]

    def _from_file(self, start: int, stop: int) -> bytes:
        data = self._read(start, stop - start)
        if len(data) < stop - start:
            raise damaged_index(self.location, self.uri)
        return data
