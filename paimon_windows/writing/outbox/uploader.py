"""The thread that commits waiting takes, and how long others wait for it.

They wait for as long as the storage answers, since an upload over a slow link can be silent for minutes. So a small
request of their own tells whether it is out of reach.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import TypeVar

from ... import runtime
from ...errors import PaimonWindowsError, StorageError
from .courier import Courier

T = TypeVar("T")

SILENT_SECONDS = 5.0  # without any answer
FAILING_SECONDS = 5.0  # in which every commit fails
GRACE_SECONDS = 0.2  # for an answer from a storage that is known to be out of reach
_PROBES = 5  # within `SILENT_SECONDS`
_POLL_SECONDS = 0.05
_SHORTEST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 30.0


class Uploader:
    """Its thread runs while takes are left that were asked for, and keeps trying through an outage."""

    def __init__(self, courier: Courier):
        self._courier = courier
        self._threads = runtime.ThreadGroup(runtime.current_activity())
        self._threads.activity.is_quiet = True
        self._probe: runtime.Job[None] | None = None
        self._answers = 0  # to probes

        self._guard = threading.Lock()  # of the next three
        self._wanted: frozenset[str] = frozenset()
        self._is_asked = threading.Event()  # since the thread last looked at `_wanted`
        self._is_idle = threading.Event()
        self._is_idle.set()

        self._outage: StorageError | None = None  # from when it is known until a take has landed
        self._is_pausing = False  # after a failure
        self._fails_slowly = False  # as when only small requests get through
        self._fault: BaseException | None = None  # which has ended the thread

    @property
    def trouble(self) -> BaseException | None:
        """What is known to keep the takes from landing."""
        return self._fault or self._outage

    def ask(self, call: Callable[[], T]) -> T:
        """Makes some requests. A `StorageError` if they fail, or if the storage is out of reach."""
        is_done = threading.Event()

        def calling() -> T:
            try:
                return call()
            finally:
                is_done.set()

        job = self._start("look", calling)
        try:
            self._wait_for(is_done)
            return job.result()
        except StorageError as error:
            self._outage = error.reworded()
            raise
        finally:
            job.cancel()

    def send(self) -> None:
        """Begins to commit all takes that are waiting now."""
        wanted = frozenset(self._courier.tray.waiting())
        with self._guard:
            self._wanted = wanted
            self._is_asked.set()
            if self._is_idle.is_set():
                self._fault = None
                self._is_idle.clear()
                self._start("uploader", self._run)

    def wait(self) -> StorageError | None:
        """Until they have landed or are set aside. Returns why not if the storage is out of reach."""
        try:
            self._wait_for(self._is_idle)
        except StorageError as error:
            self._outage = error.reworded()  # without the traceback, which would keep the writer alive
            return self._outage
        fault = self._fault
        if isinstance(fault, PaimonWindowsError):
            raise fault.reworded() from fault.__cause__
        if fault is not None:
            raise fault
        return None

    def stop(self) -> None:
        """For good. A commit that is under way may still land, as its attempt is noted."""
        self._threads.close()

    def _start(self, role: str, call: Callable[[], T]) -> runtime.Job[T]:
        activity = runtime.Activity(self._threads.activity)
        # So each call has threads of its own, and has waited for them before a failed upload takes its files back.
        activity.thread_group = None
        return self._threads.start(role, runtime.Job(call, activity))

    def _run(self) -> None:
        try:
            self._commit_wanted()
        except BaseException as error:
            with self._guard:
                self._fault = error
                self._is_idle.set()

    def _commit_wanted(self) -> None:
        failing_since = None
        while True:
            with self._guard:
                self._is_pausing = False
                self._is_asked.clear()
                wanted = self._wanted
            departures = self._courier.departures
            started = time.monotonic()
            try:
                is_any_left = self._courier.step(wanted)
            except StorageError as error:
                failing_since = failing_since or time.monotonic()
                self._fails_slowly = time.monotonic() - started > SILENT_SECONDS
                self._pause(error, time.monotonic() - failing_since)
                continue

            if self._courier.departures > departures or not is_any_left:
                failing_since = None
                self._outage = None
                self._fails_slowly = False
            with self._guard:
                if not is_any_left and not self._is_asked.is_set():
                    self._is_idle.set()
                    return

    def _pause(self, error: StorageError, failing_for: float) -> None:
        """The longer, the longer it has failed."""
        if self._outage is not None or failing_for >= FAILING_SECONDS:
            self._outage = error
        self._is_pausing = True
        pause = min(max(failing_for / 4, _SHORTEST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS)
        if self._outage is None:
            pause = min(pause, FAILING_SECONDS - failing_for)
        until = time.monotonic() + pause
        while not self._is_asked.wait(_POLL_SECONDS) and time.monotonic() < until:
            runtime.check()

    def _wait_for(self, is_done: threading.Event) -> None:
        """Silence is counted in polls, so that the time for which the whole process was suspended does not count."""
        is_known = self._outage is not None
        answers = self._answers
        silence = 0.0
        if is_known:
            self._send_probe()
        while not is_done.wait(_POLL_SECONDS):
            runtime.check()
            with self._guard:
                outage = self._outage
                has_just_failed = self._is_pausing and not self._is_asked.is_set()
            if outage is not None and (has_just_failed or self._fails_slowly):
                raise outage.reworded()

            silence += _POLL_SECONDS
            if answers != self._answers:
                answers = self._answers
                silence = 0.0
                is_known = False
            if is_known and outage is not None and silence >= GRACE_SECONDS:
                raise outage.reworded()
            if silence >= SILENT_SECONDS:
                raise StorageError(
                    f"The storage of {self._courier.destination} has given no answer for {SILENT_SECONDS:g} s.",
                    remedy="Check the network, the storage and its options.",
                )
            if silence >= SILENT_SECONDS / _PROBES:
                self._send_probe()

    def _send_probe(self) -> None:
        def probe() -> None:
            self._courier.destination.ping()
            self._answers += 1

        if self._probe is None or self._probe.is_done:
            self._probe = self._start("probe", probe)
