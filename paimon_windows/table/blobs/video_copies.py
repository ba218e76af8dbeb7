"""Makes a `.video` file of videos that another one has, and of local ones. `video_files.py` has the format."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ... import runtime
from ...media.video.files import LocalVideo, VideoFile, VideoSource
from ..paimon.keyframes import pack_keyframes
from . import video_files
from .video_checksums import Checksummer

_COPY_BYTES = 4 << 20  # whole blocks of the checksums


class StoredVideo(NamedTuple):
    """One that is copied as it is. Without checksums it stays so, since they also say how its frames are counted."""

    file: VideoFile
    keyframe_index: bytes
    has_checksums: bool


def video_file_of(
    videos: Sequence[StoredVideo | VideoSource], video_of_row: np.ndarray, frame_of_row: np.ndarray
) -> Iterator[bytes | memoryview]:
    """Its bytes, a few megabytes at a time. Each row has a place in `videos`, or `NULL` or `PLACEHOLDER`."""
    lengths: list[int] = []  # of the videos and their checksums, which the index counts alike
    keyframe_indexes: list[bytes] = []
    places = []  # in that count
    for video in _opened(videos):
        places.append(len(lengths))
        checksummer = Checksummer()
        for start in range(0, video.file.length, _COPY_BYTES):
            runtime.check()
            # With `read`, each of the file's videos would keep its last part in memory.
            part = memoryview(video.file.peek(start, start + _COPY_BYTES))
            checksummer.update(part)
            yield part
        lengths.append(video.file.length)
        keyframe_indexes.append(video.keyframe_index)
        if video.has_checksums:
            checksums = checksummer.to_bytes()
            yield checksums
            lengths.append(len(checksums))
            keyframe_indexes.append(b"")

    has_video = video_of_row >= 0
    numbers = video_of_row.copy()
    numbers[has_video] = np.array(places, np.int64)[video_of_row[has_video]]
    yield video_files.end_of_file(lengths, keyframe_indexes, numbers, np.where(has_video, frame_of_row, 0))


def _opened(videos: Sequence[StoredVideo | VideoSource]) -> Iterator[StoredVideo]:
    for video in videos:
        if isinstance(video, StoredVideo):
            yield video
            continue
        with video.path.open("rb") as file:
            yield StoredVideo(LocalVideo(file), pack_keyframes(video.path, video.keyframes), has_checksums=True)
