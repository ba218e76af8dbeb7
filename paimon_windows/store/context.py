"""What a read carries along: a way to stop it, its counters, and its progress bar."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, TypeVar
from weakref import WeakSet

import numpy as np
from tqdm import tqdm

T = TypeVar("T")
R = TypeVar("R")

PROGRESS_DELAY_SECONDS = 3.0


class Cancelled(Exception):
    """Ends a read whose result nobody waits for any more."""


class Progress(tqdm):
    """A bar without tqdm's monitor thread, and without its lock, which would fix the process's start method."""

    monitor_interval = 0
    _lock = threading.RLock()
    _instances: ClassVar[WeakSet[Any]] = WeakSet()  # tqdm's own set belongs under tqdm's own lock


os.register_at_fork(after_in_child=lambda: Progress.set_lock(threading.RLock()))


@dataclass
class ReadContext:
    stops: tuple[threading.Event, ...] = ()
    # Appended to from several threads, which a list allows and a Counter does not.
    counts: list[tuple[str, float]] = field(default_factory=list)
    allocate: Callable[[tuple[int, ...], np.dtype], np.ndarray] = np.empty
    # The windows after this batch, or the rows of the column at hand, in order of use.
    upcoming: Callable[[], np.ndarray] | None = None
    advance: Callable[[int], Any] = lambda rows: None
    shows_progress: bool = True

    def check(self) -> None:
        if any(stop.is_set() for stop in self.stops):
            raise Cancelled
        self.advance(0)  # so that the bar also shows while another worker does the work

    def count(self, name: str, amount: float = 1) -> None:
        self.counts.append((name, amount))

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self.count(name, time.perf_counter() - start)

    def progress(self, label: str, total: int, unit: str) -> Progress:
        """A bar that appears only if the work takes long."""
        return Progress(
            desc=label,
            total=total,
            unit=f" {unit}",
            unit_scale=True,
            delay=PROGRESS_DELAY_SECONDS,
            miniters=0,
            leave=False,
            disable=not self.shows_progress,
        )

    def each(
        self, work: Callable[[T, ReadContext], R], items: Sequence[T], threads: int, label: str, rows: int
    ) -> list[R]:
        """`work` on every item at once, with a bar of `rows` if it takes long. No thread outlives the call."""
        failed = threading.Event()
        bar = self.progress(label, rows, "rows")
        context = replace(self, stops=(*self.stops, failed), advance=bar.update)
        with bar, self.timing("fetch"):
            if min(threads, len(items)) <= 1:
                return [work(item, context) for item in items]
            pool = ThreadPoolExecutor(threads, thread_name_prefix="paimon-windows-fetch")
            try:
                futures = [pool.submit(work, item, context) for item in items]
                for future in sorted(wait(futures, return_when=FIRST_EXCEPTION).done, key=futures.index):
                    future.result()
                return [future.result() for future in futures]
            finally:
                failed.set()
                pool.shutdown(cancel_futures=True)
