"""Where the values of a BLOB or video column lie. A read of such a column gives these descriptors, and no bytes."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..storage.names import local_path
from .remote import Range

# What a row takes in a block of the cache.
DESCRIPTOR_BYTES = 20
VIDEO_DESCRIPTOR_BYTES = 44


class Video(NamedTuple):
    """Where a video is, and Paimon's index of its keyframes, if that has a length."""

    uri: str
    offset: int
    length: int
    index_offset: int
    index_length: int


class BlobPlace(NamedTuple):
    """Where one row's BLOB is. The URI is empty for a null."""

    uri: str
    offset: int
    length: int


class FramePlace(NamedTuple):
    """Which frame of which `Video` one row is. The URI is empty for a null."""

    uri: str
    offset: int
    length: int
    frame: int
    index_offset: int
    index_length: int

    @property
    def video(self) -> Video:
        return Video(self.uri, self.offset, self.length, self.index_offset, self.index_length)


Place = BlobPlace | FramePlace


def places_in(descriptors: pa.ChunkedArray) -> list[Place]:
    """A tuple for each row."""
    is_video = descriptors.type.num_fields == len(FramePlace._fields)
    kind = FramePlace if is_video else BlobPlace
    places: list[Place] = []
    for chunk in descriptors.chunks:
        uris, *numbers = chunk.flatten()
        texts = np.array(uris.dictionary.to_pylist(), object)[np.asarray(uris.indices)]
        columns = [np.asarray(each).tolist() for each in numbers]
        places += map(kind, texts, *columns)
    return places


class _VideoRuns(NamedTuple):
    """Runs of neighbouring rows that point into one video."""

    videos: list[Video]  # of each run
    run_of_row: np.ndarray
    frame_of_row: np.ndarray


class Descriptors:
    """Many rows as arrays: each one's file, offset and length, and for video, which frame of those bytes it is."""

    def __init__(self, array: pa.StructArray):
        self._array = array
        self.uris: list[str] = array.field("uri").dictionary.to_pylist()  # "" for a null
        self.paths = [local_path(uri) for uri in self.uris]  # None for a remote file
        self.uri = np.asarray(array.field("uri").indices)  # for each row, a number in those two lists
        self.offset = self._numbers("offset")
        self.length = self._numbers("length")

    def _numbers(self, field: str) -> np.ndarray:
        return np.asarray(self._array.field(field))

    def range(self, place: int) -> Range:
        return self.uris[self.uri[place]], int(self.offset[place]), int(self.length[place])

    def is_remote(self, place: int) -> bool:
        return self.paths[self.uri[place]] is None

    @cached_property
    def _runs(self) -> _VideoRuns:
        index = self._numbers("index_offset"), self._numbers("index_length")
        fields = np.stack([self.uri, self.offset, self.length, *index])
        starts_run = np.append(True, (np.diff(fields) != 0).any(axis=0))
        videos = [Video(self.uris[uri], *numbers) for uri, *numbers in fields[:, starts_run].T.tolist()]
        return _VideoRuns(videos, np.cumsum(starts_run, dtype=np.int32) - 1, self._numbers("frame"))

    def videos(self, places: list[int]) -> list[Video]:
        videos, run_of_row, _ = self._runs
        return [videos[run] for run in np.unique(run_of_row[places]).tolist()]

    def pointers(self, places: list[int]) -> list[tuple[Video, int]]:
        """Each place's video, and the number of its frame in that."""
        videos, run_of_row, frame_of_row = self._runs
        return [(videos[run_of_row.item(place)], frame_of_row.item(place)) for place in places]
