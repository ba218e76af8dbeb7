"""A page's entry: some values of a BLOB column, each in the record with the CRC32 that it has in the table.

    a hash of the entry's name and of the bounds | where each slot's record starts and stops | the records

So a read takes and checks only the header and its own values, and keeps nothing open. Whatever does not fit is a miss.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import xxhash

from ...table.blobs.records import value_in
from ..disk import DiskCache
from .inline import Payload

_HASH_BYTES = 8
_BOUND_BYTES = 8
_ABSENT = -1  # the bound of a slot that the page does not have


class PageFiles:
    """For the pages of one column, which have up to `slots` values. A null has an empty record."""

    def __init__(self, disk: DiskCache, slots: int):
        self.header_bytes = _HASH_BYTES + (slots + 1) * _BOUND_BYTES
        self._disk = disk
        self._slots = slots

    def write(self, name: str, records: Sequence[bytes | memoryview]) -> None:
        bounds = np.full(self._slots + 1, _ABSENT, np.int64)
        bounds[: len(records) + 1] = list(accumulate(map(len, records), initial=self.header_bytes))
        packed = bounds.tobytes()
        self._disk.put(name, b"".join([_hash(name, packed), packed, *records]))

    def read(self, name: str, slots: Sequence[int]) -> list[Payload] | None:
        """None unless the cache has all those values, and whole."""
        file = self._disk.open(name)
        if file is None:
            return None
        try:
            return self._values(file.descriptor, name, slots)
        except OSError:
            return None

    def _values(self, descriptor: int, name: str, slots: Sequence[int]) -> list[Payload] | None:
        header = os.pread(descriptor, self.header_bytes, 0)
        packed = header[_HASH_BYTES:]
        if header[:_HASH_BYTES] != _hash(name, packed):
            return None
        bounds = memoryview(packed).cast("q")
        values: list[Payload] = []
        for slot in slots:
            start = bounds[slot]
            stop = bounds[slot + 1]
            if stop == _ABSENT:
                return None
            value = value_in(os.pread(descriptor, stop - start, start))
            if value is None and stop > start:
                return None
            values.append(value)
        return values


def _hash(name: str, bounds: bytes) -> bytes:
    return xxhash.xxh3_64_digest(name.encode() + bounds)
