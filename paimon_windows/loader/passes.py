"""One pass over a schedule: it takes batches from the workers in order, and brings them to the device."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from .. import runtime
from ..dataset.reader.reader import Reader
from ..device.copies import BatchDict, with_index
from ..device.paths import Staged, device_path, staged_ahead
from ..errors import ArgumentError, UnusableWorkers
from ..plan.schedule import Schedule
from ..table.paimon.data_files import MAX_THREADS
from ..transforms.pipeline import Pending, Phase, Pipeline
from .cache_manager import CacheManager
from .relay import Relay
from .setup import Setup
from .workers.work import PassWork


class Pass:
    """`close` ends its threads. Worker processes go on to the start of the next epoch, which `following` gives."""

    def __init__(self, reader: Reader, schedule: Schedule, following: Callable[[], Schedule], seed: int, setup: Setup):
        self._reader = reader
        self._schedule = schedule
        self._work = PassWork(schedule, following, seed)
        self._setup = setup
        self._pipeline = Pipeline(reader.stages, reader.unlike)
        self._device = with_index(setup.device)
        setup.pool.device = self._device
        self._path = device_path(self._device)
        self._thread_group = runtime.ThreadGroup()
        self._trainers_activity = runtime.Activity(self._thread_group.activity, runtime.Counters())
        self._relay: Relay | None = None
        self._staged = staged_ahead(self._path, self._stage_next, len(schedule))

    def next_batch(self) -> BatchDict:
        try:
            with self._trainers_activity.entered():
                self._thread_group.activity.check()
                delivered = self._path.deliver(self._next_staged())
                return self._pipeline.finish(delivered, self._device)
        except runtime.Cancelled:
            raise ArgumentError(
                "This pass was ended by a later iter(), set_epoch(), load_state_dict() or close().",
                remedy="A loader has one position, so use two loaders for two passes at once.",
            ) from None
        finally:
            self._setup.totals.add_in_trainer(self._trainers_activity.counters)

    def _next_staged(self) -> Staged:
        try:
            return next(self._staged)
        except (Exception, KeyboardInterrupt):
            self._setup.end_processes()  # they may be stuck, or have read ahead into the same fault
            raise

    def _stage_next(self) -> Staged:
        return self._path.stage(self._read_next(), self._transform_ahead)

    def _transform_ahead(self, batch: Pending) -> Pending:
        return self._pipeline.advance(batch, Phase.AHEAD, self._device)

    def _read_next(self) -> Pending:
        relay = self._relay or self._begin()
        batch, counters = relay.take()
        self._setup.totals.add(counters)
        self._count_transfers()
        return batch

    def _begin(self) -> Relay:
        setup = self._setup
        share = self._schedule.share
        if setup.takes_processes(self._reader, share):
            # A head start, so that they import while the table is probed. The relay deals with a failure.
            with suppress(UnusableWorkers):
                setup.running_processes(self._reader, share, self._device)

        opening = runtime.Job(self._open, runtime.Activity(self._thread_group.activity))
        if setup.worker_settings.count:
            self._thread_group.start("opener", opening)
        else:
            opening.run()
        with runtime.timing("start"):
            cache_manager = opening.result()
        self._relay = Relay(self._reader, self._work, cache_manager, setup, self._thread_group, self._device)
        return self._relay

    def _open(self) -> CacheManager:
        """Each column finds its shape and dtype here, so that no worker has to."""
        columns = [column for member in self._reader.members for column in member.columns.values()]
        runtime.each(lambda column: column.frame_spec(), columns, MAX_THREADS, "Opening", 0, timed=False)
        setup = self._setup
        most_ahead = setup.most_ahead(self._reader, self._schedule.share)
        return CacheManager(self._reader, self._schedule, setup.start, most_ahead, setup.open_entries)

    def _count_transfers(self) -> None:
        """Those of work that belongs to no batch."""
        totals = self._setup.totals
        totals.add_transfers(self._thread_group.activity.counters)
        processes = self._setup.processes
        if processes is not None:
            totals.add_transfers(processes.background_counters)

    def close(self) -> None:
        """It returns within about a second, whatever the workers are doing."""
        if self._thread_group.activity.is_stopped:
            return
        is_own = self._thread_group.close()
        if not is_own:  # in a forked child
            return
        self._path.close()
        if self._relay is not None:
            self._relay.close()
        self._count_transfers()
        # The loader keeps its last pass, which must not keep batches or workers alive.
        self._relay = None
        self._staged = iter(())
