"""`WindowLoader`: which order, on which rank."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch

from .. import arguments, tasks
from ..cache import machine
from ..dataset.base import BaseDataset
from ..dataset.demands import Needs
from ..device.buffers import BufferPool
from ..device.copies import Batch, parse_device
from ..plan.schedule import Position
from . import trainers
from .assignments import Assignment, assignments
from .cursor import Cursor
from .passes import BATCHES_AHEAD, Pass, Setup
from .ranks import Ranks
from .report import Report, Totals, with_order_advice
from .upkeep import node_ranks, opening_of

MAX_WORKERS = 256
_MAX_DEFAULT_WORKERS = 8


def _cores_per_rank() -> int:
    return max(1, machine.cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))


class WindowLoader:
    """One rank's batches, in an order that resumes exactly. It is a plain iterable, which frameworks leave alone.

    Args:
        dataset: A `WindowDataset` or a `Mixture`.
        batch_size: The windows of a step on each rank.
        global_batch_size: The windows of a step on all ranks together. Give this or `batch_size`.
        shuffle: `True` gives each epoch an order of its own. `"stratified"` does so too, keeps each rank on the same
            part of the table, and mixes better. `"uniform"` is one permutation of all windows, for local data.
        seed: Decides the shuffle and the random transforms.
        drop_last: Whether to leave out a short last step.
        num_workers: With 0, the caller's thread reads. By default, the cores of this rank up to 8, or 0 for
            thread workers on numbers and text alone.
        worker_type: `"thread"` or `"process"`. Both give the same batches.
        device: Where batches are delivered and transformed. By default, the CPU.
        rank: With `world_size`, replaces what `torch.distributed` says.
        world_size: With 1, the loader makes no collective call.
        process_group: The ranks that divide the data, if not all do.
    """

    def __init__(
        self,
        dataset: BaseDataset,
        batch_size: int | None = None,
        *,
        global_batch_size: int | None = None,
        shuffle: bool | str = False,
        seed: int = 0,
        drop_last: bool = False,
        num_workers: int | None = None,
        worker_type: str = "thread",
        device: torch.device | str | int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        process_group: Any = None,
    ):
        arguments.choice("worker_type", worker_type, ("thread", "process"))
        workers = None if num_workers is None else arguments.integer("num_workers", num_workers, 0, MAX_WORKERS)
        target = parse_device(device)
        ranks = Ranks(rank, world_size, process_group)
        self._cursor = Cursor(dataset, batch_size, global_batch_size, shuffle, seed, drop_last, ranks)
        fetchers = workers
        if workers is None:
            has_frames = self._cursor.reader.has_frames
            workers = min(_cores_per_rank(), _MAX_DEFAULT_WORKERS) if has_frames or worker_type == "process" else 0
            fetchers = max(workers, 1)
        pool = BufferPool(target, BATCHES_AHEAD * workers + 4)
        self._setup = Setup(workers, fetchers or 0, worker_type, target, pool, Totals(), time.time())
        self._dataset = dataset
        self._pass: Pass | None = None

    @property
    def dataset(self) -> BaseDataset:
        """The dataset as this loader reads it: after `load_state_dict`, on the checkpoint's snapshot."""
        if self._dataset._reader is not self._cursor.reader:
            self._dataset = self._dataset._with_reader(self._cursor.reader)
        return self._dataset

    @property
    def epoch(self) -> int:
        """The epoch of the next batch."""
        return self._cursor.position.epoch

    @property
    def num_workers(self) -> int:
        return self._setup.num_workers

    @property
    def sampler(self) -> WindowLoader:
        """The loader itself, for frameworks that call `loader.sampler.set_epoch`."""
        return self

    @property
    def batch_sampler(self) -> None:
        """Lightning takes whatever has a `sampler` to have this too."""
        trainers.refuse_skipping_a_loader()

    def __len__(self) -> int:
        """The steps of a whole epoch, equal on all ranks."""
        return self._cursor.steps

    def __iter__(self) -> Iterator[Batch]:
        """A whole epoch, or the rest of one after `load_state_dict`. Nothing happens before the first `next()`."""
        asked = time.perf_counter()
        self.close()
        cursor = self._cursor
        cursor.mind_restarts(cursor.position.done > cursor.share.global_batch_size)
        schedule = cursor.begin()
        if not len(schedule):
            cursor.move_to(Position(self.epoch + 1))
            return
        running = self._pass = Pass(cursor.reader, schedule, cursor.seed, self._setup)
        try:
            handed = asked
            for step in range(len(schedule)):
                batch = running.next_batch()
                if step + 1 == len(schedule):
                    running.close()  # callers that count steps never ask again
                cursor.move_to(schedule.position_after(step + 1))
                previous, handed = handed, time.perf_counter()
                self._setup.totals.add_batch(len(schedule[step].windows), handed - asked, handed - previous)
                yield batch
                asked = time.perf_counter()
        finally:
            running.close()

    def set_epoch(self, epoch: int) -> None:
        """Moves to the start of another epoch. The current epoch keeps its position."""
        if self._cursor.set_epoch(epoch):
            self.close()

    def state_dict(self) -> dict[str, Any]:
        """The position after the batches handed out so far: small, flat, JSON-safe and the same on all ranks."""
        return self._cursor.state_dict(self._cursor.position)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass continue from `state`, on the snapshot that it was saved on.

        Raises `CheckpointMismatch`, and changes nothing, if the state does not fit.
        """
        self._cursor.load_state_dict(state)
        self.close()

    def refresh(self) -> bool:
        """Moves to the newest snapshots, and says whether the data changed. All ranks call it, between two epochs.

        The state saves the move. A source with `pin=` tags the new snapshot too, and one with `snapshot_id=` or
        `tag=` stays where it is. If it raises, the loader is as it was.
        """
        cursor = self._cursor
        changed = cursor.refresh(cursor.steps_done(cursor.position) or int(cursor.position.done > 0))
        self.close()
        return changed

    def synchronize(self) -> None:
        """Makes the ranks agree on one snapshot now. All ranks must call it together.

        Construction and every pass do this. Only a loader built before `init_process_group` needs the call, and only
        if `len(loader)` is used before its first pass.
        """
        self._cursor.synchronize()

    def plan(self) -> list[Assignment]:
        """Which splits every rank reads in this epoch, as a whole.

        For an epoch of over 262,144 windows that is mixed, weighted or uniform, the counts come from a sample of steps.
        """
        cursor = self._cursor
        return assignments(
            cursor.reader, cursor.schedule(replace(cursor.start, done=0), cursor.share), self.num_workers
        )

    def report(self) -> Report:
        """Speed, waiting time, time by stage and cache use so far, the room that the cache needs, and advice."""
        setup = self._setup
        report = setup.totals.report(self._needs(), self.num_workers, _cores_per_rank(), setup.device.type == "cpu")
        cursor = self._cursor
        return with_order_advice(report, cursor.shuffle, node_ranks(cursor.share.world_size) < cursor.share.world_size)

    def _needs(self) -> Needs:
        cursor = self._cursor
        schedule = cursor.schedule(replace(cursor.start, done=0), cursor.share)
        with tasks.Task().entered() as task:
            needs = cursor.reader.demands.needs(opening_of(cursor.reader, schedule))
        self._setup.totals.add_transfers(task.tally)
        return needs

    def close(self) -> None:
        """Ends the workers of a pass under way. Leaving a `for` loop does so by itself."""
        running, self._pass = self._pass, None
        if running is not None:
            running.close()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_pass": None}

    def __repr__(self) -> str:
        return f"<WindowLoader of {len(self):,} steps, in epoch {self.epoch}, over {self.dataset!r}>"
