"""Host memory for batches. Fresh memory costs a page fault every 4 KiB, which rivals copying the frames."""

from __future__ import annotations

import math
import os
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Protocol

import numpy as np
import torch

from ..errors import PaimonWindowsWarning

SMALL_BYTES = 256 << 10
_ALIGNMENT = 64  # JAX copies memory that is less aligned


class Allocator(Protocol):
    def allocate(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray: ...


_results: ContextVar[Allocator | None] = ContextVar("results", default=None)


def rounded_up(size: int) -> int:
    """By at most an eighth, so that batches of slightly different sizes share buffers."""
    grain = 1 << (size.bit_length() - 4)
    return -(-size // grain) * grain


class BufferPool:
    """Hands out a buffer again only once every array and tensor on it is gone. On CUDA, buffers are pinned."""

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
        # Through a memoryview, so that all later views refer to the lease and not to the buffer behind it.
        lease = np.frombuffer(buffer.data, np.uint8, size)
        weakref.finalize(lease, free.append, buffer).atexit = False
        return lease.view(dtype).reshape(shape)

    def _new(self, size: int) -> np.ndarray:
        if self.device.type != "cuda":
            memory = np.empty(size + _ALIGNMENT, np.uint8)
            return memory[-memory.ctypes.data % _ALIGNMENT :][:size]
        with torch.cuda.device(self.device):  # a new thread would otherwise make a context on the first GPU
            return torch.empty(size, dtype=torch.uint8, pin_memory=True).numpy()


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
    memory = (_results.get() or pool).allocate((size,), np.dtype(np.uint8))
    return torch.from_numpy(memory).view(dtype).view(tuple(shape))


def pin_in_place(device: torch.device, address: int, size: int) -> Callable[[], None]:
    """Lets CUDA copy from that memory without making the host wait. Returns what undoes that."""
    runtime, pid = torch.cuda.cudart(), os.getpid()
    with torch.cuda.device(device):
        if code := int(runtime.cudaHostRegister(address, size, 0)):
            with suppress(RuntimeError):  # CUDA reports the same error once more, at the next kernel
                torch.ones(1, device=device)
            warnings.warn(
                f"CUDA refused to pin the workers' shared memory (error {code}), so each batch is copied once more on "
                "the host. Raise the limit on locked memory, or use smaller batches or fewer workers.",
                PaimonWindowsWarning,
                stacklevel=1,
            )

    def unpin() -> None:
        if not code and os.getpid() == pid:
            with torch.cuda.device(device):
                runtime.cudaHostUnregister(address)

    return unpin
