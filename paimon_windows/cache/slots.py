"""Entries of decoded frames: sparse files of equal slots, which are filled as frames are first decoded.

An entry starts with a checksum for each slot: the frame's length, and a hash of the frame, the entry's name and the
slot's number. Every read is held against it, so an empty, torn, misplaced or damaged slot is simply missing. Frames
move by `pread` and `pwrite`, which makes a full disk or a truncated file an error code and not a signal.

In place of a frame, a slot may hold only the mark that it has been decoded once. That is how a second read is known.
"""

from __future__ import annotations

import os
import struct
import time
from contextlib import suppress

import xxhash

from ..runtime.allowances import FILES, Holder, OpenFile
from .active_policies import note_passing
from .disk import TOUCH_SECONDS, USE_SECONDS, DiskCache
from .policy import Retention

_CHECKSUM = struct.Struct("<QQ")  # the frame's length, and its hash
_EMPTY = (0, 0)
_DECODED_ONCE = (0, 1)
# Frames of varying size get slots with this much to spare, since those of one stretch are much alike.
SPARE = 1.2


def slot_bytes(frame_bytes: int, is_fixed: bool) -> int:
    """With the checksum."""
    if is_fixed:
        return _CHECKSUM.size + frame_bytes
    return _CHECKSUM.size + int(SPARE * frame_bytes)


class Slots:
    """One entry, open. Its checksums are kept in memory, and read again when one does not fit."""

    def __init__(self, file: OpenFile, name: str, count: int):
        self._file = file
        self._salt = xxhash.xxh3_64_intdigest(name.encode())
        self._checksums = [_EMPTY] * count
        self._start = count * _CHECKSUM.size  # of the first slot
        status = os.fstat(file.descriptor)
        self.size = status.st_size
        self._used_at = status.st_mtime
        self.room = self.size // count - _CHECKSUM.size  # for each frame
        self.checked_at = time.time()  # when it was last known to be whole

    def is_whole(self) -> bool:
        """False once it is evicted or truncated. A write would then take room that no budget counts."""
        status = os.fstat(self._file.descriptor)
        return status.st_nlink > 0 and status.st_size == self.size

    def note_use(self, pass_start: float) -> None:
        """Eviction goes by the file's time."""
        now = time.time()
        self.checked_at = now
        if self._used_at < max(now - USE_SECONDS, pass_start):
            self._used_at = now
            with suppress(OSError):
                os.utime(self._file.descriptor, (now, now))

    def has(self, slot: int) -> bool:
        """Ask before `fill`, since reading an empty slot would fill the page cache with zeros."""
        length, _ = self._checksums[slot]
        if not length:  # unless another process has written it since
            with suppress(OSError, struct.error):
                stored = os.pread(self._file.descriptor, _CHECKSUM.size, slot * _CHECKSUM.size)
                self._checksums[slot] = _CHECKSUM.unpack(stored)
            length, _ = self._checksums[slot]
        return 0 < length <= self.room

    def was_decoded(self, slot: int) -> bool:
        """By any process or run, as far as `has` has last seen."""
        return self._checksums[slot] != _EMPTY

    def load_checksums(self) -> None:
        with suppress(OSError):
            stored = os.pread(self._file.descriptor, self._start, 0)
            if len(stored) == self._start:
                self._checksums = list(_CHECKSUM.iter_unpack(stored))

    def _checksum_of(self, slot: int, frame: memoryview | bytes) -> tuple[int, int]:
        return len(frame), xxhash.xxh3_64_intdigest(frame) ^ self._salt ^ slot

    def fill(self, slot: int, frames: memoryview) -> None:
        """Reads neighbouring slots from that one on, unchecked."""
        try:  # noqa: SIM105, since this runs for every frame
            os.preadv(self._file.descriptor, (frames,), self._start + slot * self.room)
        except OSError:
            pass

    def confirms(self, slot: int, frame: memoryview | bytes) -> bool:
        """Whether that is what was written to the slot."""
        if self._checksum_of(slot, frame) == self._checksums[slot]:
            return True
        self._checksums[slot] = _DECODED_ONCE
        return False

    def read(self, slot: int) -> memoryview | None:
        if not self.has(slot):
            return None
        length, _ = self._checksums[slot]
        frame = memoryview(bytearray(length))
        self.fill(slot, frame)
        if not self.confirms(slot, frame):
            return None
        return frame

    def write(self, slot: int, frame: memoryview | bytes | None) -> None:
        """None writes only the mark."""
        checksum = _DECODED_ONCE
        if frame is not None:
            checksum = self._checksum_of(slot, frame)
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
        policy = self._disk.policy
        if policy.retention(name) is Retention.PASSING:
            note_passing(name)
        slots = self._open.get(name)
        if slots is not None and slots.checked_at >= max(time.time() - TOUCH_SECONDS, policy.pass_start):
            return slots

        if slots is None or not slots.is_whole():
            try:
                slots = Slots(OpenFile(os.open(self._disk.path(name), os.O_RDWR)), name, count)
            except OSError:
                self._open.forget(name)
                return None
            slots.load_checksums()
            self._open.keep(name, slots)
        slots.note_use(policy.pass_start)
        return slots

    def held(self, name: str) -> Slots | None:
        """The entry if it is open, without a look at whether it is still there."""
        return self._open.get(name)

    def forget_if_gone(self, name: str) -> bool:
        """After a miss, since another entry of that name may have taken the place of the one that is open."""
        slots = self._open.get(name)
        if slots is None or slots.is_whole():
            return False
        return self._open.forget(name) is not None

    def for_writing(self, name: str, count: int, frame_bytes: int, is_fixed: bool) -> Slots | None:
        """The entry, with room for such a frame in each slot. None if the policy or the disk will not have it."""
        if not self._disk.admits(name):
            return None
        if not self._disk.keeps(name):
            note_passing(name)
        self.forget_if_gone(name)
        old = self._open.get(name)
        size = count * slot_bytes(frame_bytes, is_fixed)

        if is_fixed:
            if old is not None and old.size == size:
                return old
            return self._create(name, count, size, is_fixed)
        if old is None:
            return self._create(name, count, size, is_fixed)
        if old.room >= frame_bytes:
            return old
        return self._enlarge(old, name, count, size)

    def _create(self, name: str, count: int, size: int, is_fixed: bool) -> Slots | None:
        file = self._disk.create(name, size)
        if file is None:
            return None
        slots = self._open.keep(name, Slots(file, name, count))
        if is_fixed and slots.size != size:  # grown by damage
            self._disk.remove([name])
            return None
        slots.note_use(self._disk.pass_start)
        return slots

    def _enlarge(self, old: Slots, name: str, count: int, size: int) -> Slots | None:
        """Makes the entry anew with larger slots, and moves its frames over."""
        frames = [old.read(slot) for slot in range(count)]
        slots = self._create(name, count, size, is_fixed=False)
        if slots is None:
            return None
        for slot, frame in enumerate(frames):
            if frame is not None:
                self.write(slots, slot, frame)
        return slots

    def write(self, slots: Slots, slot: int, frame: memoryview | bytes | None) -> None:
        try:
            slots.write(slot, frame)
        except OSError as error:
            self._disk.note_failure(error)
