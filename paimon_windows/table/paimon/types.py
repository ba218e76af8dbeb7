"""pypaimon's objects, as far as this library uses them. pypaimon itself ships no types.

Only public members are listed. `tests/table/test_paimon_types.py` checks each against a real object.
"""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any, BinaryIO, ClassVar, Protocol, Self

from pyarrow.fs import FileType


def internals(paimon_object: object) -> Any:
    """The same object, with the members that no type here lists. Only this folder may reach for those."""
    return paimon_object


class _Dataclass(Protocol):
    """`dataclasses.replace` works on it."""

    __dataclass_fields__: ClassVar[dict[str, Any]]


class FileStatus(Protocol):
    path: str
    base_name: str
    type: FileType
    size: int | None
    mtime: datetime | float


class FileIO(Protocol):
    """A table's storage. Paths are absolute, or URIs."""

    def exists(self, path: str) -> bool: ...
    def get_file_status(self, path: str) -> FileStatus: ...
    def get_file_size(self, path: str) -> int: ...
    def list_status(self, path: str) -> list[FileStatus]: ...
    def new_input_stream(self, path: str) -> BinaryIO: ...
    def new_output_stream(self, path: str) -> BinaryIO: ...
    def read_file_utf8(self, path: str) -> str: ...
    def write_file(self, path: str, content: str, overwrite: bool = False) -> None: ...
    def overwrite_file_utf8(self, path: str, content: str) -> None: ...
    def try_to_write_atomic(self, path: str, content: str) -> bool: ...
    def to_filesystem_path(self, path: str) -> str: ...
    def delete(self, path: str, recursive: bool = False) -> bool: ...
    def delete_quietly(self, path: str) -> None: ...


class PaimonType(Protocol):
    """`str` of it is Paimon's spelling, such as `ARRAY<FLOAT>`."""

    nullable: bool


class PaimonField(Protocol):
    id: int  # which a rename keeps
    name: str
    type: PaimonType
    description: str | None


class PaimonSchema(Protocol):
    id: int
    fields: list[PaimonField]
    partition_keys: list[str]
    primary_keys: list[str]
    options: dict[str, str]
    comment: str | None
    time_millis: int

    def copy(self, new_options: dict[str, str] | None = None) -> Self: ...


class SchemaChange(Protocol):
    """Made by the functions of `schemas.py`, and only ever handed back to pypaimon."""


class PaimonSnapshot(_Dataclass, Protocol):
    """What one file in `snapshot/` says."""

    id: int
    schema_id: int
    base_manifest_list: str
    delta_manifest_list: str
    changelog_manifest_list: str | None
    index_manifest: str | None
    statistics: str | None
    total_record_count: int | None
    delta_record_count: int | None
    commit_user: str
    commit_identifier: int
    commit_kind: str
    time_millis: int
    watermark: int | None
    next_row_id: int | None
    properties: dict[str, str] | None
    uuid: str | None
    writer_version: str | None


class PaimonTag(PaimonSnapshot, Protocol):
    """What one file in `tag/` says. A tag that lasts has neither of the two times."""

    tag_create_time: datetime | None
    tag_time_retained: timedelta | None

    def trim_to_snapshot(self) -> PaimonSnapshot: ...


class PaimonRow(Protocol):
    @property
    def values(self) -> list[Any]: ...


class DataFile(_Dataclass, Protocol):
    """pypaimon's `DataFileMeta`: a file of rows, of vectors, or of the values of a BLOB or video column."""

    file_name: str
    file_path: str  # set only on the files of a split
    external_path: str | None
    extra_files: list[str]
    file_size: int
    row_count: int
    schema_id: int
    level: int
    file_source: int | None
    min_sequence_number: int
    max_sequence_number: int
    first_row_id: int | None
    write_cols: list[str] | None  # None if it holds all columns of its schema

    def is_vector_file(self, file_name: str) -> bool: ...
    def assign_first_row_id(self, first_row_id: int) -> Self: ...
    def assign_sequence_number(self, min_sequence_number: int, max_sequence_number: int) -> Self: ...


class ManifestEntry(_Dataclass, Protocol):
    kind: int  # 0 adds the file, and 1 removes it
    partition: PaimonRow
    bucket: int
    file: DataFile


class Manifest(Protocol):
    """pypaimon's `ManifestFileMeta`: one line of a list of manifests."""

    file_name: str
    file_size: int
    num_added_files: int
    num_deleted_files: int
    extra_files: list[str] | None
    min_row_id: int | None
    max_row_id: int | None


class DeletionRange(Protocol):
    """Where an index file has the deletion vector of one data file."""

    offset: int
    length: int
    cardinality: int | None


class GlobalIndex(Protocol):
    index_field_id: int
    row_range_start: int
    row_range_end: int  # inclusive


class IndexFile(Protocol):
    index_type: str
    file_name: str
    file_size: int
    row_count: int
    external_path: str | None
    dv_ranges: dict[str, DeletionRange] | None  # by the name of the data file
    global_index_meta: GlobalIndex | None


class IndexEntry(Protocol):
    kind: int
    bucket: int
    index_file: IndexFile


class DeletionFile(Protocol):
    """Where the deletion vector of one of a split's files is."""

    dv_index_path: str
    offset: int
    length: int | None
    cardinality: int | None


class PaimonSplit(Protocol):
    files: list[DataFile]
    data_deletion_files: list[DeletionFile | None] | None  # one for each file
    partition: PaimonRow
    bucket: int
    row_count: int  # summed over the files, so a row that is in several counts more than once
    raw_convertible: bool  # whether its files can be read without merging

    def filter_file(self, func: Callable[[DataFile], bool]) -> Self: ...


class PaimonOptions(Protocol):
    """A table's options, parsed and with their defaults."""

    query_auth_enabled: bool

    def bucket(self) -> int: ...
    def data_evolution_enabled(self) -> bool: ...
    def row_tracking_enabled(self) -> bool: ...
    def deletion_vectors_enabled(self) -> bool: ...
    def batch_scan_skip_level0(self) -> bool: ...
    def with_vector_format(self) -> bool: ...
    def manifest_target_size(self) -> int: ...
    def video_frame_fields(self) -> set[str]: ...
    def blob_descriptor_fields(self) -> set[str]: ...
    def blob_view_fields(self) -> set[str]: ...


class SchemaManager(Protocol):
    def latest(self) -> PaimonSchema | None: ...
    def get_schema(self, schema_id: int) -> PaimonSchema: ...  # None for an id that the table never had
    def copy_with_branch(self, branch_name: str) -> Self: ...


class SnapshotManager(Protocol):
    snapshot_dir: str
    latest_file: str

    def get_latest_snapshot(self) -> PaimonSnapshot | None: ...
    def get_snapshot_by_id(self, snapshot_id: int) -> PaimonSnapshot | None: ...
    def get_snapshot_path(self, snapshot_id: int) -> str: ...


class TagManager(Protocol):
    def get(self, tag_name: str) -> PaimonTag | None: ...
    def tag_directory(self) -> str: ...
    def tag_path(self, tag_name: str) -> str: ...


class PaimonTable(Protocol):
    """pypaimon's `FileStoreTable`."""

    table_path: str
    file_io: FileIO
    table_schema: PaimonSchema
    schema_manager: SchemaManager
    options: PaimonOptions
    fields: list[PaimonField]
    field_names: list[str]
    field_dict: dict[str, PaimonField]
    primary_keys: list[str]
    partition_keys: list[str]
    is_primary_key_table: bool
    total_buckets: int

    def current_branch(self) -> str: ...
    def snapshot_manager(self) -> SnapshotManager: ...
    def tag_manager(self) -> TagManager: ...
    def copy_without_time_travel(self, options: dict[str, str]) -> Self: ...
