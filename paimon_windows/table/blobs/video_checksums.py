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

from ..snapshot import Snapshot
from ..storage.location import Location
from . import video_files
from .descriptors import Video
from .remote import Range

# For longer ones isal lets go of the GIL, and an import would wait to get it back after each.
BLOCK_BYTES = 4096


class Checksummer:
    """Is given a video's bytes in parts. Each but the last is of whole blocks."""

    def __init__(self) -> None:
        self._crcs = array("I", [0])

    def update(self, part: memoryview) -> None:
        crcs = self._crcs
        for start in range(0, len(part), BLOCK_BYTES):
            crcs.append(crc32(part[start : start + BLOCK_BYTES], crcs[-1]))

    def to_bytes(self) -> bytes:
        return video_files.CHECKSUMS.to_bytes() + np.array(self._crcs[1:], "<u4").tobytes()


def stored_checksums(video: Video, read: Callable[[Range], bytes], location: Location) -> np.ndarray | None:
    """The CRC32 of the bytes before each block, and then that of all. None if it was stored without."""
    start = video.offset + video.length
    length = video_files.MARK_BYTES + 4 * -(-video.length // BLOCK_BYTES)
    # The file is known to reach the keyframe index. Mostly that allows one request, whether or not it has checksums.
    certain = max(video.index_offset - start, video_files.MARK_BYTES)
    data = read((video.uri, start, min(length, certain)))
    if not video_files.CHECKSUMS.starts(data, location, video.uri):
        return None
    if len(data) < length:
        data = read((video.uri, start, length))
    return np.concatenate([np.zeros(1, "<u4"), np.frombuffer(data, "<u4", offset=video_files.MARK_BYTES)])


def frames_in_use(snapshot: Snapshot, video: Video) -> int:
    """See `video_files.frames_in_use`."""
    return video_files.frames_in_use(snapshot.location, snapshot.paimon_table, video)


class StoredBytes(Protocol):
    """A `VideoFile` in a table."""

    video: Video
    location: Location
    length: int
    is_remote: bool

    def read(self, start: int, stop: int) -> bytes | memoryview: ...

    def peek(self, start: int, stop: int) -> bytes | memoryview: ...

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
        first, last = start // BLOCK_BYTES, -(-stop // BLOCK_BYTES)
        low, high = first * BLOCK_BYTES, min(last * BLOCK_BYTES, self.length)
        # The second try is for a cached page or an open file that has outlasted the repair.
        for read_blocks in (read, self._file.read_afresh):
            blocks = read_blocks(low, high)
            if crc32(blocks, self._crcs.item(first)) == self._crcs.item(last):
                return memoryview(blocks)[start - low : stop - low]
        video = self._file.video
        raise video_files.damaged(
            self._file.location, video.uri, f"the {high - low:,} bytes from {video.offset + low:,}"
        )


def checked(file: StoredBytes, crcs: np.ndarray | None) -> StoredBytes | CheckedVideo:
    return file if crcs is None else CheckedVideo(file, crcs)
