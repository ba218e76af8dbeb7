"""Paimon's `.video` files, and the checksums that this library adds to them. The format has none of its own.

    video, its checksums, video, its checksums, ..., the seal | keyframe indexes | the file's index | footer

The file's index says where each video lies, and which of its frames each row is. To it, the checksums and the seal are
further videos, to which no row points. So other readers pass over them, and each video stays as it was, whatever its
container. Both start with a `Mark`. `video_checksums.py` has the rest of the first, and the rest of the seal is a
CRC32 of the file's index and footer.
"""

from __future__ import annotations

import operator
import struct
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from isal.isal_zlib import crc32

from ... import runtime
from ...errors import DamagedFileError, TableError
from ..paimon.side_files import pack_numbers, unpack_numbers, video_files_of
from ..paimon.types import PaimonSplit, PaimonTable
from ..storage.location import Location
from .descriptors import Video
from .file_ends import FileEnd, damaged_index, require_version

VERSION = 1
MARK_BYTES = 24  # less than a footer, so that as many bytes follow every video
SEAL_BYTES = MARK_BYTES + 4
NO_VIDEO = Video("", 0, 0, 0, 0)  # what a null points to
_FOOTER = struct.Struct("<5IIB")  # the lengths of the index's five lists, a magic number and Paimon's version
_PAIMON_MAGIC = 0x4F454449
# In place of a video's number. A placeholder stands for the row in an older file, and without one it is null.
NULL = -1
PLACEHOLDER = -2
_NULL_OR_PLACEHOLDER = (NULL, PLACEHOLDER)
_PAIMON_VERSION = 1
_MOST_CHANGED_BYTES = 4  # of a mark's name, for it to count as damaged and not as something else


def damaged(location: Location, uri: str, part: str) -> DamagedFileError:
    return DamagedFileError(
        location.redact(f"The CRC32 of {part} of {uri} does not match. The file is damaged."),
        remedy="Restore it from a copy.",
    )


@dataclass(frozen=True)
class Mark:
    """A name of 16 bytes, the version of the format, and a CRC32 of the two."""

    name: bytes

    def to_bytes(self, version: int = VERSION) -> bytes:
        start = self.name + version.to_bytes(4, "little")
        return start + crc32(start).to_bytes(4, "little")

    def starts(self, data: bytes, location: Location, uri: str) -> bool:
        """False for the file of an earlier release or of another program. A damaged or newer mark is an error."""
        matching = sum(ours == theirs for ours, theirs in zip(self.name, data, strict=False))
        if matching < len(self.name) - _MOST_CHANGED_BYTES:
            return False
        version = int.from_bytes(data[len(self.name) : len(self.name) + 4], "little")
        if not data.startswith(self.to_bytes(version)):
            raise damaged(location, uri, "the checksums")
        if version != VERSION:
            raise TableError(
                location.redact(f"{uri} has checksums of version {version}, which is newer."),
                remedy="Upgrade paimon-windows.",
            )
        return True


CHECKSUMS = Mark(b"\x89pw video crc32\n")
_SEAL = Mark(b"\x8aPW FILE'S SEAL\r")


def seal_of(end: bytes) -> bytes:
    """`end` is the end of a file, from its index on or from before that."""
    index = end[-_index_length(end) :]
    return _SEAL.to_bytes() + crc32(index).to_bytes(4, "little")


def _list_lengths(end: bytes) -> tuple[int, ...]:
    return _FOOTER.unpack(end[-_FOOTER.size :])[:5]


def _index_length(end: bytes) -> int:
    """With the footer."""
    return sum(_list_lengths(end)) + _FOOTER.size


class _Lists(NamedTuple):
    """The five lists of a file's index. A run is some neighbouring rows that are consecutive frames of one video."""

    video_lengths: list[int]
    keyframe_index_lengths: list[int]  # of each video
    run_lengths: list[int]
    run_videos: list[int]
    run_first_frames: list[int]

    @classmethod
    def of(cls, index: bytes) -> _Lists:
        bounds = [0, *accumulate(_list_lengths(index))]
        return cls(*(unpack_numbers(index[start:stop]) for start, stop in pairwise(bounds)))

    def are_consistent(self) -> bool:
        videos = len(self.video_lengths)
        runs = len(self.run_lengths)
        if len(self.keyframe_index_lengths) != videos or not runs == len(self.run_videos) == len(self.run_first_frames):
            return False
        if min(self.video_lengths + self.run_lengths, default=1) < 1 or min(self.keyframe_index_lengths, default=0) < 0:
            return False
        for video, first_frame in zip(self.run_videos, self.run_first_frames, strict=True):
            is_frame = 0 <= video < videos and first_frame >= 0
            if not is_frame and video not in _NULL_OR_PLACEHOLDER:
                return False
        return True


def end_of_file(
    lengths: list[int], keyframe_indexes: list[bytes], video_of_row: np.ndarray, frame_of_row: np.ndarray
) -> bytes:
    """From the seal on, after videos of those lengths."""
    goes_on = (np.diff(video_of_row) == 0) & ((np.diff(frame_of_row) == 1) | (video_of_row[1:] < 0))
    starts = np.flatnonzero(np.append(True, ~goes_on))
    lists = _Lists(
        video_lengths=[*lengths, SEAL_BYTES],
        keyframe_index_lengths=[*map(len, keyframe_indexes), 0],
        run_lengths=np.diff(starts, append=len(video_of_row)).tolist(),
        run_videos=video_of_row[starts].tolist(),
        run_first_frames=frame_of_row[starts].tolist(),
    )
    packed = [pack_numbers(each) for each in lists]
    index = b"".join(packed) + _FOOTER.pack(*map(len, packed), _PAIMON_MAGIC, _PAIMON_VERSION)
    return b"".join([seal_of(index), *keyframe_indexes, index])


def read_index(end: FileEnd) -> bytes:
    """The index and the footer of a file, once they are found whole. A changed bit would point rows to other frames."""
    location = end.location
    uri = end.uri
    footer = end.last(_FOOTER.size)
    *_, magic, version = _FOOTER.unpack(footer)
    if magic != _PAIMON_MAGIC:
        raise damaged_index(location, uri)
    require_version(version, location, uri)

    index = end.last(_index_length(footer))
    lists = _Lists.of(index)
    video_bytes = sum(lists.video_lengths)
    if not lists.are_consistent() or video_bytes + sum(lists.keyframe_index_lengths) + len(index) != end.size:
        raise damaged_index(location, uri)
    if video_bytes >= SEAL_BYTES:
        seal = end.read(video_bytes - SEAL_BYTES, video_bytes)
        if _SEAL.starts(seal, location, uri) and seal != seal_of(index):
            raise damaged_index(location, uri)
    return index


def _open_and_read_index(location: Location, table: PaimonTable, uri: str, size: int) -> bytes:
    with table.file_io.new_input_stream(uri) as stream:

        def read(offset: int, length: int) -> bytes:
            stream.seek(offset)
            return stream.read(length)

        return read_index(FileEnd(read, size, location, uri))


def require_whole_indexes(
    location: Location, table: PaimonTable, split: PaimonSplit, columns: Collection[str], threads: int
) -> None:
    """Checks the index of each of a split's `.video` files, before pypaimon reads them without a check."""

    def check(files: list[tuple[str, int]]) -> None:
        for uri, size in files:
            runtime.check()
            _open_and_read_index(location, table, uri, size)

    files = video_files_of(split, columns)
    shares = [files[first::threads] for first in range(min(threads, len(files)))]
    attempts = [partial(location.attempt, "read the videos' indexes", partial(check, share)) for share in shares]
    runtime.each(operator.call, attempts, threads, "Checking the videos", 0, timed=False)


class FrameRun(NamedTuple):
    """Neighbouring rows of a file that are consecutive frames of one video, or that are null."""

    start: int
    stop: int
    video: Video
    first_frame: int
    is_placeholder: bool = False


def frame_runs(index: bytes, uri: str) -> list[FrameRun]:
    """All rows of the file at `uri`, from what `read_index` has given."""
    lists = _Lists.of(index)
    videos = []
    offset = 0
    index_offset = sum(lists.video_lengths)
    for length, index_length in zip(lists.video_lengths, lists.keyframe_index_lengths, strict=True):
        videos.append(Video(uri, offset, length, index_offset if index_length else 0, index_length))
        offset += length
        index_offset += index_length

    runs = []
    start = 0
    for length, number, first_frame in zip(lists.run_lengths, lists.run_videos, lists.run_first_frames, strict=True):
        if number in _NULL_OR_PLACEHOLDER:
            runs.append(FrameRun(start, start + length, NO_VIDEO, 0, is_placeholder=number == PLACEHOLDER))
        else:
            runs.append(FrameRun(start, start + length, videos[number], first_frame))
        start += length
    return runs


def frames_in_use(location: Location, table: PaimonTable, video: Video) -> int:
    """One more than the last frame of a video that any row of its file points to.

    It counts the rows that were deleted since, as the file never changes.
    """

    def read() -> bytes:
        return _open_and_read_index(location, table, video.uri, table.file_io.get_file_size(video.uri))

    runs = frame_runs(location.attempt(f"read from {video.uri}", read), video.uri)
    return max(run.first_frame + run.stop - run.start for run in runs if run.video == video)
