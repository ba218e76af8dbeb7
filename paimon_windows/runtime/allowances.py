"""What a process may hold at once, however many datasets and columns it has: open files, maps and memory."""

from __future__ import annotations

import os
import resource
import threading
import time
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

from .activity import check

K = TypeVar("K")
V = TypeVar("V")

HELD_BYTES = 256 << 20  # of rows that are read past the cache
READING_BYTES = 512 << 20  # of data files that are being read, since pypaimon may hold a whole one
_INDEX_BYTES = 128 << 20  # of videos' indexes
_DECODER_BYTES = 384 << 20  # of open decoders of video
_MAX_MAPS = 8192
_MAX_FILES = 4096


class OpenFile:
    """A file descriptor that closes when the last thread lets go of it."""

    def __init__(self, descriptor: int):
        self.descriptor = descriptor

    def __del__(self, close: Callable[[int], None] = os.close) -> None:  # at exit, `os` may be gone already
        close(self.descriptor)


class Allowance:
    """A limit that many `Holder`s share. When it is reached, what was added first is let go, whoever holds it."""

    def __init__(self, limit: Callable[[], int]):
        self._limit = limit
        self._sizes: OrderedDict[tuple[weakref.ref[Holder[Any, Any]], Any], int] = OrderedDict()
        self._used = 0
        self._renew_lock()
        os.register_at_fork(after_in_child=self._renew_lock)

    def _renew_lock(self) -> None:
        self._lock = threading.Lock()

    def charge(self, holder: Holder[Any, Any], key: Any, size: int) -> None:
        """A size of 0 ends the charge."""
        name = weakref.ref(holder), key
        with self._lock:
            self._used += size - self._sizes.pop(name, 0)
            if size:
                self._sizes[name] = size
            while self._used > self._limit() and len(self._sizes) > 1:
                self._let_go_of_oldest()

    def _let_go_of_oldest(self) -> None:
        (reference, key), size = self._sizes.popitem(last=False)
        self._used -= size
        holder = reference()
        if holder is not None:
            holder.values.pop(key, None)


class Holder(Generic[K, V]):
    """One object's share of an allowance. What it holds goes when it does."""

    def __init__(self, allowance: Allowance):
        self.values: dict[K, V] = {}
        self.get = self.values.get
        self._allowance = allowance

    def keep(self, key: K, value: V, size: int = 1) -> V:
        self.values[key] = value
        self._allowance.charge(self, key, max(size, 1))
        return value

    def forget(self, key: K) -> V | None:
        value = self.values.pop(key, None)
        if value is not None:
            self._allowance.charge(self, key, 0)
        return value


def _file_limit() -> int:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if limit == resource.RLIM_INFINITY:
        return _MAX_FILES
    return min(_MAX_FILES, limit // 4)


FILES = Allowance(_file_limit)
MAPS = Allowance(lambda: _MAX_MAPS)
INDEXES = Allowance(lambda: _INDEX_BYTES)
DECODERS = Allowance(lambda: _DECODER_BYTES)
HELD = Allowance(lambda: HELD_BYTES)

_reading: dict[object, int] = {}  # the bytes of all who read or wait to, in the order of their coming
os.register_at_fork(after_in_child=_reading.clear)


@contextmanager
def reading_files(size: int) -> Iterator[None]:
    """Waits until `size` more bytes of data files may be read at once. The first in line never waits."""
    place = object()
    _reading[place] = size
    try:
        while not _may_read(place):
            check()
            time.sleep(0.01)
        yield
    finally:
        _reading.pop(place, None)


def _may_read(place: object) -> bool:
    line = _reading.copy()  # other threads change it meanwhile
    ahead = list(line).index(place)
    sizes = list(line.values())
    return ahead == 0 or sum(sizes[: ahead + 1]) <= READING_BYTES
