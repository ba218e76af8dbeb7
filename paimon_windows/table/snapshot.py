"""One version of a table: its columns, its splits, and their rows as Arrow batches."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import BinaryIO
from urllib.parse import urlparse

import pyarrow as pa

from .. import runtime
from ..digests import digest
from ..errors import TableError
from ..runtime import PerProcess
from .ambiguity import require_known_times
from .blobs.remote import Range, RemoteFiles
from .blobs.video_files import require_whole_indexes
from .derived_columns import OPTIONAL, Derivation, StoredFrames, derivations_in, holds_frames
from .notes import Notes, Stamps, stamps_without_notes
from .options import MERGE_OPTIONS
from .paimon import descriptors, planning, reading, schemas, small_splits, splits, tables
from .paimon.data_files import MAX_THREADS
from .paimon.outdated_frames import outdated_columns
from .paimon.side_files import SectionedColumn, sectioned_columns
from .paimon.types import DataFile, PaimonSnapshot, PaimonSplit, PaimonTable
from .storage.location import Location
from .storage.names import local_path
from .storage.secrets import redacted_options
from .versions import version_of

BATCH_BYTES = 4 << 20
_MAX_BATCH_ROWS = 1 << 17
_REMOTE_THREADS = 24  # Arrow's client for S3 has 25 connections
_MOST_FILES_NAMED = 3  # in a message
_ROW_OPTIONS = (*MERGE_OPTIONS, "blob", "video")  # the starts of those that decide which rows and values are read

Batches = Generator[pa.RecordBatch, None, None]


@dataclass(frozen=True)
class Split:
    """The smallest set of files that can be read alone."""

    key: str  # names the rows: equal keys mean equal rows, in equal order
    files: tuple[str, ...]
    partition: dict[str, object]
    bytes: int  # without BLOB and video files
    side_bytes: dict[str, int]  # of the BLOB and video files, by column
    stored_rows: int  # before merging, deletion and authorisation
    sectioned: dict[str, SectionedColumn]  # the BLOB and video columns that can be read one side file at a time
    first_row_id: int | None  # None without row tracking
    merges: bool
    is_plain: bool  # one data file, all of whose rows are read
    outdated: frozenset[str] = frozenset()  # the columns of stored frames whose cameras were updated afterwards

    def has_current_files(self, column: str) -> bool:
        """Whether it may have frames in that column of stored frames, which are still those of their camera."""
        return column in self.side_bytes and column not in self.outdated


@dataclass
class _Session:
    """What one process has of pypaimon's objects. The splits go by their keys."""

    table: PaimonTable
    planned: dict[str, PaimonSplit] | None = None
    unplanned: dict[str, PaimonSplit] = field(default_factory=dict)  # from `split_of_files`


class _ResumingBatches:
    """Batches that go on where they were after a failure, by reading again and skipping the rows already given."""

    def __init__(self, start: Callable[[], Batches]):
        self._start = start
        self._batches = start()
        self._rows_read = 0  # since the last start
        self._rows_given = 0

    def next(self) -> pa.RecordBatch | None:
        try:
            for batch in self._batches:
                self._rows_read += len(batch)
                new_rows = self._rows_read - self._rows_given
                if new_rows > 0:
                    self._rows_given = self._rows_read
                    return batch[len(batch) - new_rows :]
        except Exception:
            self._batches = self._start()
            self._rows_read = 0
            raise
        return None

    def close(self) -> None:
        is_left_behind = self._batches.gi_running  # type: ignore[attr-defined]  # in a thread that has stalled
        if not is_left_behind:
            self._batches.close()


class Snapshot:
    """Reads exactly one version, whatever is committed meanwhile. It pickles, and each process reconnects.

    BLOB columns come as structs of `uri`, `offset` and `length`. Video columns have three more fields: `frame`, and
    the `index_offset` and `index_length` of the stored keyframe index.
    """

    def __init__(
        self, location: Location, snapshot: PaimonSnapshot | None, schema_id: int, opened: PaimonTable | None = None
    ):
        """`opened` is the table, if it has just been opened. Under its own schema, that saves every request."""
        self.location = location
        self.version = version_of(snapshot, schema_id)
        self.stored = snapshot  # None while nothing is committed
        self.notes = Notes.of(snapshot)
        self.properties: dict[str, str] = dict(getattr(snapshot, "properties", None) or {})
        self.restrictions: splits.Restrictions | None = None
        self._session: PerProcess[_Session] = PerProcess()
        self._files: PerProcess[RemoteFiles] = PerProcess()
        self._planned_columns: list[str] = []

        table = self._session.get(partial(self._connect, opened)).table
        self.path = location.redact(str(table.table_path))
        self.is_local = local_path(str(table.table_path)) is not None
        self.useful_threads = _REMOTE_THREADS
        if self.is_local:  # such reads keep the processor busy, while remote ones mostly wait
            self.useful_threads = min(os.cpu_count() or 1, MAX_THREADS)
        self.options = redacted_options(table.table_schema.options)
        self.schema_key = _schema_key(table)

        self.fields = {field.name: field for field in table.fields}
        self.derivations = derivations_in(table.fields)  # of the columns that `materialize` and `derive` have added
        # Stored frames stand in for a camera, and are no column of their own to a user.
        self.column_names = [name for name in self.fields if not holds_frames(self.derivations.get(name))]
        self.stored_cameras = _cameras_of_stored_frames(table, self.derivations)  # by the column of their frames
        self.partition_keys = list(table.partition_keys)
        self.optional = {field.name for field in table.fields if (field.description or "").startswith(OPTIONAL)}
        self.blobs = {field.name for field in table.fields if schemas.is_blob(field.type)}
        # Those whose values may lie anywhere, and not only in the table's own files.
        self.external_blobs = {*table.options.blob_descriptor_fields(), *table.options.blob_view_fields()}
        self.videos = set(table.options.video_frame_fields())

    def _connect(self, opened: PaimonTable | None = None) -> _Session:
        table = opened or self.location.open()
        bind = partial(tables.at_snapshot, table, self.stored, self.version.schema_id)
        return _Session(self.location.attempt("read the schema", bind))

    @property
    def paimon_table(self) -> PaimonTable:
        """pypaimon's table at this version, with this process's connections."""
        return self._session.get(self._connect).table

    @property
    def stamps(self) -> Stamps:
        if self.notes is not None:
            return self.notes.changes.stamps
        if self.stored is None:
            return Stamps()
        return stamps_without_notes(self.stored)

    def arrow_type(self, column: str) -> pa.DataType:
        stored = self.fields[column].type
        try:
            if not schemas.has_nested_blobs(stored):
                return schemas.arrow_type(stored)
        except ValueError:
            pass
        raise TableError(
            f"Column {column!r} of {self.location} has the type {stored}, which cannot be read.",
            remedy="Leave it out of columns=.",
        )

    def plan(self, columns: Sequence[str]) -> list[Split]:
        """Authorises a read of `columns`, and lists the splits. Call it once, before `read`."""
        self._planned_columns = list(columns)
        if self.stored is None:
            return []
        planned = self._planned()
        require_known_times(self.location, self.paimon_table, self.stored, columns, planned.values())
        self.restrictions = next(map(splits.restrictions, planned.values()), None)
        return [self._describe(key, split) for key, split in planned.items()]

    def split_of_files(self, files: Sequence[DataFile]) -> Split:
        """All rows that those files of one file group hold, the deleted ones too. It needs no `plan`.

        Only this process can read it. It is for writers: no catalog is asked for its row filters and masks.
        """
        session = self._session.get(self._connect)
        split = self.location.attempt("read the schema", partial(splits.of_files, session.table, files))
        key = self._key_of(split)
        session.unplanned[key] = split
        return self._describe(key, split)

    def _planned(self) -> dict[str, PaimonSplit]:
        session = self._session.get(self._connect)
        if session.planned is None:
            plan = partial(planning.plan, session.table, self._planned_columns, str(self.location))
            planned = self.location.attempt(f"plan snapshot {self.version.snapshot_id}", plan)
            session.planned = {self._key_of(split): split for split in planned}
        return session.planned

    def _key_of(self, split: PaimonSplit) -> str:
        return digest(self.schema_key, splits.content(split))

    def _describe(self, key: str, split: PaimonSplit) -> Split:
        data_files = []
        side_bytes: Counter[str] = Counter()
        for file in split.files:
            if splits.is_side_file(file):
                side_bytes[splits.side_column(file)] += file.file_size
            else:
                data_files.append(file)
        merges = self.paimon_table.is_primary_key_table and not split.raw_convertible
        # Files that are merged hold different records. Otherwise they hold different columns of the same rows.
        row_counts = [file.row_count for file in data_files or split.files]
        first_row_ids = [file.first_row_id for file in data_files if file.first_row_id is not None]
        may_lose_rows = merges or self.restrictions or splits.has_deletions(split)
        return Split(
            key=key,
            files=tuple(file.file_name for file in split.files),
            partition=dict(zip(self.partition_keys, split.partition.values, strict=True)),
            bytes=sum(file.file_size for file in data_files),
            side_bytes=dict(side_bytes),
            stored_rows=sum(row_counts) if merges else max(row_counts),
            sectioned=sectioned_columns(self.paimon_table, split),
            first_row_id=min(first_row_ids, default=None),
            merges=merges,
            is_plain=len(data_files) == 1 and not may_lose_rows,
            outdated=frozenset(outdated_columns(split, self.stored_cameras, self.blobs)),
        )

    def _paimon_split(self, split: Split) -> PaimonSplit:
        found = self._session.get(self._connect).unplanned.get(split.key) or self._planned().get(split.key)
        if found is None:
            raise TableError(
                f"The row filters or masks of {self.location} have changed.", remedy="Open the dataset again."
            )
        return found

    def read(self, split: Split, columns: Sequence[str], row_bytes: int) -> Batches:
        """Streams all rows of a split, in an order that is the same for any columns. `row_bytes` is an estimate."""
        stored = self._paimon_split(split)
        batch_rows = BATCH_BYTES // max(row_bytes, 1)
        batch_rows = min(max(batch_rows, 1), _MAX_BATCH_ROWS)
        whole = self._read_if_small(stored, columns, batch_rows)
        if whole is None:
            yield from self._read_by_pypaimon(stored, columns, batch_rows)
        else:
            yield whole

    def _read_if_small(self, split: PaimonSplit, columns: Sequence[str], batch_rows: int) -> pa.RecordBatch | None:
        table = self.paimon_table
        if self.blobs.intersection(columns) or not small_splits.is_candidate(table, split, batch_rows):
            return None
        fetch = partial(small_splits.fetch, table, split, columns)
        fetched = self.location.attempt(self._read_action(split, columns), fetch)
        if fetched is None:
            return None
        # Not in the thread that fetches: that is a new one each time, and Arrow's first call in a thread takes 1 ms.
        with runtime.no_fork():
            arrays = small_splits.decode(fetched)
        if arrays is None:
            return None
        return pa.RecordBatch.from_arrays([arrays[name] for name in columns], names=list(columns))

    def _read_by_pypaimon(self, split: PaimonSplit, columns: Sequence[str], batch_rows: int) -> Batches:
        table = self.paimon_table
        action = self._read_action(split, columns)
        if any(file.schema_id != self.version.schema_id for file in split.files):
            changes = self.location.attempt(action, partial(splits.changed_types, table, split, columns))
            if changes:
                action += f" (where {' and '.join(changes)})"
        videos = self.videos.intersection(columns)
        if videos:
            require_whole_indexes(self.location, table, split, videos, 1 if self.is_local else MAX_THREADS)
        start = partial(reading.read, table, split, list(columns), batch_rows)
        with closing(_ResumingBatches(start)) as stream:
            while (batch := self.location.attempt(action, stream.next)) is not None:
                with self.location.access(action):
                    arrays = [self._with_ranges(name, batch[name]) for name in columns]
                yield pa.RecordBatch.from_arrays(arrays, names=list(columns))

    def _read_action(self, split: PaimonSplit, columns: Sequence[str]) -> str:
        return f"read {', '.join(map(repr, columns))} from {self._named_files(split, columns)}"

    def _named_files(self, split: PaimonSplit, columns: Sequence[str]) -> str:
        """The files of a split that may hold those columns."""
        wants_data_files = not self.blobs.issuperset(columns)
        names = []
        for file in split.files:
            is_wanted = wants_data_files
            if splits.is_side_file(file):
                is_wanted = splits.side_column(file) in columns
            if is_wanted:
                names.append(file.file_name)
        if not names:
            return split.files[0].file_name
        if len(names) <= _MOST_FILES_NAMED:
            return " or ".join(names)
        return f"{names[0]} or {len(names) - 1:,} other files of its split"

    def _with_ranges(self, column: str, values: pa.Array) -> pa.Array:
        """In place of the descriptors of a BLOB or video column."""
        if column in self.videos:
            return descriptors.video_ranges(values)
        if column in self.blobs:
            return descriptors.blob_ranges(values)
        return values

    def read_ranges(self, ranges: Sequence[Range]) -> list[bytes]:
        """The bytes of each range of a file that a descriptor points into, with neighbours fetched in one request."""
        return self._files.get(lambda: RemoteFiles(self.location, self.open_file)).read(ranges)

    def open_file(self, uri: str) -> BinaryIO:
        """A file that a descriptor points into. Call it, and use the stream, under `location.attempt`."""
        table = self.paimon_table
        is_beside_table = urlparse(uri)[:2] == urlparse(table.table_path)[:2]
        if is_beside_table:
            return table.file_io.new_input_stream(uri)
        return tables.open_elsewhere(table, uri)


def _cameras_of_stored_frames(table: PaimonTable, derivations: Mapping[str, Derivation]) -> dict[str, str]:
    names = {field.id: field.name for field in table.fields}
    cameras = {}
    for column, derivation in derivations.items():
        if isinstance(derivation, StoredFrames) and derivation.camera_id in names:
            cameras[column] = names[derivation.camera_id]
    return cameras


def _schema_key(table: PaimonTable) -> str:
    """Names all that decides the rows of a split, apart from its files."""
    fields = [[field.id, field.name, str(field.type)] for field in table.fields]
    options = {key: value for key, value in table.table_schema.options.items() if key.startswith(_ROW_OPTIONS)}
    return digest(str(table.table_path), fields, options)
