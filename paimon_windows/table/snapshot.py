"""One version of a table: its columns, its splits, and their rows as Arrow batches."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import urlparse

import pyarrow as pa
import pyarrow.compute as pc

from ..digests import digest
from ..errors import TableError
from ..runtime import PerProcess
from .ambiguity import require_known_times
from .blobs.remote import Range, RemoteFiles
from .blobs.video_files import require_whole_indexes
from .notes import Notes
from .options import MERGE_OPTIONS
from .paimon import reading
from .storage.location import Location, local_path
from .storage.secrets import redacted_options
from .versions import version_of

BATCH_BYTES = 4 << 20
MAX_THREADS = 8
OPTIONAL = "Optional. "  # starts the description of a column that was added later, and is read only when asked for
_MAX_BATCH_ROWS = 1 << 17
_FRAME_BYTES = -24, -16  # where a video's descriptor has the number of its frame
_ROW_OPTIONS = (*MERGE_OPTIONS, "blob", "video")


@dataclass(frozen=True)
class Split:
    """The smallest set of files that can be read alone."""

    key: str  # names the rows: equal keys mean equal rows, in equal order
    files: tuple[str, ...]
    partition: dict[str, Any]
    bytes: int  # without BLOB and video files
    side_bytes: dict[str, int]  # of the BLOB and video files, by column
    stored_rows: int  # before merging, deletion and authorisation
    merges: bool
    is_plain: bool  # one data file, all of whose rows are read


@dataclass
class _Session:
    table: Any
    splits: dict[str, Any] | None = None


class _ResumingBatches:
    """Batches that go on where they were after a failure, by reading again and skipping the rows already given."""

    def __init__(self, start: Callable[[], Generator[pa.RecordBatch, None, None]]):
        self._start = start
        self._batches = start()
        self._read = self._given = 0

    def next(self) -> pa.RecordBatch | None:
        try:
            for batch in self._batches:
                self._read += len(batch)
                if self._read > self._given:
                    fresh, self._given = self._read - self._given, self._read
                    return batch[len(batch) - fresh :]
        except Exception:
            self._batches, self._read = self._start(), 0
            raise
        return None

    def close(self) -> None:
        if not self._batches.gi_running:  # type: ignore[attr-defined]  # in a thread that was left behind
            self._batches.close()


class Snapshot:
    """Reads exactly one version, whatever is committed meanwhile. It pickles, and each process reconnects.

    BLOB columns come as structs of `uri`, `offset` and `length`. Video columns have three more fields: `frame`, and
    the `index_offset` and `index_length` of the stored keyframe index.
    """

    def __init__(self, location: Location, snapshot: Any, schema_id: int, opened: Any = None):
        """`opened` is the table, if it has just been opened."""
        from pypaimon.schema.data_types import is_blob_file_type, is_blob_type

        self.location = location
        self.version = version_of(snapshot, schema_id)
        self._snapshot = snapshot
        self._session: PerProcess[_Session] = PerProcess()
        self._files: PerProcess[RemoteFiles] = PerProcess()
        self._planned: list[str] = []
        self.restrictions: list[Any] | None = None

        table = self._session.get(partial(self._connect, opened)).table
        path = str(table.table_path)
        self.path = location.redact(path)
        self.is_local = local_path(path) is not None
        # Reads of local files keep the processor busy, and remote ones mostly wait.
        self.useful_threads = min(os.cpu_count() or 1, MAX_THREADS) if self.is_local else MAX_THREADS
        self.fields = {field.name: field for field in table.fields}
        self.column_names = list(self.fields)
        self.optional = {name for name, field in self.fields.items() if (field.description or "").startswith(OPTIONAL)}
        self.notes = Notes.of(snapshot)
        self.properties: dict[str, str] = dict(getattr(snapshot, "properties", None) or {})
        self.options: dict[str, str] = redacted_options(table.table_schema.options)
        self.partition_keys = list(table.partition_keys)
        self.blobs = {field.name for field in table.fields if is_blob_type(field.type)}
        # Those whose values may lie anywhere, and not only in the table's own files.
        self.external_blobs = {*table.options.blob_descriptor_fields(), *table.options.blob_view_fields()}
        self.videos = set(table.options.video_frame_fields())
        self._nested_blobs = {field.name for field in table.fields if is_blob_file_type(field.type)} - self.blobs
        options = {key: value for key, value in table.table_schema.options.items() if key.startswith(_ROW_OPTIONS)}
        self.schema_key = digest(path, [[f.id, f.name, str(f.type)] for f in table.fields], options)

    def _connect(self, opened: Any = None) -> _Session:
        table = opened or self.location.open()
        bind = partial(reading.at_snapshot, table, self._snapshot, self.version.schema_id)
        return _Session(self.location.attempt("read the schema", bind))

    @property
    def _table(self) -> Any:
        return self._session.get(self._connect).table

    @property
    def paimon_table(self) -> Any:
        """pypaimon's table at this version, with this process's connections."""
        return self._table

    @property
    def stored(self) -> Any:
        """pypaimon's snapshot. None while nothing is committed."""
        return self._snapshot

    def arrow_type(self, column: str) -> pa.DataType:
        from pypaimon.schema.data_types import PyarrowFieldParser

        stored = self.fields[column].type
        try:
            if column not in self._nested_blobs:
                return PyarrowFieldParser.from_paimon_type(stored)
        except ValueError:
            pass
        raise TableError(
            f"Column {column!r} of {self.location} has the type {stored}, which cannot be read.",
            remedy="Leave it out of columns=.",
        )

    def plan(self, columns: Sequence[str]) -> list[Split]:
        """Authorises a read of `columns`, and lists the splits. Call it once, before `read`."""
        self._planned = list(columns)
        planned = {} if self._snapshot is None else self._plan()
        require_known_times(self.location, self._table, self._snapshot, self._planned, list(planned.values()))
        self.restrictions = next(map(reading.restrictions, planned.values()), None)
        return [self._describe(key, split) for key, split in planned.items()]

    def _plan(self) -> dict[str, Any]:
        session = self._session.get(self._connect)
        if session.splits is None:
            plan = partial(reading.plan, session.table, self._planned, str(self.location))
            splits = self.location.attempt(f"plan snapshot {self.version.snapshot_id}", plan)
            session.splits = {digest(self.schema_key, reading.content(split)): split for split in splits}
        return session.splits

    def _describe(self, key: str, split: Any) -> Split:
        data = [file for file in split.files if not reading.is_side_file(file)]
        side_bytes: dict[str, int] = {}
        for file in filter(reading.is_side_file, split.files):
            side_bytes[file.write_cols[0]] = side_bytes.get(file.write_cols[0], 0) + file.file_size
        merges = self._table.is_primary_key_table and not split.raw_convertible
        rows = [file.row_count for file in data or split.files]
        return Split(
            key=key,
            files=tuple(file.file_name for file in split.files),
            partition=dict(zip(self.partition_keys, split.partition.values, strict=True)),
            bytes=sum(file.file_size for file in data),
            side_bytes=side_bytes,
            stored_rows=sum(rows) if merges else max(rows),
            merges=merges,
            is_plain=len(data) == 1 and not (merges or self.restrictions or any(split.data_deletion_files or ())),
        )

    def read(self, split: Split, columns: Sequence[str], row_bytes: int) -> Generator[pa.RecordBatch, None, None]:
        """Streams all rows of a split, in an order that is the same for any columns. `row_bytes` is an estimate."""
        planned = self._plan().get(split.key)
        if planned is None:
            raise TableError(
                f"The row filters or masks of {self.location} have changed.", remedy="Open the dataset again."
            )
        batch_rows = min(max(BATCH_BYTES // max(row_bytes, 1), 1), _MAX_BATCH_ROWS)
        action = f"read {', '.join(map(repr, columns))} from {self._named_files(planned, columns)}"
        if changes := self.location.attempt(action, partial(reading.rewritten_columns, self._table, planned, columns)):
            action += f" (where {' and '.join(changes)})"
        if videos := self.videos.intersection(columns):
            require_whole_indexes(self.location, self._table, planned, videos, 1 if self.is_local else MAX_THREADS)
        with closing(
            _ResumingBatches(partial(reading.read, self._table, planned, list(columns), batch_rows))
        ) as stream:
            while (batch := self.location.attempt(action, stream.next)) is not None:
                with self.location.access(action):
                    arrays = [self._described(name, batch[name]) for name in columns]
                yield pa.RecordBatch.from_arrays(arrays, names=list(columns))

    def _named_files(self, split: Any, columns: Sequence[str]) -> str:
        """For a message: the files of a split that may hold those columns."""
        wants_numbers = not self.blobs.issuperset(columns)
        names = []
        for file in split.files:
            is_wanted = file.write_cols[0] in columns if reading.is_side_file(file) else wants_numbers
            if is_wanted:
                names.append(file.file_name)
        names = names or [split.files[0].file_name]
        return " or ".join(names) if len(names) <= 3 else f"{names[0]} or {len(names) - 1:,} other files of its split"

    def _described(self, column: str, values: pa.Array) -> pa.Array:
        if column in self.videos:
            return _video_ranges(values)
        return _ranges(values) if column in self.blobs else values

    def read_ranges(self, ranges: Sequence[Range]) -> list[bytes]:
        """The bytes of each range of a file that a descriptor points into, with neighbours fetched in one request."""
        return self._files.get(lambda: RemoteFiles(self.location, self._open_file)).read(ranges)

    def _open_file(self, uri: str) -> Any:
        files = self._table.file_io
        is_beside_table = urlparse(uri)[:2] == urlparse(self._table.table_path)[:2]
        return (files if is_beside_table else files.uri_reader_factory.create(uri)).new_input_stream(uri)


def _ranges(descriptors: pa.Array) -> pa.StructArray:
    from pypaimon.table.row.blob import BlobDescriptor

    blobs = [value and BlobDescriptor.deserialize(value) for value in descriptors.to_pylist()]
    return _struct([(blob.uri, blob.offset, blob.length) if blob else ("", 0, 0) for blob in blobs], "offset", "length")


def _video_ranges(descriptors: pa.Array) -> pa.StructArray:
    """The rows of one video differ only in their frame, so only one of each is parsed."""
    from pypaimon.table.row.blob import VideoFrameDescriptor

    videos = pc.binary_replace_slice(descriptors, *_FRAME_BYTES, bytes(8)).dictionary_encode("encode")
    rows = []
    for value in videos.dictionary.to_pylist():
        video = value and VideoFrameDescriptor.deserialize(value)
        index = video and video.keyframe_index_descriptor
        place = (video.uri, video.offset, video.length) if video else ("", 0, 0)
        rows.append((*place, *((index.offset, index.length) if index else (0, 0))))
    found = _struct(rows, "offset", "length", "index_offset", "index_length").take(videos.indices)
    frames = pc.binary_slice(descriptors, *_FRAME_BYTES).fill_null(bytes(8)).cast(pa.binary(8)).view(pa.int64())
    uri, offset, length, *index = found.flatten()
    names = ["uri", "offset", "length", "frame", "index_offset", "index_length"]
    return pa.StructArray.from_arrays([uri, offset, length, frames, *index], names=names)


def _struct(rows: list[tuple[Any, ...]], *names: str) -> pa.StructArray:
    """Each row has a URI, and then a number for each name."""
    uris, *numbers = zip(*rows, strict=True)
    arrays = [pa.array(uris).dictionary_encode(), *(pa.array(each, pa.int64()) for each in numbers)]
    return pa.StructArray.from_arrays(arrays, names=["uri", *names])
