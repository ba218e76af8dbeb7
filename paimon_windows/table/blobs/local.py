"""Local files of a table, read in place by offset, from several threads."""

from __future__ import annotations

import os

from ... import runtime
from ...runtime.allowances import FILES, Holder, OpenFile
from ..storage.location import Location
from .remote import truncated


class LocalFiles:
    def __init__(self, location: Location):
        self._location = location
        self._open: Holder[str, OpenFile] = Holder(FILES)
        self.forget = self._open.forget

    def read(self, path: str, offset: int, length: int) -> bytes:
        """A length of -1 reaches to the end."""
        runtime.check()
        try:
            with runtime.timing("fetch"):
                file = self._open.get(path) or self._open.keep(path, OpenFile(os.open(path, os.O_RDONLY)))
                data = os.pread(file.descriptor, length if length >= 0 else os.path.getsize(path) - offset, offset)
        except OSError:
            self.forget(path)
            with self._location.access(f"read from {path}"):
                raise
        if len(data) < length:
            self.forget(path)
            raise truncated(self._location, path, offset + length)
        return data
