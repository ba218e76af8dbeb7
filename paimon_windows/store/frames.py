"""The decoded-frame cache: sparse files with a slot for each row, filled as frames are first decoded.

Frames move by `pread` and `pwrite`, so a full disk or a truncated file is an error code and not a signal. A shard
starts with a seal for each slot, made from bytes of every page of the frame. A frame counts only if it
matches its seal, which unfinished, lost and truncated writes do not.
"""

from __future__ import annotations

import os
import time
from bisect import bisect_right
from contextlib import suppress

import numpy as np

from ..digests import digest
from ..plan.hashing import hashes
from .blocks import BlockStore
from .files import OpenFile, OpenFiles

SHARD_BYTES = 64 << 20
_SAMPLE_STRIDE = 1024
_PAGE_BYTES = 4096
_RECHECK_SECONDS = 10


def _seal_bytes(slots: int) -> int:
    return -(-8 * slots // _PAGE_BYTES) * _PAGE_BYTES


class _Shard(OpenFile):
    def __init__(self, descriptor: int, slots: int):
        super().__init__(descriptor)
        self.start = _seal_bytes(slots)
        self.seals = [0] * slots
        self.opened = time.monotonic()

    def seal(self, slot: int) -> int:
        """The seal of a slot, or 0. An empty one is looked up again, as another process may have filled it."""
        if not self.seals[slot]:
            # Its neighbours cost the same to read.
            first = slot - slot % 64
            data = os.pread(self.descriptor, 8 * min(64, len(self.seals) - first), 8 * first)
            self.seals[first : first + len(data) // 8] = memoryview(data[: len(data) // 8 * 8]).cast("Q")
        return self.seals[slot]


class FrameCache:
    """Frames of `frame_bytes` each, by row. `recipe` holds everything besides the stored bytes that decides them.

    Unless it `insists`, it stops adding frames once some were evicted, as others then compete for the room.
    """

    def __init__(self, store: BlockStore, column: str, frame_bytes: int, recipe: list[object], insists: bool):
        self._insists = insists
        self._store = store
        self._column = column
        self._frame_bytes = frame_bytes
        self._recipe = recipe
        self._slots = max(1, min(SHARD_BYTES, store.folder.budget // 8) // frame_bytes)
        self._weights = hashes(0, np.arange(-(-frame_bytes // _SAMPLE_STRIDE) + 1))
        self._shards: OpenFiles[tuple[int, int], _Shard] = OpenFiles()
        self.can_write = True

    def _find(self, row: int, create: bool) -> tuple[_Shard | None, int]:
        bounds = self._store.split_bounds
        split = bisect_right(bounds, row) - 1
        number, slot = divmod(row - bounds[split], self._slots)
        shard = self._shards.get((split, number))
        if shard is None or time.monotonic() - shard.opened > _RECHECK_SECONDS:
            shard = self._open(split, number, create)
        return shard, slot

    def _open(self, split: int, number: int, create: bool) -> _Shard | None:
        """Opening again marks the shard as used, and lets go of one that was evicted."""
        folder, first = self._store.folder, number * self._slots
        slots = min(self._slots, self._store.splits[split].rows - first)
        name = f"frames-{digest(self._store.key(self._column, split), self._recipe, first, slots)}"
        was_open = self._shards.forget((split, number))
        try:
            descriptor: int | None = os.open(folder.path(name), os.O_RDWR)
            with suppress(OSError):
                os.utime(folder.path(name))
        except OSError:
            descriptor = folder.reserve(name, _seal_bytes(slots) + slots * self._frame_bytes) if create else None
            if (create and descriptor is None) or (was_open and not self._insists):
                self.can_write = False
        return None if descriptor is None else self._shards.keep((split, number), _Shard(descriptor, slots))

    def _seals(self, frames: np.ndarray) -> list[int]:
        samples = np.concatenate([frames[:, ::_SAMPLE_STRIDE], frames[:, -1:]], axis=1, dtype=np.uint64)
        seals: list[int] = (samples @ self._weights | np.uint64(1)).tolist()
        return seals

    def read(self, places: dict[int, int], frames: np.ndarray) -> dict[int, int]:
        """Copies each row's frame to its place in `frames`, `(n, frame_bytes)` uint8. Returns the rows it lacks."""
        size, memory = self._frame_bytes, frames.reshape(-1).data
        found: list[tuple[int, _Shard, int]] = []
        spans: list[list[int]] = []  # descriptor, file offset, memory offset, length and the first entry of `found`
        for row, place in places.items():
            shard, slot = self._find(row, create=False)
            if shard is not None and shard.seal(slot):
                descriptor, source, target = shard.descriptor, shard.start + slot * size, place * size
                last = spans[-1] if spans else None
                if last and last[0] == descriptor and last[1] + last[3] == source and last[2] + last[3] == target:
                    last[3] += size
                else:
                    spans.append([descriptor, source, target, size, len(found)])
                found.append((row, shard, slot))
        missing = dict(places)
        if not found:
            return missing
        copied = [False] * len(found)
        for descriptor, source, target, length, first in spans:
            with suppress(OSError):
                whole = os.preadv(descriptor, [memory[target : target + length]], source) // size
                copied[first : first + whole] = [True] * whole
        seals = self._seals(frames)
        for (row, shard, slot), is_copied in zip(found, copied, strict=True):
            if is_copied and seals[places[row]] == shard.seals[slot]:
                del missing[row]
            else:
                shard.seals[slot] = 0
        return missing

    def write(self, places: dict[int, int], frames: np.ndarray) -> None:
        """Keeps the frame at each row's place in `frames`."""
        seals = self._seals(frames) if places and self.can_write else []
        try:
            for row, place in places.items():
                shard, slot = self._find(row, create=self.can_write)
                if shard is None or not self.can_write:
                    return
                written = os.pwrite(shard.descriptor, frames[place].data, shard.start + slot * self._frame_bytes)
                if written == self._frame_bytes:
                    os.pwrite(shard.descriptor, np.uint64(seals[place]).tobytes(), 8 * slot)
                    shard.seals[slot] = seals[place]
        except OSError as error:
            self.can_write = False
            self._store.folder.warn(f"cannot be written ({error})")
