"""The bytes that a BLOB or video column points to, straight from the table's files."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from ..snapshot import Snapshot
from ..storage.location import local_path
from .descriptors import Video
from .local import LocalFiles
from .records import Records
from .remote import Range

_AHEAD_BYTES = 1 << 20  # of a remote video, since FFmpeg asks for little at a time


class BlobReader:
    def __init__(self, snapshot: Snapshot):
        self.snapshot = snapshot
        self._local = LocalFiles(snapshot.location)

    def read(self, ranges: Sequence[Range]) -> list[bytes]:
        paths = {uri: local_path(uri) for uri in {each[0] for each in ranges}}
        if None in paths.values():
            return self.snapshot.read_ranges(ranges)
        return [self._local.read(str(paths[uri]), offset, length) for uri, offset, length in ranges]

    def read_one(self, part: Range) -> bytes:
        return self.read([part])[0]

    def values(self, column: str, stored: Any) -> list[bytes | None]:
        """Of some rows of a binary column that is no video, as a `Selection` gives them."""
        if isinstance(stored, pa.Array):
            return list(stored.to_pylist())
        records = Records(self.snapshot, column)
        ranges = [records.around(place) for place in stored if place[0]]
        values = map(records.value, ranges, self.read(ranges))
        return [bytes(next(values)) if place[0] else None for place in stored]


class VideoBytes:
    """A `VideoFile` in a table."""

    def __init__(self, files: BlobReader, video: Video):
        self.length = video.length
        self.is_remote = local_path(video.uri) is None
        self.video = video
        self.location = files.snapshot.location
        self._files = files
        self._start, self._held = 0, memoryview(b"")

    def read(self, start: int, stop: int) -> bytes | memoryview:
        if not self._start <= start <= min(stop, self.length) <= self._start + len(self._held):
            self._start, self._held = start, memoryview(self.peek(start, stop + _AHEAD_BYTES * self.is_remote))
        return self._held[start - self._start : stop - self._start]

    def peek(self, start: int, stop: int) -> bytes:
        size = min(stop, self.length) - start
        return self._files.read_one((self.video.uri, self.video.offset + start, size)) if size > 0 else b""

    def stored_index(self) -> bytes:
        uri, _, _, offset, length = self.video
        return self._files.read_one((uri, offset, length)) if length else b""

    def read_afresh(self, start: int, stop: int) -> bytes:
        self._held = memoryview(b"")
        return self.peek(start, stop)
