"""The bytes of a BLOB column. Local files are read in place, and remote ones through `Pages`."""

from __future__ import annotations

import itertools
import os

import numpy as np

from .block import Block, as_index
from .blocks import BlockStore
from .context import ReadContext
from .descriptors import Descriptors
from .files import OpenFile, OpenFiles
from .inline import Payload
from .pages import Pages
from .resident import Resident


class BlobPayloads:
    def __init__(self, store: BlockStore, column: str):
        self._store = store
        self._column = column
        self._files: OpenFiles[str, OpenFile] = OpenFiles()
        self._pages = Pages(store, column)
        self._ranges = Resident(store, (3,), np.dtype(np.int64))
        self._numbering = itertools.count(1)
        self._file_numbers: dict[str, int] = {}
        self._paths: dict[int, str] = {}

    def read(self, rows: list[int], context: ReadContext) -> list[Payload]:
        if rows and self._store.snapshot.is_local and self._ranges.fits:
            ranges, elsewhere = self._ranges.take(np.array(rows), self._local_ranges, context)
            if elsewhere is None or not elsewhere.any():
                context.count("bytes_read", int(ranges[:, 2].sum()))
                return [self._read_local(self._paths[file], offset, length) for file, offset, length in ranges.tolist()]
        return self._read_anywhere(rows, context)

    def _read_anywhere(self, rows: list[int], context: ReadContext) -> list[Payload]:
        payloads: list[Payload] = []
        remote: list[tuple[Block, int, int]] = []
        for block, places in self._store.parts(self._column, rows, context):
            blobs = block.view(Descriptors)
            for place in places:
                path = blobs.paths[blobs.uri[place]]
                if path is None:
                    remote.append((block, place, len(payloads)))
                payloads.append(self._read_local(path or "", blobs.offset[place], blobs.length[place]))
        context.count("bytes_read", sum(len(payload) for payload in payloads if payload))
        if remote:
            for slot, payload in self._pages.read(remote, context).items():
                payloads[slot] = payload
        return payloads

    def _local_ranges(self, rows: list[int], context: ReadContext) -> tuple[np.ndarray, np.ndarray]:
        """Each row's file number, offset and length; and which rows point somewhere else than into a local file."""
        parts = []
        for block, places in self._store.parts(self._column, rows, context):
            blobs, chosen = block.view(Descriptors), as_index(places)
            files = [self._file_number(blobs.paths[uri]) for uri in blobs.uri[chosen].tolist()]
            parts.append(np.array([files, blobs.offset[chosen], blobs.length[chosen]]))
        ranges = np.concatenate(parts, axis=1).T
        return ranges, ranges[:, 0] < 0

    def _file_number(self, path: str | None) -> int:
        if path is None:
            return -1
        number = self._file_numbers.get(path) or self._file_numbers.setdefault(path, next(self._numbering))
        self._paths[number] = path
        return number

    def _read_local(self, path: str, offset: int, length: int) -> bytes | None:
        if not path:
            return None
        snapshot = self._store.snapshot
        try:
            file = self._files.get(path) or self._files.keep(path, OpenFile(os.open(path, os.O_RDONLY)))
            data = os.pread(file.descriptor, length if length >= 0 else os.path.getsize(path) - offset, offset)
        except OSError:
            with snapshot.location.access(f"read a BLOB from {path}"):
                raise
        if len(data) < length:
            raise snapshot.truncated(path, offset + length)
        return data

    def prefetch(self, rows: np.ndarray, context: ReadContext) -> None:
        if not self._store.snapshot.is_local:
            self._pages.prefetch(rows, context)
