"""Threads and what keeps them from hanging, forks, and the machine's limits. No other package starts a thread.

A `ThreadGroup` owns threads. Code that runs in one of them is in an activity, and finds it through these functions
without being handed anything: `check` ends it once it is stopped, `count` and `timing` add to its counters, and `each`
and `guarded` borrow threads from its group. Outside any activity, they make a group that ends with the call.

Nothing that this file imports needs torch, so that the commands which do not train start without it.
"""

from .activity import Activity, Cancelled, Counters, add, advance, check, compiling, count, current_activity, timing
from .borrowing import each, guarded
from .file_systems import is_on_own_disk, shared_file_system
from .forks import PerProcess, no_fork
from .jobs import STALL_SECONDS, Job
from .locks import file_lock
from .progress import progress
from .stuck import is_any_stuck
from .threads import MAX_HELPERS, ThreadGroup

__all__ = [
    "MAX_HELPERS",
    "STALL_SECONDS",
    "Activity",
    "Cancelled",
    "Counters",
    "Job",
    "PerProcess",
    "ThreadGroup",
    "add",
    "advance",
    "check",
    "compiling",
    "count",
    "current_activity",
    "each",
    "file_lock",
    "guarded",
    "is_any_stuck",
    "is_on_own_disk",
    "no_fork",
    "progress",
    "shared_file_system",
    "timing",
]
