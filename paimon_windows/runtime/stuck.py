"""Threads that are stuck in a call to the storage, which nothing can interrupt. None may keep the process alive."""

from __future__ import annotations

import atexit
import concurrent.futures.thread
import ctypes
import threading

import pyarrow.fs  # imported here, so that its exit handler is older than the threads' and runs after it

_threads: list[threading.Thread] = []


def give_up_on(thread: threading.Thread) -> None:
    still_stuck = [other for other in _threads if other.is_alive()]
    _threads[:] = [*still_stuck, thread]
    # pypaimon reads manifests in an executor. Its threads are daemons, as ours are, but Python would join them.
    joined_at_exit = concurrent.futures.thread._threads_queues
    for other in list(joined_at_exit):
        if other.daemon:
            joined_at_exit.pop(other, None)  # type: ignore[attr-defined]


def is_any_stuck() -> bool:
    return any(thread.is_alive() for thread in _threads)


def leave_without_them() -> None:
    """At exit, Arrow waits for all requests under way, first in an exit handler and then in its C++ destructors.

    So if one is stuck, the process ends with its usual status as soon as Python itself has finished. That takes
    glibc's `on_exit`, which hands the status to `_exit`.
    """
    library = ctypes.CDLL(None)
    if is_any_stuck() and hasattr(library, "on_exit"):
        atexit.unregister(pyarrow.fs.ensure_s3_finalized)
        library.on_exit(library._exit, None)
