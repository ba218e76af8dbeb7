"""Workers that are threads of the trainer's process. They last for one pass."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from ... import runtime
from ...dataset.reader.reader import Reader
from ...runtime.device.buffers import BufferPool
from .work import BatchMaker, Made, Work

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
        job = runtime.Job(
            partial(self._maker.make, work, self._pool),
            runtime.Activity(self._thread_group.activity, runtime.Counters()),
        )
        self._run(job)
        return job

    def in_background(self, call: Callable[[Reader], Any]) -> runtime.Job[Any]:
        task = runtime.Activity(self._thread_group.activity)
        task.is_quiet = True
        return self._thread_group.start("upkeep", runtime.Job(partial(call, self._maker.reader), task))
