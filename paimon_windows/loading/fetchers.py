"""Fetches the splits that open next into the cache, while the batches before them are read."""

from __future__ import annotations

import queue
import threading
from contextlib import suppress

from ..dataset.reader import Feed
from ..plan.schedule import Schedule
from ..store.context import ReadContext

_CHUNKS_AHEAD = 2


def worker_of(split: int, workers: int) -> int:
    return split % max(workers, 1)


class Fetchers:
    """A thread for each worker, which fetches that worker's splits. It only saves time, so it reports no errors:
    the batch that needs the data meets them again."""

    def __init__(self, feed: Feed, schedule: Schedule, workers: int, stop: threading.Event):
        self._feed = feed
        self._schedule = schedule
        self._workers = workers
        self._context = ReadContext(stops=(stop,), shows_progress=False)
        self._next_chunk = 0
        self._threads: list[tuple[threading.Thread, queue.SimpleQueue[int | None]]] = []

    def reached(self, step: int) -> None:
        """The first call starts the threads, so that they do not compete with the first batch."""
        if self._workers and not self._threads:
            for worker in range(self._workers):
                chunks: queue.SimpleQueue[int | None] = queue.SimpleQueue()
                thread = threading.Thread(
                    target=self._run, args=(worker, chunks), name="paimon-windows-fetcher", daemon=True
                )
                thread.start()
                self._threads.append((thread, chunks))
        size = self._schedule.chunk_steps
        while self._next_chunk < step // size + _CHUNKS_AHEAD and self._next_chunk * size < len(self._schedule):
            for _, chunks in self._threads:
                chunks.put(self._next_chunk * size)
            self._next_chunk += 1

    def _run(self, worker: int, chunks: queue.SimpleQueue[int | None]) -> None:
        for first in iter(chunks.get, None):
            with suppress(Exception):
                self._context.check()
                windows, _ = self._schedule.windows(first, first + self._schedule.chunk_steps)
                for number, _, own in self._feed.divide(windows):
                    member = self._feed.members[number]
                    splits = member.windows.splits(own)[1].tolist()
                    member.prefetch(own, [s for s in splits if worker_of(s, self._workers) == worker], self._context)

    def take_counts(self) -> list[tuple[str, float]]:
        """What has been fetched since the last call. Its time is no part of any batch's."""
        counts = self._context.counts
        taken = [counts.pop() for _ in range(len(counts))]
        return [(name, amount) for name, amount in taken if name in ("bytes_fetched", "block_misses")]

    def close(self) -> None:
        """Call it once `stop` is set."""
        for thread, chunks in self._threads:
            chunks.put(None)
            thread.join()
