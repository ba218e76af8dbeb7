"""The checksums that follow each video that this library stores, and a video file whose reads are held against them.

After their `Mark` comes a little-endian CRC32 for each 4 KiB of the video: that of all its bytes up to the end of that
block. A CRC32 can go on from an earlier one, so any run of blocks is checked in one call. Being of bytes, they cover
the container's tables and the codec's parameters as they do the packets.
"""

from __future__ import annotations

from array import array
from collections.abc import Callable
from typing import Protocol

import numpy as np
from isal.isal_zlib import crc32

from ...media.video.files import VideoFile
from ..storage.location import Location
from . import video_files
from .descriptors import Video
from .remote import Range

# For longer ones isal lets go of the GIL, and an import would wait to get it back after each.
BLOCK_BYTES = 4096
_CRC = np.dtype("<u4")


class Checksummer:
    """Is given a video's bytes in parts. Each but the last is of whole blocks."""

    def __init__(self) -> None:
        self._crcs = array("I", [0])

    def update(self, part: memoryview) -> None:
        crcs = self._crcs
        for start in range(0, len(part), BLOCK_BYTES):
            crcs.append(crc32(part[start : start + BLOCK_BYTES], crcs[-1]))

    def to_bytes(self) -> bytes:
        return video_files.CHECKSUMS.to_bytes() + np.array(self._crcs[1:], _CRC).tobytes()


def _blocks_in(length: int) -> int:
    return -(-length // BLOCK_BYTES)


def stored_checksums(video: Video, read: Callable[[Range], bytes], location: Location) -> np.ndarray | None:
    """The CRC32 of the bytes before each block, and then that of all. None if it was stored without."""
    start = video.offset + video.length
    length = video_files.MARK_BYTES + _CRC.itemsize * _blocks_in(video.length)
    # The file is known to reach the keyframe index. Mostly that allows one request, whether or not it has checksums.
    surely_there = max(video.index_offset - start, video_files.MARK_BYTES)
    data = read((video.uri, start, min(length, surely_there)))
    if not video_files.CHECKSUMS.starts(data, location, video.uri):
        return None
    if len(data) < length:
        data = read((video.uri, start, length))
    of_nothing = np.zeros(1, _CRC)
    return np.concatenate([of_nothing, np.frombuffer(data, _CRC, offset=video_files.MARK_BYTES)])


class StoredBytes(VideoFile, Protocol):
    """A `VideoFile` in a table."""

    video: Video
    location: Location

    def read_afresh(self, start: int, stop: int) -> bytes:
        """From the storage. Whatever was kept of those bytes is dropped."""


class CheckedVideo:
    """A `VideoFile` that gives no byte that has changed since it was stored."""

    def __init__(self, file: StoredBytes, crcs: np.ndarray):
        self.length = file.length
        self.is_remote = file.is_remote
        self._file = file
        self._crcs = crcs

    def read(self, start: int, stop: int) -> bytes | memoryview:
        return self._checked(self._file.read, start, stop)

    def peek(self, start: int, stop: int) -> bytes | memoryview:
        return self._checked(self._file.peek, start, stop)

    def _checked(self, read: Callable[[int, int], bytes | memoryview], start: int, stop: int) -> bytes | memoryview:
        stop = min(stop, self.length)
        if stop <= start:
            return b""
        first_block = start // BLOCK_BYTES
        stop_block = _blocks_in(stop)
        low = first_block * BLOCK_BYTES
        high = min(stop_block * BLOCK_BYTES, self.length)
        # The second try is for a cached page or an open file that has outlasted a repair.
        for read_blocks in (read, self._file.read_afresh):
            blocks = read_blocks(low, high)
            if crc32(blocks, self._crcs.item(first_block)) == self._crcs.item(stop_block):
                return memoryview(blocks)[start - low : stop - low]
        video = self._file.video
        part = f"the {high - low:,} bytes from {video.offset + low:,}"
        raise video_files.damaged(self._file.location, video.uri, part)


def checked(file: StoredBytes, crcs: np.ndarray | None) -> VideoFile:
    return file if crcs is None else CheckedVideo(file, crcs)
