"""One pass over a schedule: workers, fetchers and the device path, started and ended together."""

from __future__ import annotations

import threading
import time
from collections.abc import Generator
from contextlib import ExitStack, closing
from dataclasses import dataclass

import torch

from ..dataset.base import transformed
from ..dataset.reader import Feed
from ..plan.order import epoch_key
from ..plan.schedule import Schedule
from ..store.context import ReadContext
from ..transforms.apply import DATASET_INDEX, Batch, Draws
from ..transforms.buffers import BufferPool
from ..transforms.device import Staged, device_path, staged_ahead, with_index
from . import workers
from .fetchers import Fetchers


@dataclass(frozen=True)
class Machinery:
    num_workers: int
    num_fetchers: int
    worker_type: str
    device: torch.device


def run_pass(
    feed: Feed, schedule: Schedule, seed: int, machinery: Machinery, pool: BufferPool, totals: dict[str, float]
) -> Generator[Batch, None, None]:
    """The batches of `schedule`, on the device. Closing the generator ends every thread and process."""
    device, stop, count = with_index(machinery.device), threading.Event(), machinery.num_workers
    pool.device = device
    key = epoch_key(seed, schedule.start.epoch)

    def record(counts: list[tuple[str, float]]) -> None:
        for name, amount in counts:
            totals[name] += amount

    # Once here, instead of in every worker.
    probing = ReadContext()
    for member in feed.members:
        member.forms(probing)
    record([(name, amount) for name, amount in probing.counts if name in ("bytes_fetched", "block_misses")])
    if not count:
        results = workers.in_caller(workers.Steps(feed, schedule, pool, None))
    elif machinery.worker_type == "thread":
        results = workers.in_threads(workers.Steps(feed, schedule, pool, stop), count)
    else:
        bare = feed.with_members([member.with_transforms({}) for member in feed.members])  # lambdas do not pickle
        results = workers.in_processes(workers.Steps(bare, schedule, None, None), count)

    def stage_next() -> Staged:
        result = next(results)
        record(result.counts)
        owners, draws = result.batch.get(DATASET_INDEX), Draws(key, result.windows, schedule.share.rank)
        start = time.perf_counter()
        staged = path.stage(result.batch, lambda batch: transformed(feed, batch, owners, draws, device))
        record([("device", time.perf_counter() - start)])
        return staged

    with ExitStack() as running:
        path = running.enter_context(closing(device_path(device)))
        fetchers = Fetchers(feed, schedule, machinery.num_fetchers, stop)
        running.callback(lambda: record(fetchers.take_counts()))
        running.callback(fetchers.close)
        running.enter_context(closing(results))
        running.callback(stop.set)
        for step, batch in enumerate(staged_ahead(path, stage_next, len(schedule))):
            fetchers.reached(step)
            record(fetchers.take_counts())
            yield batch
