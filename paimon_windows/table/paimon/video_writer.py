"""Copies videos into a table's files, through the private parts of pypaimon 2.1's writers.

Left to themselves they decode every video whole, and take its rows one by one. `table/blobs/video_files.py` says
where the checksums go.
"""

from __future__ import annotations

import io
import os
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from isal import isal_zlib

from ... import runtime
from ...errors import DataError
from ..blobs import video_files
from ..blobs.video_checksums import Checksummer

_COPY_BYTES = 1 << 20  # whole blocks of the checksums, and few enough to stay in the processor's cache
_WRITE_OUT_BYTES = 32 << 20


@dataclass(frozen=True)
class VideoSource:
    """A local video, and the keyframe index to store with it, which may be empty."""

    path: Path
    length: int
    keyframe_index: bytes


def keyframe_index(file: BinaryIO, keyframes: np.ndarray) -> bytes:
    """`keyframes` is `(n, 3)`: each one's frame, stamp and byte position. Empty if Paimon's index cannot hold that."""
    from pypaimon.table.row.video_keyframe_index import VideoKeyframeIndex as Index

    is_rising = len(keyframes) and keyframes[0, 0] == 0 <= keyframes[0, 2] and (np.diff(keyframes, axis=0) > 0).all()
    if not is_rising or len(keyframes) > Index.MAX_KEYFRAME_COUNT:
        return b""
    try:
        ranges = Index._iso_bmff_metadata_ranges(file, os.fstat(file.fileno()).st_size)
    except ValueError:  # it is no MP4
        return b""
    header = Index.HEADER.pack(Index.VERSION, Index.MAGIC, len(ranges), len(keyframes))
    return b"".join([header, np.array(ranges, "<i8").tobytes(), isal_zlib.compress(keyframes.astype("<i8").tobytes())])


class VideoWriter:
    """Writes the files of one video column, beside those of a `new_writer`. It takes rows a run at a time."""

    def __init__(self, rows_writer: Any, column: str):
        from pypaimon.write.writer.blob_writer import BlobWriter

        self._writer = BlobWriter(rows_writer.table, (), 0, 0, column, rows_writer.file_store_write.options, video=True)
        self._pending: list[tuple[VideoSource, list[np.ndarray]]] = []
        self._latest: VideoSource | None = None
        self.pending_bytes = 0

    def add(self, video: VideoSource, frames: np.ndarray) -> None:
        """Adds a row for each of those frames, at the next `copy`."""
        if video is not self._latest or not self._pending:
            self._pending.append((video, []))
            self.pending_bytes += 0 if video is self._latest else video.length
        self._pending[-1][1].append(frames)
        self._latest = video

    def copy(self) -> None:
        pending, self._pending, self.pending_bytes = self._pending, [], 0
        for video, frames in pending:
            runtime.check()
            self._write(video, np.concatenate(frames))

    def _write(self, video: VideoSource, frames: np.ndarray) -> None:
        """The video is copied unless the open file already has it."""
        from pypaimon.table.row.blob import BlobRef, VideoFrameDescriptor

        writer, starts = self._writer, [0, *(np.flatnonzero(np.diff(frames) != 1) + 1).tolist()]
        for start, stop in zip(starts, [*starts[1:], len(frames)], strict=True):
            first = VideoFrameDescriptor(video.path.as_uri(), 0, video.length, int(frames[start]), -1, 0)
            writer._roll_before_video_group(first.payload_descriptor)
            if writer.current_writer is None:
                writer.open_current_writer()
            file, others = writer.current_writer.writer, stop - start - 1
            checksummer, is_new = Checksummer(), first.payload_descriptor not in file._physical_videos
            file._keyframe_index = lambda *_: video.keyframe_index  # in place of decoding the video
            file._write_video_payload = partial(_copy, file, video, checksummer)
            file.close = partial(_close_with_seal, file)
            writer.write_blob(BlobRef(None, first), pa.large_binary())
            if is_new:
                _add_without_rows(file, checksummer.to_bytes())
            # The rest of the run only makes it longer.
            file._current_run_length += others
            file._current_run_last_frame += others
            writer.current_writer.row_count += others
            writer.sequence_generator.current += others

    def finish(self) -> list[Any]:
        """The descriptions of the files."""
        return list(self._writer.prepare_commit())

    def abort(self) -> None:
        self._writer.abort()


def _copy(file: Any, video: VideoSource, checksummer: Checksummer, _: Any) -> int:
    """Returns the length. `file` is pypaimon's writer of one `.video` file, here and below."""
    start = written_out = file.position
    with video.path.open("rb") as source:
        while part := source.read(_COPY_BYTES):
            runtime.check()
            checksummer.update(memoryview(part))
            file.output_stream.write(part)
            file.position += len(part)
            if file.position - written_out >= _WRITE_OUT_BYTES:
                written_out = _start_writing_out(file, written_out)
    _start_writing_out(file, written_out)
    if file.position - start != video.length:
        raise DataError(
            f"{video.path} has changed during the import.", remedy="Run it again once the file is complete."
        )
    return video.length


def _start_writing_out(file: Any, start: int) -> int:
    """Sends a local file on its way to the disk, so that the commit need not wait long. Returns how far."""
    if sys.platform == "linux" and isinstance(file.output_stream, io.BufferedWriter):
        file.output_stream.flush()
        os.posix_fadvise(file.output_stream.fileno(), start, file.position - start, os.POSIX_FADV_DONTNEED)
    return int(file.position)


def _add_without_rows(file: Any, data: bytes) -> None:
    file.output_stream.write(data)
    file.position += len(data)
    _list_without_rows(file, len(data))


def _list_without_rows(file: Any, length: int) -> None:
    file._physical_lengths.append(length)
    file._keyframe_indexes.append(b"")


def _close_with_seal(file: Any) -> None:
    """The seal comes before the indexes that it is made of, so those are first written into memory."""
    stream, parts = file.output_stream, list[bytes]()
    _list_without_rows(file, video_files.SEAL_BYTES)
    file.output_stream = SimpleNamespace(write=parts.append)
    del file.close  # which leaves pypaimon's own
    file.close()
    tail = b"".join(parts)
    stream.write(video_files.seal_of(tail) + tail)
    stream.close()
