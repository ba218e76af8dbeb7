"""The bytes of a BLOB column. Local files are read in place, and remote ones through `Pages`."""

from __future__ import annotations

import itertools

import numpy as np

from ... import runtime
from ...table.blobs.descriptors import DESCRIPTOR_BYTES, Descriptors
from ...table.blobs.reader import BlobReader
from ...table.blobs.remote import Range
from ..demands import Footprint
from ..policy import Tier
from .blob_descriptors import BlobDescriptors
from .block import as_index
from .blocks import BlockStore
from .hints import ReadHints
from .inline import Payload, Payloads
from .pages import Pages, RemoteValue
from .resident import Resident

_REMOTE = -1  # in place of the number of a local file
_NULL: Range = ("", 0, 0)


class BlobPayloads(Payloads):
    def __init__(self, store: BlockStore, column: str):
        self._store = store
        self._column = column
        self._may_be_remote = not store.snapshot.is_local or column in store.snapshot.external_blobs
        self._files = BlobReader(store.snapshot)
        self._descriptors = BlobDescriptors(store, column)
        self._pages = Pages(store, column, self._files, self._descriptors)
        # For a local table: each row's file number, offset and length, in memory.
        self._ranges = Resident(store, (3,), np.dtype(np.int64), extents=self._descriptors.extents)
        self._unused_numbers = itertools.count()
        self._file_numbers: dict[str, int] = {}
        self._uris: dict[int, str] = {}

    def footprints(self) -> list[Footprint]:
        footprints = [self._store.footprint(self._column, Tier.SMALL, DESCRIPTOR_BYTES)]
        if self._may_be_remote:
            footprints.append(self._pages.footprint())
        return footprints

    def read(self, rows: list[int], hints: ReadHints) -> list[Payload]:
        if rows and self._store.snapshot.is_local and self._ranges.fits:
            ranges, is_remote = self._ranges.take(np.array(rows), self._local_ranges, hints)
            if is_remote is None or not is_remote.any():
                runtime.count("bytes_read", int(ranges[:, 2].sum()))
                places = [(self._uris[file], offset, length) for file, offset, length in ranges.tolist()]
                return self._files.checked_values(self._column, places)
        return self._read_anywhere(rows, hints)

    def _read_anywhere(self, rows: list[int], hints: ReadHints) -> list[Payload]:
        local: list[Range] = []  # with a null for each remote value
        remote: list[RemoteValue] = []
        for block, places in self._descriptors.parts(rows, hints):
            blobs = block.view(Descriptors)
            for place in places:
                if blobs.is_remote(place):
                    remote.append(RemoteValue(block, place, slot=len(local)))
                    local.append(_NULL)
                else:
                    local.append(blobs.range(place))

        payloads = self._files.checked_values(self._column, local)
        runtime.count("bytes_read", sum(len(payload) for payload in payloads if payload))
        if remote:
            for slot, payload in self._pages.read(remote).items():
                payloads[slot] = payload
        return payloads

    def _local_ranges(self, rows: list[int], hints: ReadHints) -> tuple[np.ndarray, np.ndarray]:
        """Each row's file number, offset and length; and which rows point into a remote file."""
        parts = []
        for block, places in self._descriptors.parts(rows, hints):
            blobs = block.view(Descriptors)
            chosen = as_index(places)
            files = [self._file_number(blobs, uri) for uri in blobs.uri[chosen].tolist()]
            parts.append(np.array([files, blobs.offset[chosen], blobs.length[chosen]]))
        ranges = np.concatenate(parts, axis=1).T
        return ranges, ranges[:, 0] == _REMOTE

    def _file_number(self, blobs: Descriptors, number_in_block: int) -> int:
        if blobs.paths[number_in_block] is None:
            return _REMOTE
        uri = blobs.uris[number_in_block]
        number = self._file_numbers.get(uri)
        if number is None:
            number = self._file_numbers.setdefault(uri, next(self._unused_numbers))  # another thread may be first
        self._uris[number] = uri
        return number

    def prefetch(self, rows: np.ndarray) -> None:
        if self._may_be_remote:
            self._pages.prefetch(rows)
