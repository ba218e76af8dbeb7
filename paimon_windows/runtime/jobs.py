"""A job: a call that one thread runs and another waits for, but never for ever."""

from __future__ import annotations

import queue
from collections.abc import Callable
from typing import Generic, TypeVar, cast

from ..errors import StorageError
from .activity import Activity, Counters, check, context_for_another_thread, current_activity

T = TypeVar("T")

STALL_SECONDS = 120.0
POLL_SECONDS = 0.1
# After this part of its patience, the waiting activity counts as standing still, and so lets its locks grow stale.
_PART_BEFORE_STANDSTILL = 1 / 12


class Silence:
    """For how long some work has given no sign of life.

    It is counted in polls, so that the time for which the whole process was suspended does not count.
    """

    def __init__(self) -> None:
        self.seconds = 0.0
        self._beats = 0

    def note_poll(self, beats: int, is_excused: bool = False) -> None:
        if beats != self._beats or is_excused:
            self.seconds = 0
        else:
            self.seconds += POLL_SECONDS
        self._beats = beats


class Job(Generic[T]):
    """A call that one thread runs in `activity`, and another waits for."""

    def __init__(self, call: Callable[[], T], activity: Activity):
        self.activity = activity
        self.is_done = False
        self._call: Callable[[], T] | None = call
        self._context = context_for_another_thread()
        self._outcome: queue.SimpleQueue[tuple[T | None, BaseException | None]] = queue.SimpleQueue()

    @property
    def counters(self) -> Counters:
        return self.activity.counters

    def run(self) -> None:
        self._context.run(self._run)

    def _run(self) -> None:
        call = self._call
        self._call = None  # so that what it refers to is freed once it has run
        assert call is not None
        try:
            with self.activity.entered():
                check()
                self._outcome.put((call(), None))
        except BaseException as error:
            self._outcome.put((None, error))
        self.is_done = True

    def cancel(self) -> None:
        """The call ends at its next `check`."""
        self.activity.is_stopped = True

    def result(self, patience: float | None = None, stalled: str = "", remedy: str = "") -> T:
        """Waits for the call, and raises what it raised. Ctrl-C or a stop ends the wait.

        After `patience` seconds without a sign of life, it raises a `StorageError` of the cause `stalled` and `remedy`.
        """
        patience = patience or STALL_SECONDS
        if not stalled:
            stalled = f"A read made no progress for {patience:g} s."
            remedy = "Check the disks of the table and of the cache, then resume from the last saved state."
        value, error = self._wait(patience, stalled, remedy)
        if error is None:
            return cast(T, value)
        try:
            raise error
        finally:
            del error  # or the traceback and this frame would keep each other alive

    def _wait(self, patience: float, stalled: str, remedy: str) -> tuple[T | None, BaseException | None]:
        silence = Silence()
        waiter = current_activity()
        while True:
            try:
                return self._outcome.get(timeout=POLL_SECONDS)
            except queue.Empty:
                pass
            if waiter is not None:
                waiter.check(is_moving=silence.seconds < patience * _PART_BEFORE_STANDSTILL)
            silence.note_poll(self.activity.beats, is_excused=self.activity.is_compiling)
            if silence.seconds > patience:
                self.cancel()
                raise StorageError(stalled, remedy=remedy)
