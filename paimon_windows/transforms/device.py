"""Brings batches to the device and transforms them there. On CUDA, both run on a side stream, a batch ahead."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from ..errors import ArgumentError
from .apply import Batch


def parse_device(device: Any) -> torch.device:
    """`"cuda"` without an index is left so, since the current device may be set later."""
    try:
        parsed = torch.device(f"cuda:{device}" if isinstance(device, int) else device or "cpu")
    except (RuntimeError, TypeError):
        raise ArgumentError(f'device must be a torch device, such as "cpu" or "cuda:0", not {device!r}.') from None
    if parsed.type == "cuda" and (parsed.index or 0) >= torch.cuda.device_count():
        raise ArgumentError(
            f"device={device!r} does not exist, as torch sees {torch.cuda.device_count()} CUDA devices. "
            'Use device="cpu", or a machine and a torch build with CUDA.'
        )
    return parsed


def with_index(device: torch.device) -> torch.device:
    return torch.device("cuda", torch.cuda.current_device()) if device == torch.device("cuda") else device


def map_tensors(function: Callable[[torch.Tensor], Any], batch: Batch) -> Batch:
    return {name: function(value) if isinstance(value, torch.Tensor) else value for name, value in batch.items()}


def _tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for inner in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors_in(inner)


@dataclass
class Staged:
    """A batch whose copy and transform are under way."""

    batch: Batch
    ready: Any = None


class DevicePath:
    """The plain path: a blocking copy, then the transform."""

    lookahead = 0

    def __init__(self, device: torch.device):
        self.device = device

    def stage(self, batch: Batch, transform: Callable[[Batch], Batch]) -> Staged:
        return Staged(
            transform(batch if self.device.type == "cpu" else map_tensors(lambda t: t.to(self.device), batch))
        )

    def deliver(self, staged: Staged) -> Batch:
        return staged.batch

    def close(self) -> None:
        pass


class CudaPath(DevicePath):
    lookahead = 1

    def __init__(self, device: torch.device):
        super().__init__(device)
        self._stream = torch.cuda.Stream(device)
        self._copying: deque[tuple[Any, Batch]] = deque()

    def stage(self, batch: Batch, transform: Callable[[Batch], Batch]) -> Staged:
        # Host buffers go back to their pool when let go, so each is held until the copy out of it has ended.
        while self._copying and (self._copying[0][0].query() or len(self._copying) > 3):
            self._copying[0][0].synchronize()
            self._copying.popleft()
        host = map_tensors(lambda tensor: tensor if tensor.is_pinned() else tensor.pin_memory(), batch)
        trainer = torch.cuda.current_stream(self.device)
        with torch.cuda.stream(self._stream):
            moved = map_tensors(lambda tensor: tensor.to(self.device, non_blocking=True), host)
            self._copying.append((self._stream.record_event(), host))
            # A transform may use tensors that the trainer's stream is still writing, such as a module's weights.
            self._stream.wait_stream(trainer)
            return Staged(transform(moved), self._stream.record_event())

    def deliver(self, staged: Staged) -> Batch:
        trainer = torch.cuda.current_stream(self.device)
        trainer.wait_event(staged.ready)
        for tensor in _tensors_in(staged.batch):
            if tensor.is_cuda:  # keeps the side stream from reusing its memory while the trainer reads it
                tensor.record_stream(trainer)
        return staged.batch

    def close(self) -> None:
        self._stream.synchronize()
        self._copying.clear()


def device_path(device: torch.device) -> DevicePath:
    return CudaPath(device) if device.type == "cuda" else DevicePath(device)


def staged_ahead(path: DevicePath, stage_next: Callable[[], Staged], count: int) -> Iterator[Batch]:
    """Delivers `count` batches, staging `path.lookahead` ahead. An error waits for the batches before it."""
    staged: deque[Staged | Exception] = deque()
    for step in range(count):
        while len(staged) < min(1 + path.lookahead, count - step) and not (
            staged and isinstance(staged[-1], Exception)
        ):
            try:
                staged.append(stage_next())
            except Exception as error:
                staged.append(error)
        if isinstance(staged[0], Exception):
            raise staged.popleft()  # type: ignore[misc]
        yield path.deliver(staged.popleft())  # type: ignore[arg-type]
