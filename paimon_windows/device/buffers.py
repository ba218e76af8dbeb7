"""Host memory for batches. Fresh memory costs a page fault every 4 KiB, which rivals copying the frames.

For CUDA, buffers are pinned where they lie, and by the trainer's thread. torch's own pinned memory would not do: it
rounds each block up to a power of two, and a worker thread that allocates some while the trainer captures a CUDA graph
spoils the capture.
"""

from __future__ import annotations

import math
import mmap
import os
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Protocol, TypeVar

import numpy as np
import torch

from ..errors import PaimonWindowsWarning

SMALL_BYTES = 256 << 10
_ALIGNMENT = 64  # JAX copies memory that is less aligned

T = TypeVar("T")

# Any thread appends to these, and `update_pins` empties them. Pages stay mapped until they are unpinned.
_to_pin: deque[tuple[torch.device, weakref.ref[np.ndarray]]] = deque()
_to_unpin: deque[tuple[Callable[[], None], object]] = deque()


class Allocator(Protocol):
    def allocate(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray: ...


_results: ContextVar[Allocator | None] = ContextVar("results", default=None)


def rounded_up(size: int) -> int:
    """By at most an eighth, so that batches of slightly different sizes share buffers."""
    grain = 1 << (size.bit_length() - 4)
    return -(-size // grain) * grain


class BufferPool:
    """Hands out a buffer again only once every array and tensor on it is gone."""

    def __init__(self, device: torch.device, keep: int):
        self.device = device
        self._keep = keep
        self._free: dict[int, deque[np.ndarray]] = {}

    def __reduce__(self) -> tuple[type[BufferPool], tuple[torch.device, int]]:
        return BufferPool, (self.device, self._keep)

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        size = math.prod(shape) * dtype.itemsize
        if size < SMALL_BYTES:
            return np.empty(shape, dtype)
        capacity = rounded_up(size)
        free = self._free.setdefault(capacity, deque(maxlen=self._keep))
        try:
            buffer = free.pop()
        except IndexError:
            buffer = self._new(capacity)
        # All views of the result keep this array alive, so its end tells that the buffer is free. It is made through
        # a memoryview, since NumPy would let the views of a plain view refer to the buffer itself.
        lease = np.frombuffer(buffer.data, np.uint8, size)
        weakref.finalize(lease, free.append, buffer).atexit = False
        return lease.view(dtype).reshape(shape)

    def _new(self, size: int) -> np.ndarray:
        if self.device.type == "cuda":
            return _pinnable_buffer(self.device, size)
        memory = np.empty(size + _ALIGNMENT, np.uint8)
        start = -memory.ctypes.data % _ALIGNMENT
        return memory[start : start + size]


@contextmanager
def results_in(allocator: Allocator | None) -> Iterator[None]:
    """Inside, `empty_tensor` takes its host memory from there, and not from the pool that it is given."""
    token = _results.set(allocator)
    try:
        yield
    finally:
        _results.reset(token)


def empty_tensor(pool: BufferPool, shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """Other devices than the CPU have torch's own pool."""
    size = math.prod(shape) * dtype.itemsize
    if device.type != "cpu" or size < SMALL_BYTES:
        return torch.empty(tuple(shape), dtype=dtype, device=device)
    allocator = _results.get() or pool
    memory = allocator.allocate((size,), np.dtype(np.uint8))
    return torch.from_numpy(memory).view(dtype).view(tuple(shape))


def _pinnable_buffer(device: torch.device, size: int) -> np.ndarray:
    """Bytes on pages of their own, which the next `update_pins` pins. It makes no call to CUDA."""
    buffer = np.frombuffer(mmap.mmap(-1, size), np.uint8)
    _to_pin.append((device, weakref.ref(buffer)))
    return buffer


def update_pins() -> None:
    """Unpins the buffers that are gone, and pins the new ones. For the trainer's thread."""
    for unpin, _pages in _emptying(_to_unpin):
        unpin()
    for device, reference in _emptying(_to_pin):
        buffer = reference()
        if buffer is not None:
            unpin = pin_in_place(device, buffer.ctypes.data, buffer.nbytes)
            weakref.finalize(buffer, _to_unpin.append, (unpin, buffer.base)).atexit = False


def _emptying(queue: deque[T]) -> Iterator[T]:
    with suppress(IndexError):
        while True:
            yield queue.popleft()


def pin_in_place(device: torch.device, address: int, size: int) -> Callable[[], None]:
    """Pins that memory, and returns what undoes it."""
    cudart = torch.cuda.cudart()
    pid = os.getpid()
    with torch.cuda.device(device):
        code = int(cudart.cudaHostRegister(address, size, 0))
        if code:
            with suppress(RuntimeError):  # CUDA reports the same error once more, at the next kernel
                torch.ones(1, device=device)
            warnings.warn(
                f"CUDA refused to pin the workers' memory (error {code}), so each batch is copied once more on "
                "the host. Raise the limit on locked memory, or use smaller batches or fewer workers.",
                PaimonWindowsWarning,
                stacklevel=1,
            )

    def unpin() -> None:
        if not code and os.getpid() == pid:
            with torch.cuda.device(device):
                cudart.cudaHostUnregister(address)

    return unpin
