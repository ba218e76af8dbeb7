"""The decoded-frame cache: sparse files with a slot for each row, filled as frames are first decoded.

Frames move by `pread` and `pwrite`, so a full disk or a truncated file is an error code and not a signal. A shard
starts with a seal for each slot: the frame's checksum, written after the frame. A process holds a frame against its
seal the first time that it reads it, which finds whatever a crash or a power cut has lost.
"""

from __future__ import annotations

import os
import time
from bisect import bisect_right
from contextlib import suppress

import numpy as np
import xxhash

from ..digests import digest
from .blocks import BlockStore
from .files import OpenFile, OpenFiles

SHARD_BYTES = 64 << 20
_PAGE_BYTES = 4096
_SEAL_BYTES = 8
_RECHECK_SECONDS = 10


def _seal(frame: memoryview) -> bytes:
    return xxhash.xxh3_64_digest(frame)


class _Shard(OpenFile):
    def __init__(self, descriptor: int, name: str, start: int, size: int, slots: int):
        super().__init__(descriptor)
        self.name = name
        self.start = start  # of the frames
        self.size = size
        self.is_verified = bytearray(slots)
        self.checked = time.monotonic()

    def is_whole(self) -> bool:
        """False once it is evicted or truncated. A write to a truncated shard would turn its lost frames into zeros."""
        status = os.fstat(self.descriptor)
        return status.st_nlink > 0 and status.st_size == self.size


class FrameCache:
    """Frames of `frame_bytes` each, by row. `recipe` holds everything besides the stored bytes that decides them.

    Unless it `insists`, it stops adding frames once some were evicted, as others then compete for the room.
    """

    def __init__(self, store: BlockStore, column: str, frame_bytes: int, recipe: list[object], insists: bool):
        self._store = store
        self._column = column
        self._frame_bytes = frame_bytes
        self._recipe = recipe
        self._insists = insists
        self._slots = max(1, min(SHARD_BYTES, store.folder.budget // 8) // frame_bytes)
        self._shards: OpenFiles[tuple[int, int], _Shard] = OpenFiles()
        self.can_write = True

    def _find(self, row: int, for_writing: bool) -> tuple[_Shard | None, int]:
        bounds = self._store.split_bounds
        split = bisect_right(bounds, row) - 1
        number, slot = divmod(row - bounds[split], self._slots)
        shard = self._shards.get((split, number))
        if shard is not None and (for_writing or time.monotonic() - shard.checked > _RECHECK_SECONDS):
            if not shard.is_whole():
                self._shards.forget((split, number))
                self.can_write &= self._insists
                shard = None
            elif not for_writing:
                self._store.folder.touch(shard.name)
                shard.checked = time.monotonic()
        return shard or self._open(split, number, for_writing and self.can_write), slot

    def _open(self, split: int, number: int, create: bool) -> _Shard | None:
        folder, first = self._store.folder, number * self._slots
        slots = min(self._slots, self._store.splits[split].rows - first)
        name = f"frames-{digest(self._store.key(self._column, split), self._recipe, first, slots)}"
        start = -(-_SEAL_BYTES * slots // _PAGE_BYTES) * _PAGE_BYTES
        layout = name, start, start + slots * self._frame_bytes, slots
        with suppress(OSError):
            shard = _Shard(os.open(folder.path(name), os.O_RDWR), *layout)
            if shard.is_whole():
                folder.touch(name)
                return self._shards.keep((split, number), shard)
        descriptor = folder.reserve(name, layout[2]) if create else None
        self.can_write &= descriptor is not None or not create
        return None if descriptor is None else self._shards.keep((split, number), _Shard(descriptor, *layout))

    def read(self, places: dict[int, int], frames: np.ndarray) -> dict[int, int]:
        """Copies each row's frame to its place in `frames`, `(n, frame_bytes)` uint8. Returns the rows it lacks."""
        size, memory, missing = self._frame_bytes, frames.reshape(-1).data, dict(places)
        spans: list[tuple[_Shard, int, int, list[int]]] = []  # from a slot to a place, so many rows
        for row, place in places.items():
            shard, slot = self._find(row, for_writing=False)
            if shard is None:
                continue
            last = spans[-1] if spans else None
            if last and last[0] is shard and last[1] + len(last[3]) == slot and last[2] + len(last[3]) == place:
                last[3].append(row)
            else:
                spans.append((shard, slot, place, [row]))
        for shard, slot, place, rows in spans:
            with suppress(OSError):
                for row in self._read_span(shard, slot, rows, memory[place * size : (place + len(rows)) * size]):
                    del missing[row]
        return missing

    def _read_span(self, shard: _Shard, first: int, rows: list[int], out: memoryview) -> list[int]:
        """Reads neighbouring slots, and returns the rows that were there."""
        size, stop = self._frame_bytes, first + len(rows)
        if all(shard.is_verified[first:stop]):
            return rows[: os.preadv(shard.descriptor, [out], shard.start + first * size) // size]
        seals = os.pread(shard.descriptor, _SEAL_BYTES * len(rows), _SEAL_BYTES * first)
        found = []
        for at, row in enumerate(rows):
            seal, frame = seals[at * _SEAL_BYTES : (at + 1) * _SEAL_BYTES], out[at * size : (at + 1) * size]
            is_read = any(seal) and os.preadv(shard.descriptor, [frame], shard.start + (first + at) * size) == size
            if is_read and (shard.is_verified[first + at] or _seal(frame) == seal):
                shard.is_verified[first + at] = True
                found.append(row)
        return found

    def write(self, places: dict[int, int], frames: np.ndarray) -> None:
        """Keeps the frame at each row's place in `frames`."""
        try:
            for row, place in places.items():
                shard, slot = self._find(row, for_writing=True) if self.can_write else (None, 0)
                if shard is None:
                    return
                frame = frames[place].data
                if os.pwrite(shard.descriptor, frame, shard.start + slot * self._frame_bytes) == self._frame_bytes:
                    os.pwrite(shard.descriptor, _seal(frame), _SEAL_BYTES * slot)
                    shard.is_verified[slot] = True
        except OSError as error:
            self.can_write = False
            self._store.folder.warn(f"cannot be written ({error})")
