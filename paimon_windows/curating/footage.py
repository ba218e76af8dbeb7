"""One camera's frames in one episode: what their sizes tell for free, and small pictures of some of them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import simplejpeg

from .. import runtime
from ..media.options import ImageOptions
from ..media.video.index import PacketIndex
from ..media.video.reader import VideoReader
from ..table.blobs.descriptors import FramePlace, Place
from ..table.blobs.reader import BlobReader
from ..table.blobs.videos import Camera

_BLOCK = 8  # pixels each way that become one, which evens out the sensor's noise
_WHITE = 255
_REPEAT_BYTES = 24  # about the most that a codec spends on saying that a frame is like the one before,
_PIXELS_TO_A_REPEAT_BYTE = 8000  # and it needs a byte more for so many pixels

Stored: TypeAlias = pa.Array | list[Place]  # a binary column in one episode, as the scan gives it


@dataclass(frozen=True)
class Footage:
    """Consecutive rows of an episode, which are those of one video or else images."""

    rows: range
    is_video: bool
    picture: Callable[[int], np.ndarray | None]  # of a place in `rows`, as means of blocks. None for a null
    # For each place: how many bytes are news since the one before, which a keyframe does not tell and has NaN for.
    news: np.ndarray | None  # None for a video without an index, which can only be decoded from its start
    repeat_bytes: float  # up to so many bytes are no news at all
    costs: np.ndarray  # how many frames must be decoded before each
    keyframe_interval: float = 1


class CameraFootage:
    """Belongs to one thread."""

    def __init__(self, files: BlobReader, column: str):
        self._files = files
        self._column = column
        self._videos = Camera(files)

    def of(self, stored: Stored) -> Iterator[Footage]:
        if self._column not in self._files.snapshot.videos:
            yield self._images(stored)
            return
        start = 0
        for video, numbers in self._videos.shots(cast(list[FramePlace], stored)):
            if video is not None:
                yield _video(video.reader, numbers, range(start, start + len(numbers)))
            start += len(numbers)

    def _images(self, stored: Stored) -> Footage:
        if isinstance(stored, pa.Array):
            sizes = np.asarray(pc.binary_length(stored).cast(pa.float64()))
        else:
            sizes = np.array([place.length if place.uri else np.nan for place in stored])

        def picture(place: int) -> np.ndarray | None:
            (data,) = self._files.values(self._column, stored[place : place + 1])
            return None if data is None else _small_image(data)

        return Footage(range(len(sizes)), False, picture, _size_changes(sizes), 0, np.zeros(len(sizes), int))


def _size_changes(sizes: np.ndarray) -> np.ndarray:
    """Where each picture is compressed on its own, a repeated one has the same size."""
    return np.abs(np.diff(sizes, prepend=np.nan))


def _video(reader: VideoReader, numbers: Sequence[int], rows: range) -> Footage:
    picture = partial(_small_frame, reader, numbers)
    index = reader.index
    frames = np.array(numbers)
    if not isinstance(index, PacketIndex) or frames.max() >= len(index):
        return Footage(rows, True, picture, None, 0, np.arange(len(rows)))

    sizes = _frame_sizes(index)[frames]
    costs = frames - index.starts[index.starts.searchsorted(frames, "right") - 1]
    interval = len(index) / (len(index.starts) - 1)
    if interval == 1:
        return Footage(rows, True, picture, _size_changes(sizes), 0, costs)
    news = np.where(costs == 0, np.nan, sizes)
    news[1:][frames[1:] == frames[:-1]] = 0  # a row may point to the same frame again
    repeat_bytes = _REPEAT_BYTES + index.pixels / _PIXELS_TO_A_REPEAT_BYTE
    return Footage(rows, True, picture, news, repeat_bytes, costs, interval)


def _frame_sizes(index: PacketIndex) -> np.ndarray:
    """Where the index does not say how packets are reordered, each may be that of a frame nearby."""
    sizes = index.sizes[index.sizes > 0].astype(np.float64)
    if index.numbers is not None:
        sizes[index.numbers] = index.sizes
    return sizes


def _small_frame(reader: VideoReader, numbers: Sequence[int], place: int) -> np.ndarray:
    (frame,) = reader.frames([numbers[place]])
    return _block_means(frame.pixels())


def _small_image(data: bytes) -> np.ndarray:
    runtime.count("frames_decoded")
    if simplejpeg.is_jpeg(data):
        with suppress(ValueError):  # the long way names the fault
            # At an eighth of its size, a JPEG gives the means of its blocks without being decoded in full.
            small = simplejpeg.decode_jpeg(data, min_height=1, min_width=1)
            return small.transpose(2, 0, 1).astype(np.float32, order="C")
    from ..media.images.decoding import decode_image  # which takes seconds, as it imports torch

    return _block_means(decode_image(data, ImageOptions()))


def _block_means(pixels: np.ndarray) -> np.ndarray:
    """From `(H, W, C)` to `(C, rows, columns)`, and from 0 to 255. That is the highest value of a depth map."""
    height, width, channels = pixels.shape
    block = min(_BLOCK, height, width)
    rows = height // block
    columns = width // block
    cropped = pixels[: rows * block, : columns * block]
    is_deep = pixels.dtype != np.uint8
    if is_deep:
        cropped = np.nan_to_num(cropped.astype(np.float32), posinf=0, neginf=0)
    # An axis at a time, which is several times faster.
    sums = cropped.reshape(rows, block, -1).sum(axis=1, dtype=np.float32 if is_deep else np.uint16)
    by_block = sums.reshape(rows, columns, block, channels).transpose(3, 0, 1, 2).astype(np.float32, order="C")
    means = by_block @ np.full(block, 1 / block**2, np.float32)
    if is_deep and means.max() > 0:
        means *= _WHITE / means.max()
    return np.asarray(means)
