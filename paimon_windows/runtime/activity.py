"""An activity: a piece of work that can be stopped, shows that it is alive, and counts what it does."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import Context, ContextVar, copy_context
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tqdm import tqdm

    from .threads import ThreadGroup

_current: ContextVar[Activity | None] = ContextVar("activity", default=None)
_timing: ContextVar[timing | None] = ContextVar("timing", default=None)


class Cancelled(BaseException):
    """Ends an activity whose result nobody waits for any more. No handler of errors is meant to catch it."""


@dataclass
class Counters:
    """Amounts by name. It is a list, since several threads may append to one, and could not add to a `Counter`."""

    counts: list[tuple[str, float]] = field(default_factory=list)

    def summed(self) -> Counters:
        """The same with each name once, which is quicker to send to another process."""
        sums: dict[str, float] = {}
        for name, amount in self.counts:
            sums[name] = sums.get(name, 0) + amount
        return Counters(list(sums.items()))


class Activity:
    """It stops when its parent does, and shares the parent's threads, counters and progress bar, or has its own."""

    def __init__(self, parent: Activity | None = None, counters: Counters | None = None):
        self.parent = parent
        self.thread_group: ThreadGroup | None = None
        self.bar: tqdm | None = None
        self.is_quiet = False  # whether it shows no progress bar
        if parent is not None:
            self.thread_group = parent.thread_group
            self.bar = parent.bar
            self.is_quiet = parent.is_quiet
            counters = counters or parent.counters
        self.counters: Counters = counters or Counters()
        self.is_stopped = False
        self.is_compiling = False
        self.beats = 0  # signs of life
        self.on_beat: Callable[[bool], object] | None = None  # gets `is_moving`

    def check(self, *, is_moving: bool = True) -> None:
        """Gives a sign of life, for its parents too. Raises `Cancelled` if any of them is stopped.

        An activity is alive but not moving while it waits for a call that has long been silent.
        """
        activity: Activity | None = self
        while activity is not None:
            if activity.is_stopped:
                raise Cancelled
            activity.beats += 1
            if activity.on_beat is not None:
                activity.on_beat(is_moving)
            activity = activity.parent

    @contextmanager
    def entered(self) -> Iterator[Activity]:
        token = _current.set(self)
        try:
            yield self
        finally:
            _current.reset(token)


def context_for_another_thread() -> Context:
    """A copy of this one, in which timings count on their own."""
    context = copy_context()
    context.run(_timing.set, None)
    return context


def current_activity() -> Activity | None:
    return _current.get()


def check() -> None:
    """Every loop that may take long calls this. An activity that does not for too long counts as stalled."""
    activity = _current.get()
    if activity is not None:
        activity.check()


def count(name: str, amount: float = 1) -> None:
    activity = _current.get()
    if activity is not None:
        activity.counters.counts.append((name, amount))


def add(counters: Counters) -> None:
    """Takes over what another process has counted."""
    activity = _current.get()
    if activity is not None:
        activity.counters.counts += counters.counts


def advance(rows: int) -> None:
    """Moves the progress bar, if there is one."""
    activity = _current.get()
    if activity is not None and activity.bar is not None:
        activity.bar.update(rows)


class timing:
    """Counts the seconds inside under `name`, less those of any timing within it."""

    def __init__(self, name: str):
        self._name = name
        self._inner = 0.0

    def __enter__(self) -> None:
        self._outer = _timing.get()
        self._token = _timing.set(self)
        self._start = time.perf_counter()

    def __exit__(self, *error: object) -> None:
        seconds = time.perf_counter() - self._start
        _timing.reset(self._token)
        if self._outer is not None:
            self._outer._inner += seconds
        count(self._name, seconds - self._inner)


@contextmanager
def compiling() -> Iterator[None]:
    """Surrounds the building of a kernel, which gives no sign of life and is no stall."""
    chain = []
    activity = _current.get()
    while activity is not None:
        chain.append(activity)
        activity = activity.parent
    for each in chain:
        each.is_compiling = True
    try:
        with timing("compile"):
            yield
    finally:
        for each in chain:
            each.is_compiling = False
