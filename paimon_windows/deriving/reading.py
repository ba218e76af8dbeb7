"""Reads parts of episodes in order, a portion at a time, on other threads and ahead of the caller."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import dropwhile
from typing import Generic, NamedTuple, TypeVar

from .. import runtime
from ..cache.store.hints import ReadHints
from ..dataset.columns.in_order import Handover, InOrder
from ..dataset.reader.member import FilledMember
from ..errors import MissingFileError
from ..runtime import machine
from ..runtime.node import rank_cores, ranks_on_node
from ..writing.commits.open_table import despite_expiry
from .inputs import Inputs
from .parts import EpisodePart

T = TypeVar("T")

# Gives one column of some consecutive windows.
ReadColumn = Callable[[FilledMember, str, range, ReadHints], T]

AHEAD_BYTES = 1 << 30
_READS_AHEAD = 2  # for each thread
_REMOTE_THREADS = 4  # beyond one for each core, as some are always waiting for the storage
_UNKNOWN_BYTES = 64 << 10  # a guess, for a value that is no tensor


class Portion(NamedTuple):
    """Consecutive frames of a part, which are read at once."""

    part: EpisodePart
    frames: range
    columns: Sequence[str]

    @property
    def is_first(self) -> bool:
        return self.frames.start == self.part.frames.start

    @property
    def is_last(self) -> bool:
        return self.frames.stop == self.part.frames.stop

    @property
    def start(self) -> tuple[int, int]:
        return self.part.episode, self.frames.start


def portions_of(part: EpisodePart, most_frames: int | None, columns: Sequence[str]) -> Iterator[Portion]:
    step = most_frames or len(part.frames)
    for start in range(0, len(part.frames), step):
        yield Portion(part, part.frames[start : start + step], columns)


def read_in_order(
    inputs: Inputs, portions: Callable[[], Iterator[Portion]], read: ReadColumn[T], world_size: int
) -> Generator[tuple[Portion, dict[str, T]], None, None]:
    """Each portion with its columns. `portions` gives them in order, from the first on, whenever it is called.

    If `expire` takes the files of the version, it goes on in the latest one, without what has been deleted there.
    """
    rest = portions()
    while True:
        with closing(_ReadingAhead(inputs, rest, read, world_size)) as reading:
            try:
                while (found := reading.take()) is not None:
                    yield found
                return
            except MissingFileError:
                due = reading.due.start
                latest = despite_expiry(partial(inputs.latest_from, *due))
                if latest.snapshot.version == inputs.snapshot.version:
                    raise
        inputs = latest
        rest = dropwhile(partial(_starts_before, due), portions())


def _starts_before(start: tuple[int, int], portion: Portion) -> bool:
    return portion.start < start


class _StartedPortion(NamedTuple, Generic[T]):
    portion: Portion
    jobs: dict[str, runtime.Job[T]]
    nbytes: int


class _ReadingAhead(Generic[T]):
    """Each column of each portion is a job. They start in order, so one may wait for the one before it."""

    def __init__(self, inputs: Inputs, portions: Iterator[Portion], read: ReadColumn[T], world_size: int):
        self._inputs = inputs
        self._portions = portions
        self._read = read
        self._under_way: deque[_StartedPortion[T]] = deque()
        self._handovers: dict[str, Handover] = defaultdict(Handover.of_nothing)  # from each column's latest job
        self._next = next(portions, None)

        threads = rank_cores(world_size)
        if not inputs.snapshot.is_local:
            threads += _REMOTE_THREADS
        self._most_jobs = _READS_AHEAD * threads
        self._most_bytes = min(AHEAD_BYTES, machine.memory_bytes() // (4 * ranks_on_node(world_size)))
        self._thread_group = runtime.ThreadGroup()
        self._thread_group.activity.is_quiet = True
        self._decode = self._thread_group.team("worker", threads)
        # Numbers and texts are read a split at a time, which several threads would each do for themselves.
        self._gather = self._thread_group.team("worker", 1)

    @property
    def due(self) -> Portion:
        """The first that has not been taken."""
        if self._under_way:
            return self._under_way[0].portion
        assert self._next is not None
        return self._next

    def take(self) -> tuple[Portion, dict[str, T]] | None:
        """None after the last."""
        while self._next is not None and self._has_room():
            self._start(self._next)
            self._next = next(self._portions, None)
        if not self._under_way:
            return None
        portion, jobs, _ = self._under_way[0]
        columns = {name: job.result() for name, job in jobs.items()}
        self._under_way.popleft()
        return portion, columns

    def _has_room(self) -> bool:
        """There always is for the portion that is due."""
        if not self._under_way:
            return True
        columns = self._inputs.member.columns
        jobs = sum(max(1, sum(columns[name].is_slow for name in each.jobs)) for each in self._under_way)
        has_jobs_to_spare = jobs < self._most_jobs or len(self._under_way) < _READS_AHEAD
        return has_jobs_to_spare and sum(each.nbytes for each in self._under_way) < self._most_bytes

    def _start(self, portion: Portion) -> None:
        windows = self._inputs.windows_of(portion.part.episode, portion.frames)
        if windows is None:  # its episode has been deleted
            return
        member = self._inputs.member
        jobs = {}
        for name in portion.columns:
            hints = InOrder(before=self._handovers[name], starts_episode=portion.is_first)
            self._handovers[name] = hints.after
            activity = runtime.Activity(self._thread_group.activity, runtime.Counters())
            jobs[name] = runtime.Job(partial(self._read_column, member, name, windows, hints), activity)
            if member.columns[name].is_slow:
                self._decode(jobs[name])
            else:
                self._gather(jobs[name])
        frame_bytes = sum(_frame_bytes(member, name) for name in portion.columns)
        self._under_way.append(_StartedPortion(portion, jobs, len(windows) * frame_bytes))

    def _read_column(self, member: FilledMember, name: str, windows: range, hints: InOrder) -> T:
        with closing(hints.after):
            return self._read(member, name, windows, hints)

    def close(self) -> None:
        self._thread_group.close()
        self._under_way.clear()


def _frame_bytes(member: FilledMember, name: str) -> int:
    shape, dtype = member.columns[name].frame_spec()
    if dtype is None:
        return _UNKNOWN_BYTES
    return math.prod(shape) * dtype.itemsize
