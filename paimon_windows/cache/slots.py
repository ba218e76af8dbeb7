"""Entries of decoded frames: sparse files of equal slots, which are filled as frames are first decoded.

An entry starts with a checksum for each slot: the frame's length, and a hash of the frame, the entry's name and the
slot's number. Every read is held against it, so an empty, torn, misplaced or damaged slot is simply missing. Frames
move by `pread` and `pwrite`, which makes a full disk or a truncated file an error code and not a signal.
"""

from __future__ import annotations

import os
import struct
import time
from contextlib import suppress

import xxhash

from ..runtime.allowances import FILES, Holder, OpenFile
from .disk import TOUCH_SECONDS, DiskCache
from .plan import note_passing
from .policy import Retention

_CHECKSUM = struct.Struct("<QQ")
# Frames of varying size get slots with this much to spare, since those of one stretch are much alike.
SPARE = 1.2
_USE_SECONDS = 60


def slot_bytes(frame_bytes: int, is_fixed: bool) -> int:
    """With the checksum."""
    return _CHECKSUM.size + (frame_bytes if is_fixed else int(SPARE * frame_bytes))


class Slots:
    """One entry, open. Its checksums are kept in memory, and read again when one does not fit."""

    def __init__(self, file: OpenFile, name: str, count: int):
        self._file = file
        self._salt = xxhash.xxh3_64_intdigest(name.encode())
        self._checksums = [(0, 0)] * count
        self._start = count * _CHECKSUM.size
        status = os.fstat(file.descriptor)
        self.size, self._used = status.st_size, status.st_mtime
        self.room = self.size // count - _CHECKSUM.size  # for each frame
        self.checked = time.time()

    def is_whole(self) -> bool:
        """False once it is evicted or truncated. A write would then take room that no budget counts."""
        status = os.fstat(self._file.descriptor)
        return status.st_nlink > 0 and status.st_size == self.size

    def note_use(self, pass_start: float) -> None:
        """Eviction goes by the file's time."""
        self.checked = now = time.time()
        if self._used < max(now - _USE_SECONDS, pass_start):
            self._used = now
            with suppress(OSError):
                os.utime(self._file.descriptor, (now, now))

    def has(self, slot: int) -> bool:
        """Reading an empty slot would fill the page cache with zeros."""
        if not self._checksums[slot][0]:
            with suppress(OSError, struct.error):
                self._checksums[slot] = _CHECKSUM.unpack(
                    os.pread(self._file.descriptor, _CHECKSUM.size, slot * _CHECKSUM.size)
                )
        return 0 < self._checksums[slot][0] <= self.room

    def load_checksums(self) -> Slots:
        with suppress(OSError):
            if len(data := os.pread(self._file.descriptor, self._start, 0)) == self._start:
                self._checksums = list(_CHECKSUM.iter_unpack(data))
        return self

    def fill(self, slot: int, frames: memoryview) -> None:
        """Reads neighbouring slots from that one on, unchecked."""
        try:  # noqa: SIM105, since this runs for every frame
            os.preadv(self._file.descriptor, (frames,), self._start + slot * self.room)
        except OSError:
            pass

    def confirms(self, slot: int, frame: memoryview | bytes) -> bool:
        """Whether that is what was written to the slot."""
        if (len(frame), xxhash.xxh3_64_intdigest(frame) ^ self._salt ^ slot) == self._checksums[slot]:
            return True
        self._checksums[slot] = 0, 0
        return False

    def read(self, slot: int) -> memoryview | None:
        if not self.has(slot):
            return None
        self.fill(slot, frame := memoryview(bytearray(self._checksums[slot][0])))
        return frame if self.confirms(slot, frame) else None

    def write(self, slot: int, frame: memoryview | bytes) -> None:
        checksum = len(frame), xxhash.xxh3_64_intdigest(frame) ^ self._salt ^ slot
        os.pwrite(self._file.descriptor, frame, self._start + slot * self.room)
        os.pwrite(self._file.descriptor, _CHECKSUM.pack(*checksum), slot * _CHECKSUM.size)
        self._checksums[slot] = checksum


class SlotFiles:
    """The entries that one column has open."""

    def __init__(self, disk: DiskCache):
        self._disk = disk
        self._open: Holder[str, Slots] = Holder(FILES)

    def find(self, name: str, count: int) -> Slots | None:
        """In a large table this opens a file for most windows, so it makes as few system calls as it can."""
        slots, policy = self._open.get(name), self._disk.policy
        if policy.retention(name) is Retention.PASSING:
            note_passing(name)
        if slots is not None and slots.checked >= max(time.time() - TOUCH_SECONDS, policy.pass_start):
            return slots
        if slots is None or not slots.is_whole():
            try:
                slots = Slots(OpenFile(os.open(self._disk.path(name), os.O_RDWR)), name, count).load_checksums()
            except OSError:
                self._open.forget(name)
                return None
            self._open.keep(name, slots)
        slots.note_use(policy.pass_start)
        return slots

    def forget_if_gone(self, name: str) -> bool:
        """After a miss, since another entry of that name may have taken the place of the one that is open."""
        slots = self._open.get(name)
        return slots is not None and not slots.is_whole() and self._open.forget(name) is not None

    def for_writing(self, name: str, count: int, frame_bytes: int, is_fixed: bool) -> Slots | None:
        """The entry, with room for such a frame in each slot. None if the policy or the disk will not have it."""
        if not self._disk.admits(name):
            return None
        if not self._disk.keeps(name):
            note_passing(name)
        self.forget_if_gone(name)
        old, size = self._open.get(name), count * slot_bytes(frame_bytes, is_fixed)
        if old is not None and (old.size == size if is_fixed else old.room >= frame_bytes):
            return old
        moved = {} if old is None or is_fixed else {slot: old.read(slot) for slot in range(count)}
        file = self._disk.create(name, size)
        if file is None:
            return None
        slots = self._open.keep(name, Slots(file, name, count))
        if is_fixed and slots.size != size:  # grown by damage
            self._disk.remove([name])
            return None
        slots.note_use(self._disk.pass_start)
        for slot, frame in moved.items():
            if frame is not None:
                self.write(slots, slot, frame)
        return slots

    def write(self, slots: Slots, slot: int, frame: memoryview | bytes) -> None:
        try:
            slots.write(slot, frame)
        except OSError as error:
            self._disk.note_failure(error)
