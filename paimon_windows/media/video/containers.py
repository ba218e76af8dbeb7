"""Opens a `VideoFile` with PyAV."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from .. import pixels
from ..options import Unreadable
from .files import VideoFile
from .pyav import keep_every_picture, lenient_metadata, require_av

if TYPE_CHECKING:
    import av

_REMEDY = "Write the table again with a video that FFmpeg plays, or leave its rows out with where=."
# With no protocol allowed, a playlist that poses as a video cannot make FFmpeg open anything else.
_OPTIONS = {"protocol_whitelist": "none"}


class _ReadableVideo(io.RawIOBase):
    """It remembers a failed read, which FFmpeg would pass off as bad data or as the end."""

    def __init__(self, file: VideoFile):
        self.failure: BaseException | None = None
        self._file = file
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._file.length}
        self._position = max(0, origins[whence] + offset)
        return self._position

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        if self.failure is not None:
            return 0
        try:
            data = self._file.read(self._position, self._position + len(buffer))
        except BaseException as error:  # `Container.raise_failure` raises it again, once FFmpeg has returned
            self.failure = error
            return 0
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


class Container:
    """An open video. `track` is its first video track that is no cover picture, and `codec` is the decoder of that."""

    def __init__(self, file: VideoFile):
        av = require_av()
        self._stream = _ReadableVideo(file)
        try:
            with self.reading():
                self.av = av.open(self._stream, "r", container_options=dict(_OPTIONS), **lenient_metadata())
        except av.FFmpegError as error:
            raise Unreadable(f"the video cannot be decoded ({error})", remedy=_REMEDY) from None

        is_cover = av.stream.Disposition.attached_pic
        tracks = [track for track in self.av.streams.video if not track.disposition & is_cover]
        if not tracks or tracks[0].codec_context is None:
            raise Unreadable("it points into a file without a video track that FFmpeg decodes", remedy=_REMEDY)
        self.track = tracks[0]
        self.codec = self.track.codec_context
        pixels.check_pixels(max(self.codec.height, 1), max(self.codec.width, 1))
        self.codec.thread_count = 1  # the loader's workers are the threads
        keep_every_picture(self.codec)

    @property
    def codec_name(self) -> str:
        """Such as "av1", whichever library decodes it."""
        return str(self.codec.codec.canonical_name)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Surrounds whatever may read from the file, so that a failed read comes out as itself."""
        try:
            yield
        finally:
            self.raise_failure()

    def raise_failure(self) -> None:
        if self._stream.failure is not None:
            raise self._stream.failure

    def packets(self) -> Iterator[av.Packet]:
        """The track's, from here up to the end or to where the container is broken."""
        with suppress(require_av().FFmpegError):
            for packet in self.av.demux(self.track):
                if packet.size:
                    yield packet
        self.raise_failure()
