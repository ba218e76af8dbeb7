"""Workers that are threads of the trainer's process. They last for one pass."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from ... import runtime
from ...dataset.reader.reader import Reader
from ...device.buffers import BufferPool
from .work import BatchMaker, Made, Work

T = TypeVar("T")

BATCHES_AHEAD = 2  # for each worker


class ThreadWorkers:
    """They end with `thread_group`. With a `count` of 0, the caller's thread makes each batch as it submits it."""

    def __init__(self, thread_group: runtime.ThreadGroup, count: int, maker: BatchMaker, pool: BufferPool):
        self.batches_ahead = BATCHES_AHEAD * count
        self._thread_group = thread_group
        self._maker = maker
        self._pool = pool
        self._run = thread_group.team("worker", count) if count else runtime.Job.run

    def submit(self, work: Work) -> runtime.Job[Made]:
        activity = runtime.Activity(self._thread_group.activity, runtime.Counters())
        job = runtime.Job(partial(self._maker.make, work, self._pool), activity)
        self._run(job)
        return job

    def in_background(self, call: Callable[[Reader], T]) -> runtime.Job[T]:
        activity = runtime.Activity(self._thread_group.activity)
        activity.is_quiet = True
        return self._thread_group.start("upkeep", runtime.Job(partial(call, self._maker.reader), activity))
