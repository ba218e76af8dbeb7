"""Reads parts of episodes in order, a portion at a time, and ahead of the caller."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import dropwhile
from typing import Generic, NamedTuple, TypeVar

from ..dataset.columns.base import Column
from ..errors import MissingFileError
from ..loader.workers.work import Promise
from ..writing.commits.open_table import despite_expiry
from .inputs import Inputs
from .parts import EpisodePart
from .readers import ColumnReaders

T = TypeVar("T")

_LEAST_PORTIONS = 2  # under way, however many columns they have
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
    inputs: Inputs, portions: Callable[[], Iterator[Portion]], readers: ColumnReaders[T]
) -> Generator[tuple[Portion, dict[str, T]], None, None]:
    """Each portion with its columns. `portions` gives them in order, from the first on, whenever it is called.

    If `expire` takes the files of the version, it goes on in the latest one, without what has been deleted there.
    """
    rest = portions()
    while True:
        with closing(_ReadingAhead(inputs, rest, readers)) as reading:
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
    columns: dict[str, Promise[T]]
    slow_reads: int  # at least 1
    nbytes: int


class _ReadingAhead(Generic[T]):
    """Of one version."""

    def __init__(self, inputs: Inputs, portions: Iterator[Portion], readers: ColumnReaders[T]):
        self._inputs = inputs
        self._portions = portions
        self._readers = readers
        self._started: deque[_StartedPortion[T]] = deque()
        self._next = next(portions, None)

    @property
    def due(self) -> Portion:
        """The first that has not been taken."""
        if self._started:
            return self._started[0].portion
        assert self._next is not None
        return self._next

    def take(self) -> tuple[Portion, dict[str, T]] | None:
        """None after the last."""
        while self._next is not None and self._has_room():
            self._start(self._next)
            self._next = next(self._portions, None)
        if not self._started:
            return None
        due = self._started[0]
        columns = {name: promise.result() for name, promise in due.columns.items()}
        self._started.popleft()
        return due.portion, columns

    def _has_room(self) -> bool:
        reads = sum(each.slow_reads for each in self._started)
        has_reads_to_spare = reads < self._readers.most_reads or len(self._started) < _LEAST_PORTIONS
        return has_reads_to_spare and sum(each.nbytes for each in self._started) < self._readers.most_bytes

    def _start(self, portion: Portion) -> None:
        windows = self._inputs.windows_of(portion.part.episode, portion.frames)
        if windows is None:  # its episode has been deleted
            return
        columns = [self._inputs.member.columns[name] for name in portion.columns]
        slow_reads = max(1, sum(column.is_slow for column in columns))
        nbytes = len(windows) * sum(map(frame_bytes, columns))
        promises = {
            name: self._readers.submit(self._inputs, name, windows, portion.is_first) for name in portion.columns
        }
        self._started.append(_StartedPortion(portion, promises, slow_reads, nbytes))

    def close(self) -> None:
        for each in self._started:
            for promise in each.columns.values():
                promise.cancel()
        self._started.clear()


def frame_bytes(column: Column) -> int:
    shape, dtype = column.frame_spec()
    if dtype is None:
        return _UNKNOWN_BYTES
    return math.prod(shape) * dtype.itemsize
