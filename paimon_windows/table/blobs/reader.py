"""The bytes that a BLOB or video column points to, straight from the table's files, be they local or remote."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache

import pyarrow as pa

from ...errors import DamagedFileError
from ..snapshot import Snapshot
from ..storage.names import local_path
from .descriptors import Place
from .local import LocalFiles
from .records import record_around, value_in
from .remote import Range

_local_path = lru_cache(4096)(local_path)  # it is asked for every value


class BlobReader:
    """Belongs to one process, and is shared by its threads."""

    def __init__(self, snapshot: Snapshot):
        self.snapshot = snapshot
        self._local = LocalFiles(snapshot.location)

    def read(self, ranges: Sequence[Range]) -> list[bytes]:
        """Unchecked. Neighbouring ranges of a remote file are fetched in one request."""
        return list(self._each(ranges))

    def read_one(self, part: Range) -> bytes:
        uri, offset, length = part
        path = _local_path(uri)
        if path is None:
            return self.snapshot.read_ranges([part])[0]
        return self._local.read(path, offset, length)

    def _each(self, ranges: Sequence[Range]) -> Iterator[bytes]:
        """A local range is read only when it is next, so that it is checked while the processor still has it."""
        uris = {uri for uri, _, _ in ranges}
        if any(_local_path(uri) is None for uri in uris):
            return iter(self.snapshot.read_ranges(ranges))
        return map(self.read_one, ranges)

    def forget(self, uri: str) -> None:
        """Makes the next read open that file afresh, in case it has been restored."""
        path = _local_path(uri)
        if path is not None:
            self._local.forget(path)

    def checked_values(self, column: str, places: Sequence[Range]) -> list[bytes | memoryview | None]:
        """Those of a BLOB column, each held against its checksum. A place with an empty URI gives None."""
        filled = [place for place in places if place[0]]
        values: Iterator[bytes | memoryview]
        if column in self.snapshot.external_blobs:
            values = self._each(filled)  # from files of any format, which have no checksum to go by
        else:
            values = self._in_records(column, [record_around(place) for place in filled])
        found: list[bytes | memoryview | None] = list(values)
        for number, (uri, _, _) in enumerate(places):
            if not uri:
                found.insert(number, None)
        return found

    def _in_records(self, column: str, records: Sequence[Range]) -> Iterator[memoryview]:
        for record, data in zip(records, self._each(records), strict=True):
            value = value_in(data)
            if value is None:
                uri, offset, length = record
                self.forget(uri)
                cause = (
                    f"A value of column {column!r} does not match its CRC32, in the {length:,} bytes from {offset:,} "
                    f"of {uri}. The file is damaged."
                )
                raise DamagedFileError(self.snapshot.location.redact(cause), remedy="Restore it from a copy.")
            yield value

    def values(self, column: str, stored: pa.Array | Sequence[Place]) -> list[bytes | None]:
        """Of some rows of a binary column that is no video, as a `Selection` gives them."""
        if isinstance(stored, pa.Array):
            return list(stored.to_pylist())
        values = self.checked_values(column, [place[:3] for place in stored])
        return [None if value is None else bytes(value) for value in values]
