"""Finishes the files of computed parts and commits them, on other threads, while the computation goes on."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial

from .. import runtime
from ..runtime.jobs import POLL_SECONDS
from ..writing.derived.computed import Computed
from ..writing.derived.landing import Landing
from .drafts import PartDraft

# A commit is due once a part has waited so long, or once there is so much.
COMMIT_SECONDS = 30.0
MOST_WAITING = 4096
_MOST_WAITING_BYTES = 128 << 20
_WRITERS = 8


class _BackgroundCall:
    """Keeps how it has ended. A job gives that only once, and Ctrl-C may strike just as it has been taken."""

    def __init__(self, call: Callable[[], None], parent: runtime.Activity):
        self.job = runtime.Job(partial(self._run, call), runtime.Activity(parent))
        self.is_done = False
        self._failure: BaseException | None = None

    def _run(self, call: Callable[[], None]) -> None:
        try:
            call()
        except BaseException as error:
            self._failure = error
        self.is_done = True

    def wait(self) -> None:
        if not self.is_done:
            self.job.result()
        if self._failure is not None:
            raise self._failure


class Committer:
    """The computation waits only if a commit is due while the one before is still under way.

    Attributes:
        landed: The frames that the table has taken, by episode.
    """

    def __init__(self, landing: Landing):
        self.landed: dict[int, int] = {}
        self._landing = landing
        self._changed = threading.Condition()  # guards the next four
        self._waiting: list[Computed] = []
        self._waiting_bytes = 0
        self._waiting_since = 0.0
        self._is_ending = False

        self._thread_group = runtime.ThreadGroup()
        self._thread_group.activity.is_quiet = True
        self._write = self._thread_group.team("writer", _WRITERS)
        self._writes: deque[_BackgroundCall] = deque()
        # One call, until it has been waited for. It ends early only by failing.
        self._commits = deque([_BackgroundCall(self._commit_in_turn, self._thread_group.activity)])
        self._thread_group.start("commit", self._commits[0].job)

    def add(self, draft: PartDraft) -> None:
        """Takes one that has all its frames."""
        write = _BackgroundCall(partial(self._finish_files, draft), self._thread_group.activity)
        self._write(write.job)
        self._writes.append(write)

    def keep_up(self) -> None:
        """Waits while the storage is behind, and raises what has gone wrong in the background."""
        while self._writes and (self._writes[0].is_done or len(self._writes) > _WRITERS):
            _wait_for_first(self._writes)
        (commits,) = self._commits
        with self._changed:
            while self._is_due() and not commits.is_done:
                self._changed.wait(POLL_SECONDS)
        if commits.is_done:
            _wait_for_first(self._commits)

    def finish(self) -> None:
        """Commits all that it was given, even if some of that cannot be written. After Ctrl-C, call it again."""
        failures = []
        while self._writes:
            try:
                _wait_for_first(self._writes)
            except Exception as error:
                failures.append(error)
        with self._changed:
            self._is_ending = True
            self._changed.notify_all()
        if self._commits:
            _wait_for_first(self._commits)
        if failures:
            raise failures[0]

    def close(self) -> None:
        self._thread_group.close()

    def _is_due(self) -> bool:
        if not self._waiting:
            return False
        is_much = len(self._waiting) >= MOST_WAITING or self._waiting_bytes >= _MOST_WAITING_BYTES
        return is_much or time.monotonic() - self._waiting_since >= COMMIT_SECONDS

    # In the background

    def _finish_files(self, draft: PartDraft) -> None:
        computed = draft.finish()
        with self._changed:
            if not self._waiting:
                self._waiting_since = time.monotonic()
            self._waiting += computed
            self._waiting_bytes += sum(array.nbytes for each in computed for array in each.arrays.values())
            self._changed.notify_all()

    def _commit_in_turn(self) -> None:
        while computed := self._take_when_due():
            for each in self._landing.land(computed):
                self.landed[each.episode] = self.landed.get(each.episode, 0) + len(each.row_ids)
            self._thread_group.activity.counters.counts.clear()  # which nobody reads, and which would grow

    def _take_when_due(self) -> list[Computed]:
        """It is empty only at the end."""
        with self._changed:
            while not self._is_due() and not self._is_ending:
                runtime.check()
                self._changed.wait(POLL_SECONDS)
            taken = self._waiting
            self._waiting = []
            self._waiting_bytes = 0
            self._changed.notify_all()
        return taken


def _wait_for_first(calls: deque[_BackgroundCall]) -> None:
    """Takes it out, unless Ctrl-C ends the wait, which can then be taken up again."""
    try:
        calls[0].wait()
    except Exception:
        calls.popleft()
        raise
    calls.popleft()
