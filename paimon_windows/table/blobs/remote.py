"""Byte ranges of the remote files that BLOB and video descriptors point into."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import cached_property, partial
from typing import Any

from ... import runtime
from ...errors import PaimonWindowsWarning, StorageError
from ..storage.location import Location

Range = tuple[str, int, int]  # uri, offset and length; a length of -1 reaches to the end

# Ranges that are no further apart are fetched in one request, up to this size.
_GAP_BYTES, _REQUEST_BYTES = 256 << 10, 8 << 20
# An open file saves a request for its size. A catalog's tokens expire, so none is kept for long.
_OPEN_SECONDS, _MAX_OPEN = 60, 1024


def truncated(location: Location, uri: str, needed: int) -> StorageError:
    return StorageError(
        location.redact(f"{uri} ends before byte {needed:,}, which {location} points to. Restore the file.")
    )


class RemoteFiles:
    """Belongs to one process, and is shared by its threads."""

    def __init__(self, location: Location, open_file: Callable[[str], Any]):
        self._location = location
        self._open_file = open_file
        self._open: dict[str, Any] = {}
        self._since = time.monotonic()
        self._warned = False

    def read(self, ranges: Sequence[Range]) -> list[bytes]:
        values = [b""] * len(ranges)
        for (uri, start, length), slots in _requests(ranges):
            data = self._location.attempt(f"read from {uri}", partial(self._fetch, uri, start, length))
            if len(data) < length:
                raise truncated(self._location, uri, start + length)
            runtime.count("bytes_fetched", len(data))
            for slot in slots:
                _, offset, size = ranges[slot]
                values[slot] = data[offset - start : None if size < 0 else offset - start + size]
        return values

    def _fetch(self, uri: str, start: int, length: int) -> bytes:
        if not length:
            return b""
        if uri.lower().startswith(("http://", "https://")):
            return self._fetch_http(uri, start, length)
        if time.monotonic() - self._since > _OPEN_SECONDS or len(self._open) > _MAX_OPEN:
            self._open, self._since = {}, time.monotonic()
        file = self._open.pop(uri, None) or self._open_file(uri)  # taken out, so that it serves one thread at a time
        file.seek(start)
        data: bytes = file.read() if length < 0 else file.read(length)
        self._open[uri] = file
        return data

    @cached_property
    def _http(self) -> Any:
        import requests

        return requests.Session()

    def _fetch_http(self, uri: str, start: int, length: int) -> bytes:
        """pypaimon's own reader downloads the whole file, and never times out."""
        headers = {"Range": f"bytes={start}-{'' if length < 0 else start + length - 1}", "Accept-Encoding": "identity"}
        with closing(self._http.get(uri, headers=headers, stream=True, timeout=self._location.timeout)) as reply:
            if reply.status_code == 416:  # the range starts past the end
                return b""
            reply.raise_for_status()
            is_part = reply.status_code == 206
            if is_part and not reply.headers.get("Content-Range", "").startswith(f"bytes {start}-"):
                raise OSError(f"the server sent {reply.headers.get('Content-Range')!r} for {headers['Range']!r}")
            if not is_part and start > _GAP_BYTES and not self._warned:
                self._warned = True
                problem = f"The server of {uri} ignores byte ranges, so each read downloads the file from its start."
                warnings.warn(
                    f"{self._location.redact(problem)} Serve it with ranges, or copy it.", PaimonWindowsWarning, 2
                )
            data, unwanted = bytearray(), 0 if is_part else start
            for chunk in reply.iter_content(1 << 16):
                runtime.check()
                data += chunk[unwanted:]
                unwanted = max(0, unwanted - len(chunk))
                if not is_part and 0 <= length <= len(data):
                    break
            return bytes(data if length < 0 else data[:length])


def _requests(ranges: Sequence[Range]) -> list[tuple[Range, list[int]]]:
    """Each request, with the numbers of the ranges that it covers."""
    requests: list[tuple[Range, list[int]]] = []
    for slot in sorted(range(len(ranges)), key=ranges.__getitem__):
        uri, offset, length = ranges[slot]
        (last_uri, start, size), slots = requests[-1] if requests else (("", 0, -1), [])
        joined = max(size, offset + length - start)
        if (
            uri == last_uri
            and min(size, length) >= 0
            and offset <= start + size + _GAP_BYTES
            and joined <= _REQUEST_BYTES
        ):
            slots.append(slot)
            requests[-1] = (uri, start, joined), slots
        else:
            requests.append((ranges[slot], [slot]))
    return requests
