"""Local files that are read by offset, from several threads."""

from __future__ import annotations

import os
import resource
from collections.abc import Callable
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class OpenFile:
    """A file descriptor that closes when the last thread lets go of it."""

    def __init__(self, descriptor: int):
        self.descriptor = descriptor

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        close(self.descriptor)


class OpenFiles(Generic[K, V]):
    """Keeps values that hold a file descriptor, up to a small share of the process's limit."""

    def __init__(self) -> None:
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._limit = 1024 if limit == resource.RLIM_INFINITY else max(4, min(1024, limit // 16))
        self._values: dict[K, V] = {}

    def get(self, key: K) -> V | None:
        return self._values.get(key)

    def keep(self, key: K, value: V) -> V:
        if len(self._values) >= self._limit:
            self._values = {}
        self._values[key] = value
        return value

    def forget(self, key: K) -> None:
        self._values.pop(key, None)
