"""The bytes of a BLOB column. Local files are read in place, and remote ones through `Pages`."""

from __future__ import annotations

import numpy as np

from ... import runtime
from ...plan.frames import Ranges
from ...table.blobs.reader import BlobReader
from ...table.storage.names import local_path
from ..demands import Footprint
from .blob_descriptors import NULL, BlobDescriptors
from .blocks import BlockStore
from .hints import ReadHints
from .inline import Payload, Payloads
from .pages import Pages


class BlobPayloads(Payloads):
    """`overlap` is how many frames the windows of one piece read from the start of the next."""

    def __init__(self, store: BlockStore, column: str, overlap: int = 0):
        is_external = column in store.snapshot.external_blobs
        self._column = column
        self._may_be_remote = is_external or not store.snapshot.is_local
        self._is_all_remote = not is_external and not store.snapshot.is_local
        self._files = BlobReader(store.snapshot)
        self._descriptors = BlobDescriptors(store, column, self._files)
        self._pages = Pages(store, column, self._files, self._descriptors, overlap)

    def footprints(self) -> list[Footprint]:
        footprints = self._descriptors.footprints()
        if self._may_be_remote:
            footprints += self._pages.footprints()
        return footprints

    def read(self, rows: list[int], hints: ReadHints) -> list[Payload]:
        if self._is_all_remote:  # a cached page needs no descriptor
            return self._pages.read(rows, hints)

        places = self._descriptors.places(rows, hints)
        remote = [number for number, (uri, _, _) in enumerate(places) if uri and local_path(uri) is None]
        for number in remote:
            places[number] = NULL
        payloads = self._files.checked_values(self._column, places)
        runtime.count("bytes_read", sum(len(payload) for payload in payloads if payload))
        fetched = self._pages.read([rows[number] for number in remote], hints)
        for number, payload in zip(remote, fetched, strict=True):
            payloads[number] = payload
        return payloads

    def prefetch(self, rows: np.ndarray) -> None:
        if self._may_be_remote:
            self._pages.prefetch(rows)

    def frame_entries(self, frames: Ranges) -> set[str]:
        if not self._may_be_remote:
            return set()
        return self._pages.names(frames)
