"""Copies videos into a table's files, through the private parts of pypaimon 2.1's writers.

Left to themselves they decode every video whole, and take its rows one by one. `table/blobs/video_files.py` says
where the checksums go.
"""

from __future__ import annotations

import io
import os
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from ... import runtime
from ...errors import DataError
from ...media.options import BadValue
from ...media.video.excerpts import Excerpt, runs_of, without_others
from ...media.video.files import VideoSource
from ..blobs import video_files
from ..blobs.video_checksums import Checksummer
from .keyframes import pack_keyframes
from .types import DataFile, internals

if TYPE_CHECKING:
    from pypaimon.write.video_format_writer import VideoFormatWriter

_COPY_BYTES = 1 << 20  # whole blocks of the checksums, and few enough to stay in the processor's cache
_WRITE_OUT_BYTES = 32 << 20


class VideoWriter:
    """Writes the files of one video column, beside those of a writer of rows. It takes rows a run at a time."""

    def __init__(self, rows_writer: object, column: str):
        from pypaimon.write.writer.blob_writer import BlobWriter

        table = internals(rows_writer).table
        options = internals(rows_writer).file_store_write.options
        self._writer = BlobWriter(table, (), 0, 0, column, options, video=True)
        self._pending: list[list[Excerpt]] = []  # the rows of each video
        self._latest: Path | None = None
        self.pending_bytes = 0

    def add(self, video: VideoSource, frames: np.ndarray) -> None:
        """Adds a row for each of those frames, at a later `copy`."""
        is_new = video.path != self._latest
        if is_new:
            self.pending_bytes += video.length
        if is_new or not self._pending:
            self._pending.append([])
        self._pending[-1].append(Excerpt(video, frames))
        self._latest = video.path

    def copy(self, is_last: bool) -> None:
        """A video of several episodes waits until it is known which of them are stored."""
        pending = self._pending
        self._pending = []
        self.pending_bytes = 0
        if pending and not is_last and pending[-1][0].video.share is not None:
            self._pending = [pending.pop()]
        for rows in pending:
            runtime.check()
            for video, frames in _without_others(rows):
                for run in runs_of(frames):
                    self._write_run(video, run.start, len(run))

    def _write_run(self, video: VideoSource, first_frame: int, count: int) -> None:
        """Rows for consecutive frames. The video is copied unless the open file already has it."""
        from pypaimon.table.row.blob import BlobRef, VideoFrameDescriptor

        writer = self._writer
        first_row = VideoFrameDescriptor(video.path.as_uri(), 0, video.length, first_frame, -1, 0)
        writer._roll_before_video_group(first_row.payload_descriptor)
        if writer.current_writer is None:
            writer.open_current_writer()
        file = writer.current_writer.writer
        is_new = first_row.payload_descriptor not in file._physical_videos

        checksummer = Checksummer()
        file._keyframe_index = lambda *_: pack_keyframes(video.path, video.keyframes)  # in place of decoding the video
        file._write_video_payload = lambda _: _copy(file, video, checksummer)
        file.close = partial(_close_with_seal, file)
        writer.write_blob(BlobRef(None, first_row), pa.large_binary())
        del file._keyframe_index, file._write_video_payload  # which would keep a temporary video on the disk
        if is_new:
            _add_without_rows(file, checksummer.to_bytes())

        # The other rows only make the run longer.
        others = count - 1
        file._current_run_length += others
        file._current_run_last_frame += others
        writer.current_writer.row_count += others
        writer.sequence_generator.current += others

    def finish(self) -> list[DataFile]:
        return list(self._writer.prepare_commit())

    def abort(self) -> None:
        self._writer.abort()


def _without_others(rows: list[Excerpt]) -> list[Excerpt]:
    try:
        return without_others(rows)
    except BadValue as fault:
        raise DataError(
            f"The frames of other episodes cannot be cut out of {rows[0].video.path}: {fault.cause}.",
            remedy="Import all episodes of that video or none, or replace it with one that FFmpeg plays.",
        ) from None


def _copy(file: VideoFormatWriter, video: VideoSource, checksummer: Checksummer) -> int:
    """Returns the length."""
    start = file.position
    written_out = start
    with video.path.open("rb") as source:
        while part := source.read(_COPY_BYTES):
            runtime.check()
            checksummer.update(memoryview(part))
            file.output_stream.write(part)
            file.position += len(part)
            if file.position - written_out >= _WRITE_OUT_BYTES:
                _start_writing_out(file, written_out)
                written_out = file.position
    _start_writing_out(file, written_out)
    if file.position - start != video.length:
        raise DataError(
            f"{video.path} has changed during the import.", remedy="Run it again once the file is complete."
        )
    return video.length


def _start_writing_out(file: VideoFormatWriter, start: int) -> None:
    """Sends a local file from `start` on its way to the disk, so that the commit need not wait long."""
    if sys.platform == "linux" and isinstance(file.output_stream, io.BufferedWriter):
        file.output_stream.flush()
        os.posix_fadvise(file.output_stream.fileno(), start, file.position - start, os.POSIX_FADV_DONTNEED)


def _add_without_rows(file: VideoFormatWriter, data: bytes) -> None:
    file.output_stream.write(data)
    file.position += len(data)
    _list_without_rows(file, len(data))


def _list_without_rows(file: VideoFormatWriter, length: int) -> None:
    file._physical_lengths.append(length)
    file._keyframe_indexes.append(b"")


def _close_with_seal(file: VideoFormatWriter) -> None:
    """The seal comes before the index that it is made of, so that is first written into memory."""
    stream = file.output_stream
    parts: list[bytes] = []
    _list_without_rows(file, video_files.SEAL_BYTES)
    file.output_stream = SimpleNamespace(write=parts.append)
    del file.close  # which leaves pypaimon's own
    file.close()
    end = b"".join(parts)
    stream.write(video_files.seal_of(end) + end)
    stream.close()
