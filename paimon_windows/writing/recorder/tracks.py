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
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from ... import runtime
from ...errors import ArgumentError
from ...media.video.pyav import quieten_av1_encoder, require_av
from ...table.statistics.moments import Moments
from .frame_values import ColumnKind, png_of

if TYPE_CHECKING:
    from av import VideoStream
    from av.container import OutputContainer

MOST_WAITING = 32  # frames of one track, which bounds the memory
DEFAULT_VIDEO = {"vcodec": "libsvtav1", "pix_fmt": "yuv420p", "g": 2, "crf": 30}  # LeRobot's
_X265_OVERRUNS_UP_TO = 48  # pixels of width, at which its "cutree" writes past the end of a buffer
_SVT_OPTIONS = {"preset": 12}
# The steps between those that go into a camera's statistics.
_SAMPLED_FRAMES = 10
_SAMPLED_PIXELS = 8
_END = object()


class Track(ABC):
    """`job.result()` raises what has ended it early. After `end`, it writes the frames that wait and `is_whole`."""

    def __init__(self, path: Path, threads: runtime.ThreadGroup):
        self.path = path
        self.count = 0
        self.is_whole = False
        self.picture_moments: dict[str, Moments] = {}  # by camera
        self.is_open = threading.Event()
        self._waiting: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.job = threads.start("recorder", runtime.Job(self._record, runtime.Activity(threads.activity)))

    @property
    def is_full(self) -> bool:
        return self._waiting.qsize() >= MOST_WAITING

    @property
    def faults(self) -> tuple[type[Exception], ...]:
        """The errors of its disk and of its encoder. Any other is a bug."""
        return OSError, MemoryError

    @abstractmethod
    def put(self, frame: Mapping[str, Any]) -> None:
        """Takes its own values of a checked frame."""

    def end(self) -> None:
        self._waiting.put(_END)

    def _frames(self) -> Iterator[Any]:
        self.is_open.set()
        while True:
            runtime.check()
            try:
                value = self._waiting.get(timeout=0.1)
            except queue.Empty:
                continue
            if value is _END:
                return
            yield value
            self.count += 1

    def _record(self) -> None:
        try:
            self._run()
        except runtime.Cancelled:  # whose traceback would keep the encoder, with its threads, until a collection
            return
        self.is_whole = True

    @abstractmethod
    def _run(self) -> None: ...

    def _note_picture(self, camera: str, picture: np.ndarray | bytes) -> None:
        is_sampled = self.count % _SAMPLED_FRAMES == 0
        if not is_sampled or not isinstance(picture, np.ndarray) or picture.dtype != np.uint8:
            return
        pixels = np.atleast_3d(picture)[::_SAMPLED_PIXELS, ::_SAMPLED_PIXELS]
        channels = pixels.reshape(-1, pixels.shape[2], 1, 1) / 255  # the shape and the scale of LeRobot's
        moments = Moments.of(channels).standing_for(1)
        if camera in self.picture_moments:
            moments = self.picture_moments[camera].joined(moments)
        self.picture_moments[camera] = moments


class RowsTrack(Track):
    """Some columns, as an Arrow stream in batches of `batch_rows`."""

    def __init__(self, path: Path, threads: runtime.ThreadGroup, kinds: Mapping[str, ColumnKind], batch_rows: int):
        self._kinds = kinds
        self._batch_rows = batch_rows
        super().__init__(path, threads)

    def put(self, frame: Mapping[str, Any]) -> None:
        self._waiting.put({name: frame[name] for name in self._kinds})

    def _run(self) -> None:
        cameras = [name for name, kind in self._kinds.items() if kind.dtype == "image"]
        schema = pa.schema({name: kind.field.type for name, kind in self._kinds.items()})
        rows: list[dict[str, Any]] = []
        with self.path.open("wb") as file, pa.ipc.new_stream(file, schema) as stream:
            for row in self._frames():
                for camera in cameras:
                    self._note_picture(camera, row[camera])
                    row[camera] = png_of(row[camera])
                rows.append(row)
                if len(rows) == self._batch_rows:
                    stream.write_batch(self._batch(rows))
                    rows = []
            if rows:
                stream.write_batch(self._batch(rows))

    def _batch(self, rows: list[dict[str, Any]]) -> pa.RecordBatch:
        columns = {}
        for name, kind in self._kinds.items():
            columns[name] = kind.to_arrow([row[name] for row in rows])
        return pa.record_batch(columns)


@dataclass(frozen=True)
class EncoderSettings:
    codec: str
    pixel_format: str
    options: Mapping[str, str]
    given: frozenset[str]  # the names of those that are the user's own

    @classmethod
    def of(cls, video_options: Mapping[str, Any] | None) -> EncoderSettings:
        """`video_options` over LeRobot's. A value of None leaves one out."""
        if not isinstance(video_options, Mapping | None):
            raise ArgumentError(
                f"video_options must be a dict, not {video_options!r}.",
                remedy='Give one such as {"vcodec": "libx264", "crf": 23}.',
            )
        given = {str(name): value for name, value in (video_options or {}).items()}
        if "codec" in given:
            given["vcodec"] = given.pop("codec")

        settings = dict(DEFAULT_VIDEO)
        if given.get("vcodec", DEFAULT_VIDEO["vcodec"]) == DEFAULT_VIDEO["vcodec"]:
            settings |= _SVT_OPTIONS
        settings |= given
        options = {name: str(value) for name, value in settings.items() if value is not None}
        codec = options.pop("vcodec", "")
        pixel_format = options.pop("pix_fmt", "yuv420p")
        return cls(codec, pixel_format, options, frozenset(given))

    def options_for(self, width: int) -> dict[str, str]:
        options = dict(self.options)
        if self.codec == "libx265" and width <= _X265_OVERRUNS_UP_TO:
            given = options.get("x265-params", "")
            options["x265-params"] = f"{given}:cutree=0".lstrip(":")
        return options


@contextmanager
def _same_priority() -> Iterator[None]:
    """Under root on Linux, SVT-AV1 gives this thread and its own real-time priority, above the control loop's."""
    if sys.platform != "linux":
        yield
        return
    policy = os.sched_getscheduler(0)
    priority = os.sched_getparam(0)
    earlier_threads = os.listdir("/proc/self/task")
    yield
    if os.sched_getscheduler(0) == policy:
        return
    new_threads = set(os.listdir("/proc/self/task")).difference(earlier_threads)
    for thread in (0, *map(int, new_threads)):  # 0 is the calling one
        with suppress(ProcessLookupError):
            os.sched_setscheduler(thread, policy, priority)


class VideoTrack(Track):
    """One camera, as an MP4."""

    def __init__(
        self, path: Path, threads: runtime.ThreadGroup, kind: ColumnKind, fps: float, settings: EncoderSettings
    ):
        self.name = kind.field.name
        self._height, self._width = kind.shape[:2]
        self._rate = Fraction(fps).limit_denominator(1001)
        self._settings = settings
        quieten_av1_encoder()
        super().__init__(path, threads)

    @property
    def faults(self) -> tuple[type[Exception], ...]:
        return *super().faults, require_av().FFmpegError

    def put(self, frame: Mapping[str, Any]) -> None:
        self._waiting.put(frame[self.name])

    def _run(self) -> None:
        av = require_av()
        with av.open(str(self.path), "w", format="mp4") as container:
            stream = self._open(container)
            try:
                self._encode(container, stream)
            except runtime.Cancelled:
                stream.encode()  # or SVT-AV1 prints an error
                raise
            container.mux(stream.encode())

    def _encode(self, container: OutputContainer, stream: VideoStream) -> None:
        av = require_av()
        # A frame's own is local to its thread. A forked child would free that, and wait for ever for its threads.
        reformatter = av.video.reformatter.VideoReformatter()
        for picture in self._frames():
            self._note_picture(self.name, picture)
            frame = av.VideoFrame.from_numpy_buffer(picture, "rgb24")
            frame = reformatter.reformat(frame, format=stream.codec_context.pix_fmt)
            frame.pts = self.count
            frame.time_base = 1 / self._rate
            container.mux(stream.encode(frame))

    def _open(self, container: OutputContainer) -> VideoStream:
        settings = self._settings
        # As PyAV 19 says it. The user's own are refused below, and a default need not suit every encoder.
        warnings.filterwarnings("ignore", ".* encoder did not use these options", module=__name__)
        options = settings.options_for(self._width)
        size = {"width": self._width, "height": self._height, "pix_fmt": settings.pixel_format}
        try:
            stream: Any = container.add_stream(settings.codec, self._rate, options=options, **size)
            with _same_priority():
                container.start_encoding()
        except (require_av().FFmpegError, ValueError, AttributeError) as error:  # the last for an encoder of sound
            if isinstance(error, OSError) and error.errno:
                raise
            raise self._refusal(error) from None

        unknown = settings.given.intersection(stream.codec_context.options)
        if unknown:
            raise ArgumentError(
                f"The encoder {settings.codec!r} has no option {min(unknown)!r}.",
                remedy="Remove it from video_options.",
            )
        video_stream: VideoStream = stream
        return video_stream

    def _refusal(self, error: Exception) -> ArgumentError:
        settings = self._settings
        fault = "is not in this PyAV"
        if settings.codec in require_av().codecs_available:
            fault = f"refuses {self._width}×{self._height} pictures as {settings.pixel_format} with {settings.options}"
        return ArgumentError(
            f"{self.name!r} cannot be recorded as video: the encoder {settings.codec!r} {fault} ({error}). Most "
            "encoders need an even width and height.",
            remedy='Crop the picture, or choose another encoder, as in video_options={"vcodec": "libx264"}.',
        )
