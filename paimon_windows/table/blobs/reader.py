"""The bytes that a BLOB or video column points to, straight from the table's files, be they local or remote."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from ... import runtime
from ...errors import DamagedFileError
from ..snapshot import Snapshot
from ..storage.names import local_path
from .descriptors import Place
from .local import LocalFiles
from .records import record_around, record_of, value_in
from .remote import Range

_LONGEST_RUN_BYTES = 1 << 20  # of neighbouring records that are read at once


class BlobReader:
    """Belongs to one process, and is shared by its threads. A place with an empty URI is a null."""

    def __init__(self, snapshot: Snapshot):
        self.snapshot = snapshot
        self._local = LocalFiles(snapshot.location)

    def read(self, ranges: Sequence[Range]) -> list[bytes]:
        """Unchecked. Neighbouring ranges of a remote file are fetched in one request."""
        with runtime.timing("fetch"):
            return list(self._each(ranges))

    def read_one(self, part: Range) -> bytes:
        return self.read([part])[0]

    def _each(self, ranges: Sequence[Range]) -> Iterator[bytes]:
        """A local range is read only when it is next, so that it is checked while the processor still has it."""
        paths = [local_path(uri) for uri, _, _ in ranges]
        fetched: Iterator[bytes] = iter(())
        if None in paths:
            remote = [part for part, path in zip(ranges, paths, strict=True) if path is None]
            fetched = iter(self.snapshot.read_ranges(remote))
        for (_, offset, length), path in zip(ranges, paths, strict=True):
            runtime.check()
            if path is None:
                yield next(fetched)
            else:
                yield self._local.read(path, offset, length)

    def forget(self, uri: str) -> None:
        """Makes the next read open that file afresh, in case it has been restored."""
        path = local_path(uri)
        if path is not None:
            self._local.forget(path)

    def checked_values(self, column: str, places: Sequence[Range]) -> list[bytes | memoryview | None]:
        """Those of a BLOB column, each held against its checksum."""
        with runtime.timing("fetch"):
            if column in self.snapshot.external_blobs:  # from files of any format, which have no checksum to go by
                values = self._each([place for place in places if place[0]])
                return [next(values) if uri else None for uri, _, _ in places]
            return self.values_in(column, places, self._stored_records(places))

    def records(self, column: str, places: Sequence[Range]) -> list[bytes | memoryview]:
        """Each value with its checksum, still unchecked. That of a null is empty."""
        if column in self.snapshot.external_blobs:
            return [b"" if value is None else record_of(value) for value in self.checked_values(column, places)]
        return list(self._stored_records(places))

    def _stored_records(self, places: Sequence[Range]) -> Iterator[bytes | memoryview]:
        records = [record_around(place) if place[0] else place for place in places]
        runs = self._each(_runs_of(records))
        rest = memoryview(b"")  # of the latest run
        for uri, _, length in records:
            if not uri:
                yield b""
                continue
            if not rest:
                rest = memoryview(next(runs))
            yield rest[:length]
            rest = rest[length:]

    def values_in(
        self, column: str, places: Sequence[Range], records: Iterable[bytes | memoryview]
    ) -> list[bytes | memoryview | None]:
        """Checks the `records` of those places."""
        values: list[bytes | memoryview | None] = []
        for place, record in zip(places, records, strict=True):
            value = value_in(record)
            if value is None and place[0]:
                self.forget(place[0])
                raise self._damaged(column, record_around(place))
            values.append(value)
        return values

    def _damaged(self, column: str, record: Range) -> DamagedFileError:
        uri, offset, length = record
        cause = (
            f"A value of column {column!r} does not match its CRC32, in the {length:,} bytes from {offset:,} "
            f"of {uri}. The file is damaged."
        )
        return DamagedFileError(self.snapshot.location.redact(cause), remedy="Restore it from a copy.")

    def values(self, column: str, stored: pa.Array | Sequence[Place]) -> list[bytes | None]:
        """Of some rows of a binary column that is no video, as a `Selection` gives them."""
        if isinstance(stored, pa.Array):
            return list(stored.to_pylist())
        values = self.checked_values(column, [place[:3] for place in stored])
        return [None if value is None else bytes(value) for value in values]


def _runs_of(records: Iterable[Range]) -> list[Range]:
    """The same bytes in the same order, with neighbours joined and without the nulls."""
    runs: list[Range] = []
    run_uri, run_start, run_length = "", 0, 0
    for uri, offset, length in records:
        if not uri:
            continue
        follows = offset == run_start + run_length and uri == run_uri
        if follows and run_length < _LONGEST_RUN_BYTES:
            run_length += length
            runs.pop()
        else:
            run_uri, run_start, run_length = uri, offset, length
        runs.append((run_uri, run_start, run_length))
    return runs
