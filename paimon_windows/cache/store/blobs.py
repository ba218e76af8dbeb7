"""The bytes of a BLOB column. Local files are read in place, and remote ones through `Pages`."""

from __future__ import annotations

import itertools

import numpy as np

from ... import runtime
from ...errors import StorageError
from ...table.blobs.descriptors import DESCRIPTOR_BYTES, Descriptors
from ...table.blobs.local import LocalFiles
from ...table.blobs.records import Records
from ..demands import Footprint
from ..policy import Tier
from .block import Block, as_index
from .blocks import BlockStore
from .hints import ReadHints
from .inline import Payload, Payloads
from .pages import Pages
from .resident import Resident


class BlobPayloads(Payloads):
    def __init__(self, store: BlockStore, column: str):
        self._store = store
        self._column = column
        self._may_be_remote = not store.snapshot.is_local or column in store.snapshot.external_blobs
        self._files = LocalFiles(store.snapshot.location)
        self._records = Records(store.snapshot, column)
        self._pages = Pages(store, column, self._records)
        self._ranges = Resident(store, (3,), np.dtype(np.int64))
        self._numbering = itertools.count(1)
        self._file_numbers: dict[str, int] = {}
        self._paths: dict[int, str] = {}

    def footprints(self) -> list[Footprint]:
        descriptors = self._store.footprint(self._column, Tier.SMALL, DESCRIPTOR_BYTES)
        return [descriptors, self._pages.footprint()] if self._may_be_remote else [descriptors]

    def read(self, rows: list[int], hints: ReadHints) -> list[Payload]:
        if rows and self._store.snapshot.is_local and self._ranges.fits:
            ranges, elsewhere = self._ranges.take(np.array(rows), self._local_ranges, hints)
            if elsewhere is None or not elsewhere.any():
                runtime.count("bytes_read", int(ranges[:, 2].sum()))
                return [self._read_local(self._paths[file], offset, length) for file, offset, length in ranges.tolist()]
        return self._read_anywhere(rows, hints)

    def _read_anywhere(self, rows: list[int], hints: ReadHints) -> list[Payload]:
        payloads: list[Payload] = []
        remote: list[tuple[Block, int, int]] = []
        for block, places in self._store.parts(self._column, rows, hints):
            blobs = block.view(Descriptors)
            for place in places:
                path = blobs.paths[blobs.uri[place]]
                if path is None:
                    remote.append((block, place, len(payloads)))
                payloads.append(self._read_local(path or "", *blobs.range(place)[1:]))
        runtime.count("bytes_read", sum(len(payload) for payload in payloads if payload))
        if remote:
            for slot, payload in self._pages.read(remote).items():
                payloads[slot] = payload
        return payloads

    def _local_ranges(self, rows: list[int], hints: ReadHints) -> tuple[np.ndarray, np.ndarray]:
        """Each row's file number, offset and length; and which rows point somewhere else than into a local file."""
        parts = []
        for block, places in self._store.parts(self._column, rows, hints):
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

    def _read_local(self, path: str, offset: int, length: int) -> Payload:
        if not path:
            return None
        record = self._records.around((path, offset, length))
        try:
            return self._records.value(record, self._files.read(*record))
        except StorageError:
            self._files.forget(path)  # so that a restored file is opened afresh
            raise

    def prefetch(self, rows: np.ndarray) -> None:
        if self._may_be_remote:
            self._pages.prefetch(rows)
