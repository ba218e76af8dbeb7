"""Local files of a table, read in place by offset, from several threads."""

from __future__ import annotations

import os

from ...runtime.allowances import FILES, Holder, OpenFile
from ..storage.location import Location
from .remote import truncated


class LocalFiles:
    """Keeps them open, as far as the process's allowance of files goes."""

    def __init__(self, location: Location):
        self._location = location
        self._open: Holder[str, OpenFile] = Holder(FILES)

    def read(self, path: str, offset: int, length: int) -> bytes:
        """A length of -1 reaches to the end."""
        try:
            file = self._open.get(path)
            if file is None:
                file = self._open.keep(path, OpenFile(os.open(path, os.O_RDONLY)))
            if length < 0:
                length = os.path.getsize(path) - offset
            data = os.pread(file.descriptor, length, offset)
        except OSError:
            self.forget(path)
            with self._location.access(f"read from {path}"):  # which turns it into an error of ours
                raise
        if len(data) < length:
            self.forget(path)
            raise truncated(self._location, path, offset + length)
        return data

    def forget(self, path: str) -> None:
        """Makes the next read open it afresh."""
        self._open.forget(path)
