"""Calls that borrow threads for their own duration, from the thread group that they run in."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import TypeVar

from .activity import Activity, Cancelled, check, current_activity, timing
from .jobs import Job
from .progress import progress
from .threads import ThreadGroup

T = TypeVar("T")
R = TypeVar("R")


@contextmanager
def _child_activity() -> Iterator[tuple[Activity, ThreadGroup]]:
    """An activity in the current thread group, or in one for the occasion. It is stopped when the block ends."""
    parent = current_activity()
    with ExitStack() as stack:
        if parent is not None and parent.thread_group is not None:
            thread_group = parent.thread_group
        else:
            thread_group = ThreadGroup(parent)
            stack.callback(thread_group.close)
            parent = thread_group.activity
        activity = Activity(parent)
        try:
            yield activity, thread_group
        finally:
            activity.is_stopped = True


def guarded(call: Callable[[], T], patience: float, stalled: str, remedy: str = "") -> T:
    """Makes a call that nothing can interrupt, such as a request to S3, in a thread that can be left behind.

    After `patience` seconds without a sign of life, it raises a `StorageError` of the cause `stalled` and `remedy`.
    """
    with _child_activity() as (activity, thread_group):
        return thread_group.lend(Job(call, activity)).result(patience, stalled, remedy)


def each(
    work: Callable[[T], R], items: Sequence[T], threads: int, label: str, rows: int, timed: bool = True
) -> list[R]:
    """`work` on every item, in this thread and in as many of the group's helpers as are free, up to `threads` in all.

    A failure stops the others, and that of the earliest item is raised. If `timed`, the wait counts as fetching.
    """
    results: dict[int, R] = {}
    failures: dict[int, Exception] = {}
    numbers = iter(range(len(items)))  # all threads take from it

    def take_items() -> None:
        try:
            for number in numbers:
                check()
                results[number] = work(items[number])
        except Cancelled:
            pass
        except Exception as error:
            failures[number] = error
            activity.is_stopped = True

    with ExitStack() as stack:
        if timed:
            stack.enter_context(timing("fetch"))
        stack.enter_context(progress(label, rows, "rows"))
        activity, thread_group = stack.enter_context(_child_activity())
        helpers = _start_helpers(take_items, min(threads, len(items)) - 1, activity, thread_group)
        with activity.entered():
            take_items()
        for helper in helpers:
            with suppress(Cancelled):
                helper.result()
        check()
    if failures:
        raise failures[min(failures)]
    return [results[number] for number in range(len(items))]


def _start_helpers(call: Callable[[], None], most: int, parent: Activity, thread_group: ThreadGroup) -> list[Job[None]]:
    helpers: list[Job[None]] = []
    while len(helpers) < most and thread_group.helpers.acquire(blocking=False):
        helpers.append(thread_group.lend(_HelpersJob(call, Activity(parent))))
    return helpers


class _HelpersJob(Job[None]):
    """Gives its thread back to the group when it ends, even if it was cancelled before it began."""

    def run(self) -> None:
        super().run()
        assert self.activity.thread_group is not None
        self.activity.thread_group.helpers.release()
