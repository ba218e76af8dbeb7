"""A camera whose messages are the packets of a video. Its rows are frames of videos that are made of those packets."""

from __future__ import annotations

import tempfile
from array import array
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ...errors import StorageError
from ...media.options import Corrupt
from ...media.video.files import VideoSource
from ...media.video.live_stream import LiveStream
from ...writing.recording import Chunk, Clip
from ..faults import BadInput, complaint
from ..reshaping.episodes import Readings
from ..result import TIME
from . import clocks, video_formats
from .messages import MessageType
from .topics import Topic, TopicReader

_BATCH_ROWS = 1 << 16


class VideoTopicReader(TopicReader):
    """It puts the packets aside in a temporary file, which `files` closes."""

    def __init__(self, topic: Topic, kind: MessageType, source: str, bag: Path, files: ExitStack):
        super().__init__(topic, kind, source, bag)
        with self._faults_of_video():
            self._file = files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._format: str | None = None  # of the latest message
        self._stream: LiveStream | None = None
        self._counter = array("Q")  # the pts of each message with a picture, which most senders count up

    @property
    def stream(self) -> LiveStream:
        assert self._stream is not None
        return self._stream

    def _take(self, received: int, message: Any, data: bytes) -> None:
        self._require_codec(video_formats.format_of(message))
        with self._faults_of_video():
            has_picture = self.stream.add(bytes(message.data))
        if has_picture:
            self._add_times(received, message)
            self._counter.append(int(getattr(message, "pts", 0)) % (1 << 63))

    def _require_codec(self, stated: str) -> None:
        if stated == self._format:
            return
        codec = video_formats.codec_of(stated)
        if codec is None or (self._stream and codec != self._stream.codec):
            raise BadInput(f"its format changes to {stated!r}")
        self._format = stated
        self._stream = self._stream or LiveStream(codec, self._file)

    @contextmanager
    def _faults_of_video(self) -> Iterator[None]:
        try:
            yield
        except Corrupt as fault:
            raise BadInput(fault.cause) from None
        except OSError as error:
            raise StorageError(
                f"A video could not be put aside in {tempfile.gettempdir()}: {complaint(error)}.",
                remedy="Make room there, or point TMPDIR to another disk.",
            ) from None

    def end(self) -> clocks.Times:
        if self._stream and not self._received:
            raise self._fault("in all messages", "it has no picture")
        return super().end()

    def readings(self, times: np.ndarray) -> Readings:
        try:
            with self._faults_of_video():
                videos = self.stream.videos(times, np.array(self._counter, np.int64))
        except BadInput as fault:
            raise self._fault("as a video", complaint(fault)) from None
        if not videos:
            raise self._fault("in all messages", "it has no keyframe with parameter sets, at which decoding can start")

        frame_times = np.concatenate([video.times for video in videos])
        order = np.argsort(frame_times, kind="stable")
        rising = clocks.strictly_rising(frame_times[order])
        frames = np.concatenate([video.frames for video in videos])[order]
        owners = np.arange(len(videos)).repeat([len(video.frames) for video in videos])[order]
        sources = [video.source for video in videos]
        return Readings(rising, partial(_chunks, self.topic.name, sources, owners, frames, rising))


def _chunks(
    column: str, videos: list[VideoSource], owners: np.ndarray, frames: np.ndarray, times: np.ndarray
) -> Iterator[Chunk]:
    """Each row has its video's place in `owners`. A chunk has the frames of only one."""
    starts = np.union1d(np.flatnonzero(np.diff(owners)) + 1, np.arange(0, len(times), _BATCH_ROWS))
    for rows in np.split(np.arange(len(times)), starts[1:]):
        yield Chunk({TIME: pa.array(times[rows])}, {column: Clip(videos[owners[rows[0]]], frames[rows])})
