"""Byte ranges of the remote files that BLOB and video descriptors point into."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from http import HTTPStatus
from typing import TYPE_CHECKING, BinaryIO

import pyarrow as pa

from ... import runtime
from ...errors import DamagedFileError, PaimonWindowsWarning
from ..paimon.conditional_put import is_s3
from ..storage.location import Location

if TYPE_CHECKING:
    import requests

Range = tuple[str, int, int]  # uri, offset and length; a length of -1 reaches to the end

_GAP_BYTES = 256 << 10  # ranges that are no further apart are fetched in one request
_REQUEST_BYTES = 8 << 20  # as long as that is no larger than this
_CHUNK_BYTES = 1 << 16
# Arrow asks for the size of each file that it opens, so an open file saves a request. A catalog's tokens expire, so
# none is kept for long. On S3 it holds no connection, and only a little memory.
_OPEN_SECONDS = 600
_MOST_OPEN = 1024
_MOST_OPEN_ON_S3 = 2**16


def truncated(location: Location, uri: str, needed: int) -> DamagedFileError:
    cause = f"{uri} is damaged: it ends before byte {needed:,}, which {location} points to."
    return DamagedFileError(location.redact(cause), remedy="Restore the file.")


@dataclass
class _RangeRequest:
    uri: str
    start: int
    length: int
    numbers: list[int]  # of the ranges that it covers

    def length_with(self, offset: int, length: int) -> int:
        return max(self.length, offset + length - self.start)

    def can_cover(self, uri: str, offset: int, length: int) -> bool:
        """For a range that starts no earlier."""
        reaches_to_end = self.length < 0 or length < 0
        if uri != self.uri or reaches_to_end:
            return False
        is_near = offset <= self.start + self.length + _GAP_BYTES
        return is_near and self.length_with(offset, length) <= _REQUEST_BYTES


def _requests_for(ranges: Sequence[Range]) -> list[_RangeRequest]:
    planned: list[_RangeRequest] = []
    for number in sorted(range(len(ranges)), key=ranges.__getitem__):
        uri, offset, length = ranges[number]
        if planned and planned[-1].can_cover(uri, offset, length):
            planned[-1].length = planned[-1].length_with(offset, length)
            planned[-1].numbers.append(number)
        else:
            planned.append(_RangeRequest(uri, offset, length, [number]))
    return planned


class RemoteFiles:
    """Belongs to one process, and is shared by its threads."""

    def __init__(self, location: Location, open_file: Callable[[str], BinaryIO]):
        self._location = location
        self._open_file = open_file
        self._open: dict[str, BinaryIO] = {}
        self._open_since = time.monotonic()
        self._web = _WebFiles(location)

    def read(self, ranges: Sequence[Range]) -> list[bytes]:
        values = [b""] * len(ranges)
        for request in _requests_for(ranges):
            fetch = partial(self._fetch, request.uri, request.start, request.length)
            data = self._location.attempt(f"read from {request.uri}", fetch)
            if len(data) < request.length:
                self._open.pop(request.uri, None)  # which knows the old size, should the file be restored
                raise truncated(self._location, request.uri, request.start + request.length)
            runtime.count("bytes_fetched", len(data))
            for number in request.numbers:
                _, offset, length = ranges[number]
                start = offset - request.start
                stop = len(data) if length < 0 else start + length
                values[number] = data[start:stop]
        return values

    def _fetch(self, uri: str, start: int, length: int) -> bytes:
        if not length:
            return b""
        if uri.lower().startswith(("http://", "https://")):
            return self._web.fetch(uri, start, length)

        file = self._opened(uri)
        if isinstance(file, pa.NativeFile) and length > 0:
            self._open[uri] = file  # at once, since it can serve several threads
            try:
                data: bytes = file.read_at(length, min(start, file.size()))
            except OSError:
                self._open.pop(uri, None)
                raise
            return data
        file.seek(start)
        data = file.read() if length < 0 else file.read(length)
        self._open[uri] = file
        return data

    def _opened(self, uri: str) -> BinaryIO:
        """It is taken out of the open ones, so that it serves one thread at a time."""
        are_old = time.monotonic() - self._open_since > _OPEN_SECONDS
        most_open = _MOST_OPEN_ON_S3 if is_s3(uri) else _MOST_OPEN
        if are_old or len(self._open) > most_open:
            self._open = {}
            self._open_since = time.monotonic()
        file = self._open.pop(uri, None)
        if file is None:
            return self._open_file(uri)
        return file


class _WebFiles:
    """Files on a plain web server. pypaimon's own reader downloads the whole file, and never times out."""

    def __init__(self, location: Location):
        self._location = location
        self._has_warned = False

    @cached_property
    def _session(self) -> requests.Session:
        import requests

        return requests.Session()

    def fetch(self, uri: str, start: int, length: int) -> bytes:
        wanted = f"bytes={start}-"
        if length >= 0:
            wanted += str(start + length - 1)
        headers = {"Range": wanted, "Accept-Encoding": "identity"}

        with closing(self._session.get(uri, headers=headers, stream=True, timeout=self._location.timeout)) as reply:
            if reply.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # it starts past the end
                return b""
            reply.raise_for_status()
            chunks = reply.iter_content(_CHUNK_BYTES)
            if reply.status_code == HTTPStatus.PARTIAL_CONTENT:
                sent = reply.headers.get("Content-Range")
                if not (sent or "").startswith(f"bytes {start}-"):
                    raise OSError(f"the server sent {sent!r} for {wanted!r}")
                data = _joined(chunks, 0, -1)  # to its end, so that the connection can be used again
            else:
                if start > _GAP_BYTES:
                    self._warn_of_whole_files(uri)
                data = _joined(chunks, start, length)
        if length >= 0:
            del data[length:]
        return bytes(data)

    def _warn_of_whole_files(self, uri: str) -> None:
        if self._has_warned:
            return
        self._has_warned = True
        problem = f"The server of {uri} ignores byte ranges, so each read downloads the file from its start."
        warnings.warn(
            f"{self._location.redact(problem)} Serve it with ranges, or copy it.", PaimonWindowsWarning, stacklevel=2
        )


def _joined(chunks: Iterable[bytes], unwanted: int, enough: int) -> bytearray:
    """Without the first `unwanted` bytes. It stops once it has `enough`, unless that is -1."""
    data = bytearray()
    for chunk in chunks:
        runtime.check()
        data += chunk[unwanted:]
        unwanted = max(0, unwanted - len(chunk))
        if 0 <= enough <= len(data):
            break
    return data
