"""Times a loader."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import chain, islice, repeat
from typing import Any

from ..measuring import cpu_seconds, is_starting, peak_megabytes

Loader = Iterable[dict[str, Any]]


@dataclass
class _Stretch:
    """Counts the windows from its making on."""

    windows: int = 0
    cpu: float = field(default_factory=cpu_seconds)
    start: float = field(default_factory=time.perf_counter)

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.start

    def figures(self) -> dict[str, float]:
        seconds = self.seconds
        cpu = cpu_seconds() - self.cpu
        return {
            "rate": self.windows / seconds,
            "cpu_ms": 1000 * cpu / self.windows,
            "cores": cpu / seconds,
            "seconds": seconds,
        }


def timed(make: Callable[[], Loader], workers: int, seconds: float | None) -> tuple[dict[str, float], Loader]:
    """For `seconds` once every worker has delivered or, without them, one whole epoch from the open on."""
    opened = _Stretch()
    loader = make()
    if seconds is None:
        figures = _whole_epoch(loader, opened)
    else:
        figures = _under_way(loader, opened, max(workers, 1), seconds)
    return figures | {"memory": peak_megabytes()}, loader


def _whole_epoch(loader: Loader, opened: _Stretch) -> dict[str, float]:
    """`steady_rate` leaves out the open, and the start of the worker processes."""
    first_batch = None
    steady = None
    for batch in loader:
        first_batch = first_batch or opened.seconds
        opened.windows += len(batch["action"])
        if steady is not None:
            steady.windows += len(batch["action"])
        elif not is_starting(loader):
            steady = _Stretch()
    if steady is None or not steady.windows:  # the epoch was over by then
        steady = opened
    return opened.figures() | {"first_batch": first_batch or 0, "steady_rate": steady.windows / steady.seconds}


def _under_way(loader: Loader, opened: _Stretch, turn: int, seconds: float) -> dict[str, float]:
    batches = chain.from_iterable(repeat(loader))
    next(batches)
    first_batch = opened.seconds
    for _ in range(turn - 1):
        next(batches)
    while is_starting(loader):
        list(islice(batches, 2 * turn))
    stretch = _Stretch()
    for step, batch in enumerate(batches, 1):
        stretch.windows += len(batch["action"])
        # Workers finish in turns, so the count stops at a multiple of their number.
        if step % turn == 0 and stretch.seconds > seconds:
            break
    figures = stretch.figures()
    return figures | {"first_batch": first_batch, "steady_rate": figures["rate"]}
