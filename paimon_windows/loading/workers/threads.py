"""Workers that are threads of the trainer's process. They last for one pass."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from ... import tasks
from ...device.buffers import BufferPool
from ...reading.reader import Reader
from .work import BatchMaker, Made, Work

BATCHES_AHEAD = 2  # for each worker


class ThreadWorkers:
    """They end with `thread_group`. With a `count` of 0, the caller's thread makes each batch as it submits it."""

    def __init__(self, thread_group: tasks.ThreadGroup, count: int, maker: BatchMaker, pool: BufferPool):
        self.batches_ahead = BATCHES_AHEAD * count
        self._thread_group = thread_group
        self._maker = maker
        self._pool = pool
        self._run = thread_group.team("worker", count) if count else tasks.Job.run

    def submit(self, work: Work) -> tasks.Job[Made]:
        job = tasks.Job(
            partial(self._maker.make, work, self._pool), tasks.Task(self._thread_group.task, tasks.Counters())
        )
        self._run(job)
        return job

    def in_background(self, call: Callable[[Reader], Any]) -> tasks.Job[Any]:
        task = tasks.Task(self._thread_group.task)
        task.is_quiet = True
        return self._thread_group.start("upkeep", tasks.Job(partial(call, self._maker.reader), task))
