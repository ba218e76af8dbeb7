"""The blocks of a BLOB or video column, which say where each row's bytes are."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..storage.location import local_path
from .remote import Range

DESCRIPTOR_BYTES, VIDEO_DESCRIPTOR_BYTES = 20, 44  # of a block, for each row


class Video(NamedTuple):
    """Where a video is, and Paimon's index of its keyframes, if that has a length."""

    uri: str
    offset: int
    length: int
    index_offset: int
    index_length: int


class Descriptors:
    """Each row's file, offset and length, and for video, which frame of those bytes it is."""

    def __init__(self, array: pa.StructArray):
        uri = array.field("uri")
        self.uris: list[str] = uri.dictionary.to_pylist()  # "" for a null
        self.paths = [local_path(uri) for uri in self.uris]
        self.uri = np.asarray(uri.indices)
        self.offset, self.length = (np.asarray(array.field(name)) for name in ("offset", "length"))
        self._array = array

    def range(self, place: int) -> Range:
        return self.uris[self.uri[place]], int(self.offset[place]), int(self.length[place])

    @cached_property
    def _frames(self) -> tuple[list[Video], np.ndarray, np.ndarray]:
        """The videos of each run of rows, the run of each row, and its frame."""
        frames, *index = (np.asarray(self._array.field(name)) for name in ("frame", "index_offset", "index_length"))
        columns = np.stack([self.uri, self.offset, self.length, *index])
        is_new = np.append(True, (np.diff(columns) != 0).any(axis=0))
        videos = [Video(self.uris[uri], *numbers) for uri, *numbers in columns[:, is_new].T.tolist()]
        return videos, np.cumsum(is_new, dtype=np.int32) - 1, frames

    def videos(self, places: list[int]) -> list[Video]:
        videos, runs, _ = self._frames
        return [videos[run] for run in np.unique(runs[places]).tolist()]

    def pointers(self, places: list[int]) -> list[tuple[Video, int]]:
        """Each place's video, and the number of its frame in that."""
        videos, runs, frames = self._frames
        return [(videos[runs.item(place)], frames.item(place)) for place in places]
