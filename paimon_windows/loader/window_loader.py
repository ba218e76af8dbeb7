"""`WindowLoader`: which order, on which rank."""

from __future__ import annotations

import time
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist

from .. import runtime
from ..cache.demands import Needs
from ..dataset.base import BaseDataset
from ..device.buffers import BufferPool
from ..device.copies import BatchDict, parse_device
from ..plan.schedule import Position, Schedule
from ..runtime.node import ranks_on_node
from . import trainer_checks
from .assignments import Assignment, assignments
from .cache_manager import opening_of
from .cursor import Cursor
from .ordering import Ordering
from .passes import Pass
from .ranks import Ranks
from .report import Report, with_order_advice
from .setup import Setup
from .stock_arguments import refusing_stock_arguments
from .storing_advice import with_storing_advice
from .totals import Totals
from .workers.choice import WorkerSettings
from .workers.thread_workers import BATCHES_AHEAD


class WindowLoader:
    """One rank's batches, in an order that resumes exactly. It is a plain iterable, which frameworks leave alone.

    Args:
        dataset: A `WindowDataset` or a `Mixture`.
        batch_size: The windows of a step on each rank.
        global_batch_size: The windows of a step on all ranks together. Give this or `batch_size`.
        shuffle: `True`, or `"stratified"`, gives each epoch an order of its own, in which each frame is decoded about
            once and each rank keeps to its part of the table. `"uniform"` is one permutation of all windows.
        seed: Decides the shuffle and the random transforms.
        drop_last: Whether to leave out a short last step.
        num_workers: With 0, the caller's thread reads. By default, the cores of this rank, or 0 for numbers and text
            alone.
        worker_type: `"thread"`, `"process"`, or `"auto"`, which takes processes for an `InWorkers` step, and where
            decoding keeps several cores busy. All give the same batches. Processes live as long as the loader.
        device: Where batches are delivered and transformed. By default, the CPU.
        rank: With `world_size`, replaces what `torch.distributed` says.
        world_size: With 1, the loader makes no collective call.
        process_group: The ranks that divide the data, if not all do.
    """

    _cursor_type = Cursor

    @refusing_stock_arguments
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
        worker_type: str = "auto",
        device: torch.device | str | int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        process_group: dist.ProcessGroup | None = None,
    ):
        target = parse_device(device)
        ranks = Ranks(rank, world_size, process_group, target)
        ordering = Ordering.of(batch_size, global_batch_size, shuffle, seed, drop_last)
        self._cursor = self._cursor_type(dataset, ordering, ranks)
        share = self._cursor.share
        worker_settings = WorkerSettings.of(num_workers, worker_type, self._cursor.reader, share.world_size)
        pool = BufferPool(target, BATCHES_AHEAD * worker_settings.count + 4)
        self._setup = Setup(worker_settings, target, pool, Totals(), time.time())
        weakref.finalize(self, self._setup.end_processes)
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
        return self._setup.worker_settings.count

    @property
    def sampler(self) -> WindowLoader:
        """The loader itself, for frameworks that call `loader.sampler.set_epoch`."""
        return self

    @property
    def batch_sampler(self) -> None:
        """Lightning takes whatever has a `sampler` to have this too."""

    if not TYPE_CHECKING:  # or every attribute would pass for one of its own

        def __getattr__(self, name: str) -> Any:
            trainer_checks.refuse_rebuilding(name)
            return object.__getattribute__(self, name)

    def __len__(self) -> int:
        """The steps of a whole epoch, equal on all ranks."""
        return self._cursor.steps

    def __iter__(self) -> Iterator[BatchDict]:
        """A whole epoch, or the rest of one after `load_state_dict`. Nothing happens before the first `next()`."""
        asked = time.perf_counter()
        self._end_pass()
        cursor = self._cursor
        schedule = cursor.begin(cursor.checks.batches_in_pass)
        if not len(schedule):
            cursor.move_to(Position(self.epoch + 1))
            return
        following = partial(cursor.schedule, Position(schedule.start.epoch + 1), schedule.share)
        running = Pass(cursor.reader, schedule, following, cursor.ordering.seed, self._setup)
        self._pass = running
        try:
            handed = asked
            for step in range(len(schedule)):
                batch = running.next_batch()
                is_last = step + 1 == len(schedule)
                cursor.before_batch(step, is_last)
                if is_last:
                    running.close()  # callers that count steps never ask again
                cursor.move_to(schedule.position_after(step + 1))
                now = time.perf_counter()
                self._setup.totals.add_batch(len(schedule[step].windows), wait=now - asked, seconds=now - handed)
                handed = now
                yield batch
                asked = time.perf_counter()
        except Exception:
            cursor.checks.note_wanted_restart()
            raise
        finally:
            running.close()

    def set_epoch(self, epoch: int) -> None:
        """Moves to the start of another epoch. The current epoch keeps its position."""
        if self._cursor.set_epoch(epoch):
            self._end_pass()

    def state_dict(self) -> dict[str, Any]:
        """The position after the batches handed out so far: small, flat, JSON-safe and the same on all ranks."""
        return self._cursor.state_dict(self._cursor.position)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass continue from `state`, on the snapshot that it was saved on.

        Raises `CheckpointMismatch`, and changes nothing, if the state does not fit.
        """
        self._cursor.load_state_dict(state)
        self._end_pass()

    def refresh(self) -> bool:
        """Moves to the newest snapshots, and says whether the data changed. All ranks call it, between two epochs.

        The state saves the move. A source with `pin=` tags the new snapshot too, and one with `snapshot_id=` or
        `tag=` stays where it is. If it raises, the loader is as it was.
        """
        cursor = self._cursor
        steps_given = cursor.steps_done(cursor.position)
        if cursor.position.done:  # after a load with a larger batch, those windows may make no whole step
            steps_given = max(steps_given, 1)
        changed = cursor.refresh(steps_given)
        self._end_pass()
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
        return assignments(self._cursor.reader, self._whole_epoch(), self.num_workers)

    def _whole_epoch(self) -> Schedule:
        cursor = self._cursor
        return cursor.schedule(replace(cursor.start, done=0), cursor.share)

    def report(self) -> Report:
        """Speed, waiting time, time by stage and cache use so far, the room that the cache needs, and advice."""
        setup = self._setup
        cursor = self._cursor
        world_size = cursor.share.world_size
        uses_processes = setup.takes_processes(cursor.reader, cursor.share)
        report = setup.totals.report(self._needs(), setup.worker_settings, uses_processes, setup.device.type == "cpu")
        has_other_nodes = ranks_on_node(world_size) < world_size
        changes_share = has_other_nodes and not cursor.ordering.locality.is_steady
        report = with_order_advice(report, cursor.shuffle == "uniform", changes_share)
        return with_storing_advice(report, cursor.reader)

    def _needs(self) -> Needs:
        reader = self._cursor.reader
        schedule = self._whole_epoch()
        with runtime.Activity().entered() as activity:
            opening = opening_of(reader, schedule, self._setup.most_ahead(reader, schedule.share))
            needs = reader.demands.needs(opening)
        self._setup.totals.add_transfers(activity.counters)
        return needs

    def close(self) -> None:
        """Ends a pass under way and the worker processes, as dropping the loader does. A later pass starts new ones."""
        self._end_pass()
        self._setup.end_processes()

    def _end_pass(self) -> None:
        running = self._pass
        self._pass = None
        if running is not None:
            running.close()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_pass": None, "_setup": replace(self._setup, processes=None, open_entries=set())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        weakref.finalize(self, self._setup.end_processes)

    def __repr__(self) -> str:
        return f"<WindowLoader of {len(self):,} steps, in epoch {self.epoch}, over {self.dataset!r}>"
