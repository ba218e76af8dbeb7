"""Opens a video with PyAV, and turns its frames into pixels."""

from __future__ import annotations

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from typing import Any

import numpy as np
import xxhash

from ...errors import ArgumentError
from .. import pixels
from ..options import Unreadable
from .index import VideoFile

# The signs of a display matrix's first two rows, and the EXIF orientation that does the same.
_ORIENTATIONS = {
    **{(1, 0, 0, 1): 1, (-1, 0, 0, 1): 2, (-1, 0, 0, -1): 3, (1, 0, 0, -1): 4},
    **{(0, 1, 1, 0): 5, (0, 1, -1, 0): 6, (0, -1, -1, 0): 7, (0, -1, 1, 0): 8},
}
# The matrices of ITU-T H.273 that FFmpeg converts, each with the one that it reads as. Untagged video is BT.601.
_BT601, _UNSPECIFIED, _FULL_RANGE = 6, 2, 2
_MATRICES = {0: _BT601, 1: 1, _UNSPECIFIED: _BT601, 4: 4, 5: _BT601, 6: _BT601, 7: 7, 9: 9}
_OTHER_MATRICES = {8: "YCgCo", 10: "BT.2020 with constant luminance", 11: "SMPTE 2085", 14: "ICtCp"}
_REMEDY = "Write the table again with a video that FFmpeg plays, or leave its rows out with where=."


def require_av() -> Any:
    try:
        import av
    except ImportError:
        raise ArgumentError(
            "Video columns need PyAV.", remedy="Install paimon-windows with its [video] extra."
        ) from None
    return av


def _av_release() -> int:
    return int(require_av().__version__.partition(".")[0])


def lenient_metadata() -> dict[str, str]:
    """For `av.open`, to take a title that is not UTF-8. From PyAV 19 on it always does, and has no such argument."""
    return {"metadata_errors": "replace"} if _av_release() < 19 else {}


class Losses(StrEnum):
    """What becomes of the pictures of HEVC that are predicted from one that is lost."""

    DAMAGED = "damaged"  # they count, and have no pixels. Those before the first whole picture do not count
    KEPT = "kept"  # they count, and are what FFmpeg makes of them
    DROPPED = "dropped"  # they do not count


def keep_every_picture(codec: Any) -> None:
    """From FFmpeg 8 on, a decoder of HEVC would drop those that need a lost one. It flags them as corrupt instead."""
    if codec.codec.canonical_name == "hevc":
        codec.options = {"flags": "+output_corrupt"}


class _ReadableVideo(io.RawIOBase):
    """It remembers a failed read, which FFmpeg would pass off as bad data or as the end."""

    def __init__(self, file: VideoFile):
        self.file = file
        self.failure: BaseException | None = None
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max(0, offset + (0, self._position, self.file.length)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        try:
            data = b"" if self.failure else self.file.read(self._position, self._position + len(buffer))
        except BaseException as error:
            data, self.failure = b"", error
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


class Container:
    """An open video. `track` is its first video track that is no cover picture.

    `checksums.outputs` goes by `losses`, and notes in `has_losses` whether that has made a difference so far.
    """

    def __init__(self, file: VideoFile, losses: Losses = Losses.KEPT):
        self.losses = losses
        self.has_losses = False
        av, self._stream = require_av(), _ReadableVideo(file)
        try:
            with self.reading(file):
                # With no protocol allowed, a playlist posing as a video cannot make FFmpeg open anything else.
                self.av = av.open(
                    self._stream, "r", container_options={"protocol_whitelist": "none"}, **lenient_metadata()
                )
        except av.FFmpegError as error:
            raise Unreadable(f"the video cannot be decoded ({error}). {_REMEDY}") from None
        tracks = [each for each in self.av.streams.video if not each.disposition & av.stream.Disposition.attached_pic]
        if not tracks or tracks[0].codec_context is None:
            raise Unreadable(f"it points into a file without a video track that FFmpeg decodes. {_REMEDY}")
        self.track = tracks[0]
        self.codec = self.track.codec_context
        pixels.check_pixels(max(self.codec.height, 1), max(self.codec.width, 1))
        self.codec.thread_count = 1  # the loader's workers are the threads
        keep_every_picture(self.codec)

    @contextmanager
    def reading(self, file: VideoFile) -> Iterator[None]:
        """Surrounds whatever may read from the file."""
        self._stream.file = file
        try:
            yield
        finally:
            self.raise_failure()

    def raise_failure(self) -> None:
        if self._stream.failure is not None:
            raise self._stream.failure


def orientation_of(frame: Any) -> int:
    matrix = frame.side_data.get("DISPLAYMATRIX")
    return 1 if matrix is None else orientation_by(np.frombuffer(bytes(matrix), np.int32).tolist())


def orientation_by(matrix: Sequence[int]) -> int:
    """As EXIF counts them, by the nearest quarter turn."""
    a, b, _, c, d = matrix[:5]
    signs = (a, 0, 0, d) if abs(a) + abs(d) >= abs(b) + abs(c) else (0, b, c, 0)
    return _ORIENTATIONS.get(tuple(np.sign(signs).tolist()), 1)


class Converter:
    """Belongs to one thread at a time."""

    def __init__(self) -> None:
        av = require_av()
        self._reformatter = av.video.reformatter.VideoReformatter()
        self._is_old = _av_release() < 17

    def _options(self, frame: Any) -> dict[str, Any]:
        layout, matrix = frame.format, frame.colorspace
        is_yuv = len(layout.components) >= 3 and not layout.is_rgb
        if is_yuv and matrix not in _MATRICES:
            raise Unreadable(
                f"the video's colours use the matrix {_OTHER_MATRICES.get(matrix, matrix)}, which FFmpeg cannot "
                "convert to RGB. Write the table again with a video in BT.601, BT.709 or BT.2020, or leave its rows "
                "out with where=."
            )
        if not self._is_old:
            return {"threads": 1}  # the loader's workers are the threads
        # Before PyAV 17, a frame's tags count only if they are passed on, and differ from those of the result.
        is_full = frame.color_range == _FULL_RANGE or layout.name.startswith("yuvj")
        source = {"src_colorspace": _MATRICES.get(matrix), "src_color_range": _FULL_RANGE if is_full else 0}
        return source | {"dst_colorspace": _UNSPECIFIED} if is_yuv else {}

    def pixels(self, frame: Any) -> np.ndarray:
        """`(H, W, C)`: RGB, or one channel for grey. Deep video keeps its own units, such as 0 to 1023."""
        pixels.check_pixels(frame.height, frame.width)
        target = pixel_format_for(frame)
        array: np.ndarray = self._reformatter.reformat(frame, format=target, **self._options(frame)).to_ndarray()
        return array.reshape(frame.height, frame.width, -1)


def pixel_format_for(frame: Any) -> str:
    """FFmpeg's name for the pixels that a `Converter` makes of it."""
    layout = frame.format
    bits = 8 if layout.name == "yuv420p" else max(component.bits for component in layout.components)
    if layout.name.startswith("gray"):
        return "gray" if bits <= 8 else f"gray{bits}le"
    if bits <= 8:
        return "rgb24"
    return "rgb48le" if bits == 16 else f"gbrp{bits}le"


def checksum(array: np.ndarray) -> int:
    """Of a frame's pixels: positive, and within int64."""
    return xxhash.xxh3_64_intdigest(np.ascontiguousarray(array).data, array.shape[1]) >> 1 | 1
