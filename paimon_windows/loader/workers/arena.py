"""The memory that a loader shares with its worker processes: one file without a name, divided into slots.

    | the board | slot 0 .......... | slot 1 .......... | ...

A slot holds one message at a time, such as a step on its way to a worker, and then its batch. Slots lie far apart in
the file, and only the bytes that were used take memory. So a batch may have any size, `/dev/shm` plays no part, and
the kernel frees it all when the last process is gone. The board has a few numbers about each slot.
"""

from __future__ import annotations

import ctypes
import enum
import math
import mmap
import os
import resource
import tempfile
import weakref
from collections.abc import Callable

import numpy as np

from ...device.buffers import rounded_up
from ...runtime.allowances import OpenFile

_SLOT_BYTES = 1 << 37
_ALIGNMENT = 256
_MFD_CLOEXEC = 1
_BOARD = -1  # its place, as the number of a slot

# Python's own mmap keeps a file descriptor for each map, and many builds of Python lack os.memfd_create.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]

# Makes some memory ready for copies to a device. It gets an address and a size, and returns what undoes that.
Pin = Callable[[int, int], Callable[[], None]]


class BoardField(enum.IntEnum):
    """The columns of the board."""

    IS_CANCELLED = 0
    HAS_FAILED = 1
    BEATS = 2  # signs of life
    MESSAGE_START = 3
    MESSAGE_STOP = 4
    EXIT_CODE = 5  # in the first row only: that of a worker which has ended


def _checked(result: int) -> int:
    if result == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


class Arena:
    def __init__(self, file: OpenFile, slots: int):
        self.file = file
        self.slot_bytes = os.fstat(file.descriptor).st_size // (slots + 1)
        board = self.map(_BOARD, slots * len(BoardField) * np.dtype(np.int64).itemsize)
        self.board = board.view(np.int64).reshape(slots, len(BoardField))

    @classmethod
    def create(cls, slots: int) -> Arena:
        if hasattr(_libc, "memfd_create"):
            file = OpenFile(_checked(_libc.memfd_create(b"paimon-windows", _MFD_CLOEXEC)))
        else:  # macOS
            with tempfile.TemporaryFile() as unnamed:
                file = OpenFile(os.dup(unnamed.fileno()))
        parts = slots + 1  # with the board
        size = _SLOT_BYTES
        limit, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
        if limit != resource.RLIM_INFINITY:
            size = min(size, limit // parts)
        os.ftruncate(file.descriptor, parts * (size - size % mmap.PAGESIZE))
        return cls(file, slots)

    def map(self, slot: int, size: int, pin: Pin | None = None, is_private: bool = False) -> np.ndarray:
        """The start of a slot, as bytes. It stays mapped while any array refers to it."""
        if size > self.slot_bytes:
            raise OSError(
                f"{size:,} bytes are over the limit of {self.slot_bytes:,}, which `ulimit -f` may have lowered"
            )
        if is_private:
            flags = mmap.MAP_PRIVATE
        else:  # to map all pages at once costs far less than a fault for each
            flags = mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0)
        access = mmap.PROT_READ | mmap.PROT_WRITE
        offset = (slot + 1) * self.slot_bytes
        address = _checked(_libc.mmap(None, size, access, flags, self.file.descriptor, offset))
        memory = np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))
        unpin = None
        if pin is not None:
            unpin = pin(address, size)
        weakref.finalize(memory, _unmap, address, size, unpin).atexit = False
        return memory


def _unmap(address: int, size: int, unpin: Callable[[], None] | None) -> None:
    if unpin is not None:
        unpin()
    _libc.munmap(address, size)


class Slot:
    """One process's view of a slot. It hands out the slot's bytes from the start on, until it is cleared."""

    def __init__(self, arena: Arena, number: int):
        self.number = number
        self.row = arena.board[number]
        self.used = 0
        self._arena = arena
        self._memory = np.empty(0, np.uint8)
        self._is_pinned = False
        self._maps: list[tuple[int, np.ndarray]] = []  # all that were in use since it was cleared, with their addresses

    def memory(self, size: int, pin: Pin | None = None) -> np.ndarray:
        """At least the first `size` bytes."""
        lacks_pin = pin is not None and not self._is_pinned
        if size > len(self._memory) or lacks_pin:
            roomy = min(rounded_up(max(size, len(self._memory), mmap.PAGESIZE)), self._arena.slot_bytes)
            self._memory = self._arena.map(self.number, max(size, roomy), pin)
            self._is_pinned = pin is not None
        return self._memory

    def clear(self) -> None:
        self.used = 0
        self._maps = []

    def take(self, size: int) -> tuple[int, np.ndarray]:
        """The next `size` bytes, and where they start."""
        start = math.ceil(self.used / _ALIGNMENT) * _ALIGNMENT
        memory = self.memory(start + size)
        self.used = start + size
        if not self._maps or self._maps[-1][1] is not memory:
            self._maps.append((memory.ctypes.data, memory))
        return start, memory[start : start + size]

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        _, room = self.take(math.prod(shape) * dtype.itemsize)
        return room.view(dtype).reshape(shape)

    def start_of(self, data: np.ndarray) -> int | None:
        """Where those bytes lie in the slot, if `take` has handed them out."""
        address = data.ctypes.data
        for base, memory in self._maps:
            if base <= address < base + len(memory):
                return address - base
        return None
