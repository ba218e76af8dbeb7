"""Where a video's bytes come from."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple, Protocol

import numpy as np


class VideoFile(Protocol):
    length: int
    is_remote: bool

    def read(self, start: int, stop: int) -> bytes | memoryview:
        """Those bytes, as far as the file has them."""

    def peek(self, start: int, stop: int) -> bytes | memoryview:
        """The same, for a few bytes whose neighbours are not wanted."""


class LocalVideo:
    """A `VideoFile` on this machine. It keeps `file` from being collected, and does not close it."""

    is_remote = False

    def __init__(self, file: IO[bytes]):
        self._file = file
        self._descriptor = file.fileno()
        self.length = os.fstat(self._descriptor).st_size

    def read(self, start: int, stop: int) -> bytes:
        length = max(0, min(stop, self.length) - start)
        return os.pread(self._descriptor, length, start)

    peek = read


class EpisodeShare(NamedTuple):
    """One episode's part of a video that may have several. Frames in no stored episode's share are not stored."""

    frames: range
    video_frames: int  # how many the whole video has


@dataclass(frozen=True, eq=False)
class VideoSource:
    """A local video that is to be stored, and the keyframes to store with it."""

    path: Path
    length: int
    keyframes: np.ndarray  # (n, 3): each one's frame, stamp and byte position. Empty if they cannot be trusted
    share: EpisodeShare | None = None


def read_spans(file: VideoFile, starts: np.ndarray, sizes: np.ndarray, at_once: int) -> Iterator[memoryview]:
    """The bytes of each span. Neighbouring ones are read together, up to `at_once` bytes."""
    stops = (starts + sizes).tolist()
    last_stop = max(stops, default=0)
    held = memoryview(b"")
    held_start = 0
    for start, stop in zip(starts.tolist(), stops, strict=True):
        if start < held_start or stop > held_start + len(held):
            ahead = min(last_stop, start + at_once)
            held = memoryview(file.read(start, max(stop, ahead)))
            held_start = start
        yield held[start - held_start : stop - held_start]
