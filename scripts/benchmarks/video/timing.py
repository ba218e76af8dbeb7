"""Times a loader."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from itertools import chain, islice, repeat
from typing import Any

from ..measuring import cpu_seconds, is_starting, peak_megabytes


def timed(make: Callable[[], Iterable[Any]], workers: int, seconds: float | None) -> dict[str, float]:
    """For `seconds` once every worker has delivered or, without them, one whole epoch from the open on."""
    cpu, start, count = cpu_seconds(), time.perf_counter(), 0
    loader = make()
    batches = iter(loader) if seconds is None else chain.from_iterable(repeat(loader))
    count += len(next(batches)["action"])
    first_batch, turn = time.perf_counter() - start, max(workers, 1)
    if seconds is not None:
        for _ in range(turn - 1):
            next(batches)
        while is_starting(loader):
            list(islice(batches, 2 * turn))
        cpu, start, count = cpu_seconds(), time.perf_counter(), 0
    for step, batch in enumerate(batches, 1):
        count += len(batch["action"])
        # Workers finish in turns, so the count stops at a multiple of their number.
        if seconds is not None and step % turn == 0 and time.perf_counter() - start > seconds:
            break
    elapsed, cpu = time.perf_counter() - start, cpu_seconds() - cpu
    figures = {"rate": count / elapsed, "cpu_ms": 1000 * cpu / count, "seconds": elapsed}
    return figures | {"first_batch": first_batch, "memory": peak_megabytes()}
