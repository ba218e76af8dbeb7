"""Who reads the columns of portions: threads of this process, or a loader's kind of worker processes."""

from __future__ import annotations

import math
import warnings
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Generic, Protocol, TypeVar

from .. import runtime
from ..dataset.columns.in_order import Handover, InOrder
from ..dataset.reader.member import FilledMember
from ..dataset.reader.reader import Reader
from ..errors import PaimonWindowsWarning, UnusableWorkers
from ..loader.workers.choice import affordable_workers, modules_to_share
from ..loader.workers.process_workers import ProcessWorkers
from ..loader.workers.work import CPU, Promise
from ..runtime import machine
from ..runtime.node import rank_cores, ranks_on_node
from .inputs import Inputs

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

# Gives one column of some consecutive windows.
ReadColumn = Callable[[FilledMember, str, range, InOrder], T]

AHEAD_BYTES = 1 << 30
_READS_AHEAD = 2  # for each thread or process
_REMOTE_READERS = 4  # beyond one for each core, as some are always waiting for the storage


def bytes_ahead(world_size: int) -> int:
    """The most that frames which have been read ahead may take."""
    return min(AHEAD_BYTES, machine.memory_bytes() // (4 * ranks_on_node(world_size)))


def _reader_count(inputs: Inputs, world_size: int) -> int:
    if inputs.snapshot.is_local:
        return rank_cores(world_size)
    return rank_cores(world_size) + _REMOTE_READERS


class ColumnReaders(Protocol[T_co]):
    """They start the reads in the order in which they are given them."""

    most_reads: int  # that should be under way
    most_bytes: float  # of those reads' frames

    def submit(self, inputs: Inputs, name: str, windows: range, starts_episode: bool) -> Promise[T_co]:
        """Before other `inputs` are given, all reads of the earlier ones have been taken or cancelled."""

    def close(self) -> None: ...


class ReaderThreads(Generic[T]):
    """A read hands its decoder on to the next one of its column."""

    def __init__(self, read: ReadColumn[T], inputs: Inputs, world_size: int):
        count = _reader_count(inputs, world_size)
        self.most_reads = _READS_AHEAD * count
        self.most_bytes: float = bytes_ahead(world_size)
        self._read = read
        self._thread_group = runtime.ThreadGroup()
        self._thread_group.activity.is_quiet = True
        self._decode = self._thread_group.team("worker", count)
        # Numbers and texts are read a split at a time, which several threads would each do for themselves.
        self._gather = self._thread_group.team("worker", 1)
        self._inputs = inputs
        self._handovers: dict[str, Handover] = defaultdict(Handover.of_nothing)  # from each column's latest read

    def submit(self, inputs: Inputs, name: str, windows: range, starts_episode: bool) -> runtime.Job[T]:
        if inputs is not self._inputs:
            self._inputs = inputs
            self._handovers.clear()
        member = inputs.member
        hints = InOrder(before=self._handovers[name], starts_episode=starts_episode)
        self._handovers[name] = hints.after
        activity = runtime.Activity(self._thread_group.activity, runtime.Counters())
        job = runtime.Job(partial(self._read_and_hand_on, member, name, windows, hints), activity)
        if member.columns[name].is_slow:
            self._decode(job)
        else:
            self._gather(job)
        return job

    def _read_and_hand_on(self, member: FilledMember, name: str, windows: range, hints: InOrder) -> T:
        with closing(hints.after):
            return self._read(member, name, windows, hints)

    def close(self) -> None:
        self._thread_group.close()


class ReaderProcesses(Generic[T]):
    """Each read starts at a keyframe of its own, so they should be long. `read` goes through a plain pickle."""

    most_bytes = math.inf  # since what a read returns is not its frames

    def __init__(self, read: ReadColumn[T], inputs: Inputs, world_size: int):
        count = min(_reader_count(inputs, world_size), affordable_workers(world_size))
        self.most_reads = _READS_AHEAD * count
        self._read = read
        most_under_way = self.most_reads + 2 * len(inputs.member.columns)
        self._workers = ProcessWorkers(count, most_under_way, CPU, modules_to_share(inputs.reader, CPU))
        try:
            self._workers.serve(inputs.reader)
            self._workers.is_ready(waits=True)
        except BaseException:
            self.close()
            raise

    @classmethod
    def if_usable(cls, read: ReadColumn[T], inputs: Inputs, world_size: int) -> ReaderProcesses[T] | None:
        try:
            return cls(read, inputs, world_size)
        except UnusableWorkers as error:
            warnings.warn(f"{error.cause} So threads decode, which may be slower.", PaimonWindowsWarning, stacklevel=2)
            return None

    def submit(self, inputs: Inputs, name: str, windows: range, starts_episode: bool) -> Promise[T]:
        self._workers.serve(inputs.reader)
        return self._workers.in_a_worker(partial(_read_alone, self._read, name, windows))

    def close(self) -> None:
        self._workers.close()


def _read_alone(read: ReadColumn[T], name: str, windows: range, reader: Reader) -> T:
    (member,) = reader.members
    return read(member, name, windows, InOrder(before=Handover.of_nothing(), starts_episode=True))
