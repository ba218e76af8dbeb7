"""A progress bar for work that turns out to take long."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar
from weakref import WeakSet

from tqdm import tqdm

from ..errors import printable
from .activity import Activity, current_activity

DELAY_SECONDS = 3.0
_LINE_SECONDS = 30.0


class _Bar(tqdm):
    """A bar without tqdm's monitor thread, and without its lock, which would fix the process's start method."""

    monitor_interval = 0
    _lock = threading.RLock()
    _instances: ClassVar[WeakSet[tqdm]] = WeakSet()  # tqdm's own set may only be used under tqdm's own lock


class _Lines(_Bar):
    """For a log or a notebook, where nothing can be drawn over: a line at the start, and then one now and then."""

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        if msg is None:
            print(self, file=self.fp, flush=True)
            self.mininterval = _LINE_SECONDS
        return False


os.register_at_fork(after_in_child=lambda: _Bar.set_lock(threading.RLock()))


@contextmanager
def progress(label: str, total: int, unit: str, at_once: bool = False) -> Iterator[_Bar]:
    """Inside, `advance` moves this bar. It also shows while the activity only waits for another."""
    activity = Activity(current_activity())
    looks = {"desc": printable(label), "unit": f" {unit}", "unit_scale": total >= 1000, "leave": False}
    if activity.is_quiet:  # otherwise TQDM_DISABLE decides
        looks["disable"] = True
    kind = _Bar if sys.stderr.isatty() else _Lines
    delay = 0 if at_once else DELAY_SECONDS
    with kind(total=total, delay=delay, miniters=0, **looks) as bar, activity.entered():
        activity.bar = bar
        activity.on_beat = lambda is_moving: bar.update(0)
        yield bar
