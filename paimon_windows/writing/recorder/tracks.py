"""The threads that take an episode's frames from the control loop, and encode them into local files."""

from __future__ import annotations

import os
import queue
import sys
import threading
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ... import runtime
from ...errors import ArgumentError
from ...media.video.containers import require_av
from ..appends import fields, statistics
from .frame_values import ColumnKind, png_of

MOST_WAITING = 32  # frames of one track, which bounds the memory
DEFAULT_VIDEO = {"vcodec": "libsvtav1", "pix_fmt": "yuv420p", "g": 2, "crf": 30}  # LeRobot's
_SVT_OPTIONS = {"preset": 12}
_SAMPLED_FRAMES, _SAMPLED_PIXELS = 10, 8  # the steps between those that go into a camera's statistics
_END = object()


class Track(ABC):
    """`job.result()` raises what has ended it early. After `end`, it writes the frames that wait and `is_whole`."""

    def __init__(self, path: Path, threads: runtime.ThreadGroup):
        self.path = path
        self.count, self.is_whole = 0, False
        self.statistics: dict[str, Any] = {}
        self.is_open = threading.Event()
        self._waiting: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.job = threads.start("recorder", runtime.Job(self._record, runtime.Activity(threads.activity)))

    @property
    def is_full(self) -> bool:
        return self._waiting.qsize() >= MOST_WAITING

    @abstractmethod
    def put(self, frame: Mapping[str, Any]) -> None:
        """Takes its own values of a checked frame."""

    def end(self) -> None:
        self._waiting.put(_END)

    def _frames(self) -> Iterator[Any]:
        self.is_open.set()
        while True:
            runtime.check()
            with suppress(queue.Empty):
                if (value := self._waiting.get(timeout=0.1)) is _END:
                    return
                yield value
                self.count += 1

    def _record(self) -> None:
        self._run()
        self.is_whole = True

    @abstractmethod
    def _run(self) -> None: ...

    def _note_picture(self, name: str, picture: Any) -> None:
        if self.count % _SAMPLED_FRAMES == 0 and isinstance(picture, np.ndarray) and picture.dtype == np.uint8:
            pixels = np.atleast_3d(picture)[::_SAMPLED_PIXELS, ::_SAMPLED_PIXELS]
            found = statistics.moments(pixels.reshape(-1, pixels.shape[2], 1, 1) / 255)
            statistics.extend(self.statistics, name, found | {"count": [1]})


class RowsTrack(Track):
    """Some columns, as an Arrow stream in batches of `batch_rows`."""

    def __init__(self, path: Path, threads: runtime.ThreadGroup, kinds: Mapping[str, ColumnKind], batch_rows: int):
        self._kinds, self._batch_rows = kinds, batch_rows
        super().__init__(path, threads)

    def put(self, frame: Mapping[str, Any]) -> None:
        self._waiting.put({name: frame[name] for name in self._kinds})

    def _run(self) -> None:
        rows: list[dict[str, Any]] = []
        schema = pa.schema({name: kind.field.type for name, kind in self._kinds.items()})
        with self.path.open("wb") as file, pa.ipc.new_stream(file, schema) as stream:
            for row in self._frames():
                for name in (name for name, kind in self._kinds.items() if kind.dtype == "image"):
                    self._note_picture(name, row[name])
                    row[name] = png_of(row[name])
                rows.append(row)
                if len(rows) == self._batch_rows:
                    stream.write_batch(self._batch(rows))
                    rows = []
            if rows:
                stream.write_batch(self._batch(rows))

    def _batch(self, rows: list[dict[str, Any]]) -> pa.RecordBatch:
        columns = {}
        for name, kind in self._kinds.items():
            columns[name] = kind.to_arrow(values := [row[name] for row in rows])
            if kind.dtype in fields.NUMBERS and name not in statistics.RENUMBERED:
                statistics.extend(self.statistics, name, statistics.moments(np.stack(values)))
        return pa.record_batch(columns)


def encoder_settings(given: Any) -> dict[str, str]:
    """`video_options` over LeRobot's. None leaves one out."""
    if not isinstance(given, Mapping | None):
        raise ArgumentError(f'video_options must be a dict such as {{"vcodec": "libx264", "crf": 23}}, not {given!r}.')
    given = {"vcodec" if key == "codec" else str(key): value for key, value in (given or {}).items()}
    settings = DEFAULT_VIDEO | (_SVT_OPTIONS if given.get("vcodec", "libsvtav1") == "libsvtav1" else {}) | given
    return {key: str(value) for key, value in settings.items() if value is not None}


@contextmanager
def _same_priority() -> Iterator[None]:
    """Under root on Linux, SVT-AV1 gives this thread and its own real-time priority, above the control loop's."""
    if sys.platform != "linux":
        yield
        return
    policy, priority, before = os.sched_getscheduler(0), os.sched_getparam(0), os.listdir("/proc/self/task")
    yield
    if os.sched_getscheduler(0) != policy:
        for thread in map(int, {"0", *os.listdir("/proc/self/task")}.difference(before)):
            with suppress(ProcessLookupError):
                os.sched_setscheduler(thread, policy, priority)


class VideoTrack(Track):
    """One camera, as an MP4."""

    def __init__(
        self,
        path: Path,
        threads: runtime.ThreadGroup,
        kind: ColumnKind,
        fps: float,
        settings: dict[str, str],
        given: set[str],
    ):
        self.name, self._size = kind.field.name, kind.shape[:2]
        self._rate, self._settings, self._given = Fraction(fps).limit_denominator(1001), settings, given
        os.environ.setdefault("SVT_LOG", "1")  # or it prints twenty lines for each video
        super().__init__(path, threads)

    def put(self, frame: Mapping[str, Any]) -> None:
        self._waiting.put(frame[self.name])

    def _run(self) -> None:
        av = require_av()
        with av.open(str(self.path), "w", format="mp4") as container:
            stream = self._open(av, container)
            for picture in self._frames():
                self._note_picture(self.name, picture)
                frame = av.VideoFrame.from_numpy_buffer(picture, "rgb24").reformat(format=stream.codec_context.pix_fmt)
                frame.pts, frame.time_base = self.count, 1 / self._rate
                container.mux(stream.encode(frame))
            container.mux(stream.encode())

    def _open(self, av: Any, container: Any) -> Any:
        options = dict(self._settings)
        codec, layout, (height, width) = options.pop("vcodec", ""), options.pop("pix_fmt", "yuv420p"), self._size
        # As PyAV 19 says it. The user's own are refused below, and a default need not suit every encoder.
        warnings.filterwarnings("ignore", ".* encoder did not use these options", module=__name__)
        try:
            stream = container.add_stream(
                codec, self._rate, options=options, width=width, height=height, pix_fmt=layout
            )
            with _same_priority():
                container.start_encoding()
        except (av.FFmpegError, ValueError, AttributeError) as error:
            if isinstance(error, OSError) and error.errno:
                raise
            is_known = codec in av.codecs_available
            cause = (
                f"refuses {width}×{height} pictures as {layout} with {options}" if is_known else "is not in this PyAV"
            )
            raise ArgumentError(
                f"{self.name!r} cannot be recorded as video: the encoder {codec!r} {cause} ({error}). Most encoders "
                "need an even width and height.",
                remedy='Crop the picture, or choose another encoder, as in video_options={"vcodec": "libx264"}.',
            ) from None
        if unknown := self._given.intersection(stream.codec_context.options):
            raise ArgumentError(
                f"The encoder {codec!r} has no option {min(unknown)!r}.", remedy="Remove it from video_options."
            )
        return stream
