"""Opens the videos of a table for `media.video`, with their checksums and their stored keyframes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

from ...media.video.cutter import Cutter
from ...media.video.encoded import EncodedVideo
from ..paimon.keyframes import unpack_keyframes
from ..snapshot import Snapshot
from ..storage.names import local_path
from .descriptors import FramePlace, Video
from .reader import BlobReader
from .remote import Range
from .video_checksums import StoredBytes, checked, stored_checksums
from .video_files import frames_in_use

_AHEAD_BYTES = 1 << 20  # of a remote video, since FFmpeg asks for little at a time


def open_video(snapshot: Snapshot, file: StoredBytes, read: Callable[[Range], bytes]) -> EncodedVideo:
    """`read` fetches what is stored beside the video."""
    video = file.video
    crcs = stored_checksums(video, read, snapshot.location)
    keyframes = None
    if video.index_length:
        keyframes = unpack_keyframes(read((video.uri, video.index_offset, video.index_length)))

    def count_frames_in_use() -> int:
        return frames_in_use(snapshot.location, snapshot.paimon_table, video)

    return EncodedVideo(checked(file, crcs), keyframes, crcs, count_frames_in_use)


class UncachedVideo:
    """The `StoredBytes` of a video, straight from the table's file."""

    def __init__(self, files: BlobReader, video: Video):
        self.video = video
        self.length = video.length
        self.is_remote = local_path(video.uri) is None
        self.location = files.snapshot.location
        self._files = files
        self._ahead = _AHEAD_BYTES if self.is_remote else 0
        self._held = memoryview(b"")
        self._held_start = 0

    def read(self, start: int, stop: int) -> bytes | memoryview:
        held_stop = self._held_start + len(self._held)
        is_held = self._held_start <= start <= min(stop, self.length) <= held_stop
        if not is_held:
            self._held = memoryview(self.peek(start, stop + self._ahead))
            self._held_start = start
        return self._held[start - self._held_start : stop - self._held_start]

    def peek(self, start: int, stop: int) -> bytes:
        length = min(stop, self.length) - start
        if length <= 0:
            return b""
        return self._files.read_one((self.video.uri, self.video.offset + start, length))

    def read_afresh(self, start: int, stop: int) -> bytes:
        self._held = memoryview(b"")
        self._files.forget(self.video.uri)
        return self.peek(start, stop)


class Camera:
    """The videos of one column, for a scan. It keeps the latest open, since neighbouring episodes may share it."""

    def __init__(self, files: BlobReader):
        self._files = files
        self._latest: tuple[Video, Cutter] | None = None

    def shots(self, places: Sequence[FramePlace]) -> Iterator[tuple[Cutter | None, list[int]]]:
        """Divides an episode's rows by their video, which is None for nulls, and gives the numbers of their frames."""
        for video, rows in groupby(places, lambda place: place.video):
            numbers = [row.frame for row in rows]
            if video.uri:
                yield self._cutter(video), numbers
            else:
                yield None, numbers

    def _cutter(self, video: Video) -> Cutter:
        if self._latest is None or self._latest[0] != video:
            file = UncachedVideo(self._files, video)
            self._latest = (video, Cutter(open_video(self._files.snapshot, file, self._files.read_one)))
        return self._latest[1]
