"""Every use of the private parts of pypaimon's writers. Written against pypaimon 2.1.

Left to themselves they decode every video whole, take its rows one by one, and sort a whole B-tree in memory.
Here the same classes write the same formats, from what the importer already knows.
"""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from isal import isal_zlib

from .. import tasks
from ..errors import DataError

_COPY_BYTES = 1 << 20
_INDEX_FILE_ROWS = 1 << 20


@dataclass(frozen=True)
class VideoSource:
    """A local video, and the keyframe index to store with it, which may be empty."""

    path: Path
    length: int
    keyframe_index: bytes

    def new_input_stream(self, uri: str) -> BinaryIO:
        """As pypaimon's `UriReader`."""
        if self.path.stat().st_size != self.length:
            raise DataError(f"{self.path} has changed during the import. Run it again once the file is complete.")
        return self.path.open("rb", buffering=0)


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


def holds_descriptor(values: pa.Array) -> bool:
    """pypaimon takes a BLOB that looks like a descriptor for one, and would copy in whatever file that names."""
    from pypaimon.table.row.blob import BlobDescriptorSerde

    return any(map(BlobDescriptorSerde.is_descriptor, pc.binary_slice(values, 0, 16).to_pylist()))


def new_writer(builder: Any, columns: list[str]) -> Any:
    """A writer of those columns into one data file, however large, so that video files can match it row for row."""
    writer = builder.new_write().with_write_type(columns)
    writer.file_store_write.disable_rolling()
    return writer


class VideoWriter:
    """Writes the files of one video column, beside those of a `new_writer`. It takes rows a run at a time."""

    def __init__(self, rows_writer: Any, column: str):
        from pypaimon.write.writer.blob_writer import BlobWriter

        self._writer = BlobWriter(rows_writer.table, (), 0, 0, column, rows_writer.file_store_write.options, video=True)
        self._writer.blob_copy_buffer_size = _COPY_BYTES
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
            tasks.check()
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
            file._keyframe_index = lambda *_: video.keyframe_index  # in place of decoding the video
            writer.write_blob(BlobRef(video, first), pa.large_binary())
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


def index_counter(table: Any, snapshot: Any, column: str, values: range, messages: list[Any]) -> None:
    """Adds to `messages` a B-tree of a column that holds `values` in the rows that come after `snapshot`."""
    from pypaimon.globalindex.btree.btree_index_writer import BTreeIndexWriter
    from pypaimon.globalindex.create_global_index import _to_index_manifest_entries, create_serializer
    from pypaimon.table.row.generic_row import GenericRow
    from pypaimon.utils.range import Range
    from pypaimon.write.commit_message import CommitMessage

    field, folder = table.field_dict[column], table.path_factory().global_index_path_factory().global_index_root_path()
    for start in range(0, len(values), _INDEX_FILE_ROWS):
        keys, first_row = values[start : start + _INDEX_FILE_ROWS], start + (snapshot.next_row_id if snapshot else 0)
        writer = BTreeIndexWriter(table.file_io, folder, create_serializer(field.type))
        for row, key in enumerate(keys):
            writer.write(key, row)
        rows = Range(first_row, first_row + len(keys) - 1)
        entries = _to_index_manifest_entries(table, GenericRow([], []), rows, field.id, "btree", writer.finish())
        messages.append(CommitMessage((), 0, [], index_adds=entries))


def commit_after(builder: Any, snapshot: Any, messages: list[Any], properties: dict[str, str] | None) -> None:
    """Commits right after `snapshot` or not at all. pypaimon would follow whatever others have committed meanwhile."""
    commit = builder.new_commit()
    inner = commit.file_store_commit
    inner.snapshot_manager.get_latest_snapshot = lambda: snapshot
    inner.commit_max_retries = 0
    # That check wants the rows of an index to be older than the index. Ours come with it.
    inner.conflict_detection.has_global_index_additions = lambda entries=None: False
    try:
        commit.commit(messages, properties or {})  # with properties, even none, it never goes through pypaimon-rust
    finally:
        commit.close()
