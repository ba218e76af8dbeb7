"""The streams of the files of pictures and of video on S3, which an upload that fails or is stopped may leave open.

Arrow closes such a stream when it is collected, and keeps the interpreter's lock meanwhile. So a silent storage would
freeze every thread for minutes, a robot's control loop included.
"""

from __future__ import annotations

import weakref
from contextlib import suppress
from typing import Any, BinaryIO

from ... import runtime

SUFFIXES = (".blob", ".video")  # the other files are written within one `with`
_closers = runtime.PerProcess[runtime.ThreadGroup]()


class UploadStream:
    """Stands for `stream`, which a thread closes once nothing refers to this."""

    def __init__(self, stream: BinaryIO):
        self._stream = stream
        threads = _closers.get(runtime.ThreadGroup)
        weakref.finalize(self, _close_apart, stream, threads).atexit = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __enter__(self) -> UploadStream:
        return self

    def __exit__(self, *error: object) -> None:
        self._stream.close()

    def close(self) -> None:
        self._stream.close()


def _close_apart(stream: BinaryIO, threads: runtime.ThreadGroup) -> None:
    """What it has written is left for `expire`."""

    def close() -> None:
        with suppress(OSError), runtime.no_fork():
            stream.close()

    if not stream.closed:
        threads.start("closer", runtime.Job(close, runtime.Activity()))
