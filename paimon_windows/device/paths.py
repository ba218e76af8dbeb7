"""Brings batches to the device, with the work that may run ahead of the trainer. On CUDA, a side stream does both."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeVar

import torch

from .. import runtime
from .buffers import update_pins
from .copies import pinned

_MOST_COPIES = 3  # under way at once


class HasTensors(Protocol):
    def map_tensors(self, function: Callable[[torch.Tensor], Any]) -> Self: ...


B = TypeVar("B", bound=HasTensors)


@dataclass
class Staged:
    """A batch whose copy and early work are under way."""

    batch: Any
    ready: torch.cuda.Event | None = None  # on CUDA, the end of that work


class DevicePath:
    """The plain path: a blocking copy, then the work."""

    lookahead = 0

    def __init__(self, device: torch.device):
        self.device = device

    def stage(self, batch: B, work: Callable[[B], B]) -> Staged:
        if self.device.type != "cpu":
            with runtime.timing("transfer"):
                batch = batch.map_tensors(lambda tensor: tensor.to(self.device))
        return Staged(work(batch))

    def deliver(self, staged: Staged) -> Any:
        """The batch, for use on the caller's stream."""
        return staged.batch

    def close(self) -> None:
        pass


@functools.cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all passes and loaders, because torch's allocator reuses memory only within the stream that made it."""
    return torch.cuda.Stream(device)


@dataclass
class _Copy:
    """Host buffers are used again once they are let go, so each is held until the copy out of it has ended."""

    host: HasTensors
    start: torch.cuda.Event
    end: torch.cuda.Event


def _is_strided(tensor: torch.Tensor) -> bool:
    """Sparse and nested tensors have no `record_stream`, so they wait for the trainer's stream to copy them."""
    return tensor.layout == torch.strided and not tensor.is_nested


def _if_strided(function: Callable[[torch.Tensor], torch.Tensor]) -> Callable[[torch.Tensor], torch.Tensor]:
    def guarded(tensor: torch.Tensor) -> torch.Tensor:
        if _is_strided(tensor):
            return function(tensor)
        return tensor

    return guarded


class CudaPath(DevicePath):
    """The side stream never waits for the trainer's, since the work that it gets reads nothing but its batch."""

    lookahead = 1

    def __init__(self, device: torch.device):
        super().__init__(device)
        self._index = -1 if device.index is None else device.index  # -1 keeps the current device
        self._stream = _side_stream(device)
        self._copies: deque[_Copy] = deque()

    def stage(self, batch: B, work: Callable[[B], B]) -> Staged:
        # Leaving a stream selects the former device again, which would make a context there for every rank.
        with torch.cuda.device(self._index), torch.cuda.stream(self._stream):
            with runtime.timing("transfer"):
                self._release_ended_copies()
                update_pins()
                moved = self._start_copy(batch.map_tensors(_if_strided(pinned)))
            return Staged(work(moved), self._stream.record_event())

    def _start_copy(self, host: B) -> B:
        start = self._stream.record_event(torch.cuda.Event(enable_timing=True))
        try:
            return host.map_tensors(_if_strided(lambda tensor: tensor.to(self.device, non_blocking=True)))
        finally:  # if the device's memory runs out, the tensors before that one are still on their way
            end = self._stream.record_event(torch.cuda.Event(enable_timing=True))
            self._copies.append(_Copy(host, start, end))

    def _release_ended_copies(self) -> None:
        """If too many are under way, it waits for the oldest."""
        while self._copies:
            oldest = self._copies[0]
            if not oldest.end.query() and len(self._copies) <= _MOST_COPIES:
                return
            oldest.end.synchronize()
            self._copies.popleft()
            runtime.count("transfer_on_device", oldest.start.elapsed_time(oldest.end) / 1000)

    def deliver(self, staged: Staged) -> Any:
        trainer = torch.cuda.current_stream(self.device)
        assert staged.ready is not None
        trainer.wait_event(staged.ready)

        def hand_over(tensor: torch.Tensor) -> torch.Tensor:
            if not _is_strided(tensor):
                return tensor.to(self.device)
            # This keeps the side stream from reusing its memory while the trainer reads it.
            tensor.record_stream(trainer)
            return tensor

        # That covers all that the side stream has made, since the user's own steps run only after this.
        return staged.batch.map_tensors(hand_over)

    def close(self) -> None:
        self._stream.synchronize()
        self._copies.clear()


def device_path(device: torch.device) -> DevicePath:
    if device.type == "cuda":
        return CudaPath(device)
    return DevicePath(device)


def staged_ahead(path: DevicePath, stage_next: Callable[[], Staged], count: int) -> Iterator[Staged]:
    """`count` batches, staging `path.lookahead` ahead from the second on. An error waits for the batches before it."""
    staged: deque[Staged] = deque()
    errors: list[Exception] = []  # a variable would keep the traceback, and that this frame, alive
    for step in range(count):
        wanted = 1
        if step > 0:
            wanted = min(1 + path.lookahead, count - step)
        while len(staged) < wanted and not errors:
            try:
                staged.append(stage_next())
            except Exception as error:
                errors.append(error)
        if not staged:
            raise errors.pop()
        yield staged.popleft()
