"""The encoded videos that a video-frame column points into, as seekable files."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import pyarrow as pa

from ..digests import digest
from ..errors import PaimonWindowsError
from ..table.location import local_path
from ..table.snapshot import Range, Snapshot
from .context import ReadContext
from .folder import Folder

_CHUNK_BYTES = 8 << 20
_BUFFER_BYTES = 256 << 10


class _Slice(io.RawIOBase):
    """A range of a stream. It remembers a failed read, which a decoder might pass off as bad data or as the end."""

    def __init__(self, snapshot: Snapshot, stream: IO[bytes], video: Range, context: ReadContext):
        self._snapshot = snapshot
        self._stream = stream
        self._uri, self._offset, self._length = video
        self._context = context
        self._position = 0
        self.failure: PaimonWindowsError | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max(0, offset + (0, self._position, self._length)[whence])
        return self._position

    def _read(self, count: int) -> bytes:
        self._stream.seek(self._offset + self._position)
        return self._stream.read(count)

    def readinto(self, buffer: Any) -> int:
        count = max(0, min(len(buffer), self._length - self._position))
        if not count or self.failure:
            return 0
        try:
            data = self._snapshot.location.attempt(f"read a video from {self._uri}", lambda: self._read(count))
            if len(data) < count:
                raise self._snapshot.truncated(self._uri, self._offset + self._length)
        except PaimonWindowsError as error:
            self.failure = error
            return 0
        buffer[:count] = data
        self._position += count
        self._context.count("bytes_read" if local_path(self._uri) else "bytes_fetched", count)
        return count


class VideoFiles:
    """A remote video is fetched whole into the cache if it fits, and read by ranges if it does not."""

    def __init__(self, snapshot: Snapshot, folder: Folder):
        self._snapshot = snapshot
        self._folder = folder
        self._fetched: set[str] = set()

    @contextmanager
    def open(self, video: Range, context: ReadContext) -> Iterator[Any]:
        cached = None if local_path(video[0]) else self._cached(video, context)
        if cached is not None:
            yield io.BufferedReader(_Slice(self._snapshot, pa.BufferReader(cached), ("/", 0, video[2]), ReadContext()))
        else:
            with self._stored(video, context) as file:
                yield file

    def prefetch(self, video: Range, context: ReadContext) -> None:
        if local_path(video[0]) is None:
            self._cached(video, context)

    @contextmanager
    def _stored(self, video: Range, context: ReadContext) -> Iterator[io.BufferedReader]:
        with self._snapshot.open_file(video[0]) as stream:
            raw = _Slice(self._snapshot, stream, video, context)
            try:
                yield io.BufferedReader(raw, _BUFFER_BYTES)
            finally:
                if raw.failure:
                    raise raw.failure

    def _cached(self, video: Range, context: ReadContext) -> pa.Buffer | None:
        key = digest(video)
        data = self._folder.get(f"video-{key}")
        if data is None and video[2] <= self._folder.budget // 2:
            with context.timing("fetch"), self._folder.lock("video", key, context):
                if key not in self._fetched and not self._folder.has(f"video-{key}"):
                    self._folder.put(f"video-{key}", self._chunks(video, context), video[2])
                    self._fetched.add(key)
                data = self._folder.get(f"video-{key}")
        if data is None and self._folder.budget:
            self._folder.warn("cannot keep the videos, so they are read from storage again and again")
        return data

    def _chunks(self, video: Range, context: ReadContext) -> Iterator[bytes]:
        with self._stored(video, context) as file:
            while chunk := file.read(_CHUNK_BYTES):
                context.check()
                yield chunk
