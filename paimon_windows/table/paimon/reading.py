"""Every use of pypaimon's private parts, and every work-around for its faults. Written against pypaimon 2.1."""

from __future__ import annotations

import dataclasses
import functools
import warnings
import zlib
from collections.abc import Collection, Generator, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...errors import PaimonWindowsWarning, TableError
from .. import options as java
from . import seals
from .parquet_checks import checked_dataset
from .vector_files import with_each_vector_once

_READ_OPTIONS = {
    "source.split.target-size": "1 b",  # the smallest splits, whose content no append changes
    "blob-as-descriptor": "true",
    "read.native.enabled": "false",  # pypaimon-rust plans differently
    "scan.native-plan.enabled": "false",
    "read.parallelism": "1",
}
_SIDE_FILES = (".blob", ".video")
_in_our_read = ContextVar("in_our_read", default=False)
_in_own_access = ContextVar("in_own_access", default=False)


@contextmanager
def own_access() -> Iterator[None]:
    """Inside, an error stays one. pypaimon takes any whose text has "133" or "not exist" for a missing file."""
    _mend_file_info()
    seals.check_when_read(_in_own_access.get)
    token = _in_own_access.set(True)
    try:
        yield
    finally:
        _in_own_access.reset(token)


@functools.cache
def _mend_file_info() -> None:
    from pypaimon.filesystem.pyarrow_file_io import PyArrowFileIO

    guessing = PyArrowFileIO._get_file_info

    def file_info(files: Any, path: str) -> Any:
        is_exact = _in_own_access.get() and not files._is_oss  # which does report a missing file by an error
        return files.filesystem.get_file_info([path])[0] if is_exact else guessing(files, path)

    PyArrowFileIO._get_file_info = file_info


def travelled_snapshot(table: Any) -> Any:
    """The snapshot that a user's `table.copy({"scan...": ...})` chose, if any. Stored options do not count."""
    from pypaimon.snapshot.time_travel_util import SCAN_KEYS, TimeTravelUtil

    applied = applied_options(table)
    return TimeTravelUtil.resolve_snapshot(table) if any(applied.get(key) is not None for key in SCAN_KEYS) else None


def storage_files(table: Any) -> Any:
    """The `FileIO` whose options reach the storage. That of a REST catalog's table lacks the token which it is lent."""
    from pypaimon.catalog.rest.rest_token_file_io import RESTTokenFileIO

    return table.file_io.file_io() if isinstance(table.file_io, RESTTokenFileIO) else table.file_io


def applied_options(table: Any) -> dict[str, Any]:
    """Those that a user's table was copied with. None stands for one that was taken away."""
    return dict(getattr(table, "_applied_dynamic_options", {}))


def partitions(table: Any, snapshot: Any) -> set[str]:
    """Those that have files. A table without partition keys is one partition."""
    if snapshot is None:
        return set()
    bound = at_snapshot(table, snapshot, table.table_schema.id)
    splits = _scan(bound, list(table.partition_keys) or table.field_names[:1])
    return {str(split.partition.values) for split in splits}


def at_snapshot(table: Any, snapshot: Any, schema_id: int) -> Any:
    """`table` bound to the snapshot object itself. A pinned id would be looked up again at every plan."""
    schema = table.table_schema if schema_id == table.table_schema.id else table.schema_manager.get_schema(schema_id)
    if schema is None:
        raise TableError(f"The table has no schema {schema_id}.")
    options = {key: value for key, value in schema.options.items() if not key.startswith(("scan.", "incremental-"))}
    if table.options.query_auth_enabled:
        options["query-auth.enabled"] = "true"
    schema = schema.copy({**options, **_READ_OPTIONS})
    fresh = type(table)(table.file_io, table.identifier, table.table_path, schema, table.catalog_environment)
    return fresh._copy_with_snapshot(snapshot)


def plan(table: Any, columns: list[str], name: str) -> list[Any]:
    """The authorised splits of a table from `at_snapshot`, mended so that they read right."""
    options = table.options
    if str(options.options.to_map().get("manifest.format", "avro")).lower() != "avro":
        raise TableError(f"{name} sets manifest.format, and pypaimon reads only Avro manifests. Rewrite the table.")
    if options.query_auth_enabled and table.catalog_environment.catalog_loader is None:
        raise TableError(
            f"{name} sets query-auth.enabled, and reading its directory would skip the row filters and masks.",
            remedy='Open it as "db.table" with catalog={...}.',
        )
    splits = _scan(table, columns)
    index_manifest = table._read_snapshot.index_manifest
    if (
        index_manifest
        and options.deletion_vectors_enabled()
        and not any(any(s.data_deletion_files or ()) for s in splits)
    ):
        # Where that file is missing, pypaimon gives the deleted rows.
        table.file_io.get_file_status(f"{table.table_path}/manifest/{index_manifest}")
    if table.is_primary_key_table and (options.batch_scan_skip_level0() or options.bucket() == -2):
        splits = _with_uncompacted(table, columns, splits, name)
    if options.data_evolution_enabled():
        for split in splits:
            _refuse_nested_updates(table, split, columns, name)
            rename_write_columns(table, _data_split(split))
    if table.is_primary_key_table and any(len(split.files) > 1 and not split.raw_convertible for split in splits):
        for reason in java.unmergeable(table.table_schema.options):
            raise TableError(f"{name} {reason}")
    return splits


def _refuse_nested_updates(table: Any, split: Any, columns: list[str], name: str) -> None:
    """A file that holds only `pose.x` of a struct `pose` is skipped by pypaimon, which then gives the old values."""
    if not java.is_on(table.table_schema.options, "data-evolution.nested-field.enabled"):
        return
    wanted = {field.id: field.name for field in table.fields if field.name in columns}
    for file in split.files:
        ids = {field.name: field.id for field in table.schema_manager.get_schema(file.schema_id).fields}
        for path in set(file.write_cols or ()) - set(ids):
            for column in (wanted[n] for old, n in ids.items() if n in wanted and path.startswith(f"{old}.")):
                raise TableError(
                    f"{name} sets data-evolution.nested-field.enabled, and {file.file_name} updates only {path!r}, "
                    "which pypaimon cannot read.",
                    remedy=f"Compact the table with Flink or Spark, or leave {column!r} out of columns=.",
                )


def _scan(table: Any, columns: list[str]) -> list[Any]:
    scan = table.new_read_builder().with_projection(columns).new_scan()
    # Manifests from Java Paimon 0.9 lack a field that pypaimon takes for granted.
    manifests = scan.file_scanner.manifest_file_manager
    stats_fields = manifests._get_value_stats_fields
    manifests._get_value_stats_fields = lambda file, schema: stats_fields({"_VALUE_STATS_COLS": None, **file}, schema)
    return list(scan.plan().splits())


def _with_uncompacted(table: Any, columns: list[str], splits: list[Any], name: str) -> list[Any]:
    """These tables show rows only after a compaction, which pypaimon cannot run."""
    hidden = (table._read_snapshot.total_record_count or 0) - sum(split.row_count for split in splits)
    if hidden <= 0 or (splits and restrictions(splits[0])):
        return splits
    if table.options.bucket() == -2:
        feature = "postponed buckets (bucket=-2)"
        if java.is_on(table.table_schema.options, "postpone.merge-on-read"):
            feature += " and postpone.merge-on-read, which pypaimon lacks"
    elif not table.options.deletion_vectors_enabled():
        feature = "merge-engine=first-row"
    elif splits:
        feature = "deletion vectors"
    else:
        return _scan(table.copy_without_time_travel({"deletion-vectors.merge-on-read": "true"}), columns)
    message = (
        f"{name} uses {feature}, so {hidden:,} of its records stay invisible until it is compacted. "
        "Compact it with Flink or Spark."
    )
    if not splits:
        raise TableError(message)
    warnings.warn(message, PaimonWindowsWarning, stacklevel=2)
    return splits


def rename_write_columns(table: Any, split: Any) -> None:
    """A file lists its columns by the names they had when it was written, and pypaimon matches today's names."""
    current = {field.id: field.name for field in table.fields}
    for position, file in enumerate(split.files):
        if file.write_cols and file.schema_id != table.table_schema.id:
            ids = {field.name: field.id for field in table.schema_manager.get_schema(file.schema_id).fields}
            names = [
                current.get(ids[old], f"dropped field {ids[old]}") if old in ids else old for old in file.write_cols
            ]
            # A side file has no names inside, and pypaimon would look for its old one.
            schema_id = table.table_schema.id if is_side_file(file) else file.schema_id
            split.files[position] = dataclasses.replace(file, write_cols=names, schema_id=schema_id)


def _data_split(split: Any) -> Any:
    return split.split if restrictions(split) else split


def restrictions(split: Any) -> list[Any] | None:
    """The row filters and column masks that the catalog put on a split."""
    result = getattr(split, "auth_result", None)
    return None if result is None else [result.filter, result.column_masking]


def content(split: Any) -> list[Any]:
    """What decides a split's rows, apart from the schema. Files are never changed once written."""
    files = [
        [f.file_name, f.file_size, f.level, f.max_sequence_number, f.first_row_id, f.write_cols] for f in split.files
    ]
    deletions = [d and [d.dv_index_path, d.offset, d.length] for d in split.data_deletion_files or []]
    return [files, deletions if any(deletions) else None, str(split.partition.values), restrictions(split)]


def is_side_file(file: Any) -> bool:
    """Whether a file holds the values of a BLOB or video column."""
    return bool(file.file_name.endswith(_SIDE_FILES))


def _without_dropped_files(table: Any, split: Any) -> Any:
    """pypaimon fails on the side files of a dropped column, and on a vector in two files.

    Authorisation has to stay the outer wrapper.
    """
    inner = _data_split(split).filter_file(lambda f: not is_side_file(f) or f.write_cols[0] in table.field_names)
    inner = with_each_vector_once(inner)
    return type(split)(inner, split.auth_result) if restrictions(split) else inner


def _holds_any(table: Any, file: Any, columns: list[str]) -> bool:
    wanted = {field.id for field in table.fields if field.name in columns and field.name not in table.partition_keys}
    fields = table.fields if file.write_cols else table.schema_manager.get_schema(file.schema_id).fields
    held = {field.id for field in fields if not file.write_cols or field.name in file.write_cols}
    return not is_side_file(file) and bool(wanted & held)


def read(table: Any, split: Any, columns: list[str], batch_rows: int) -> Generator[pa.RecordBatch, None, None]:
    """Streams a whole split. Row ranges are never used, since they mean different things on different splits."""
    _mend_readers()
    if table.options.data_evolution_enabled():
        split = _without_dropped_files(table, split)
        # Rows would be left out, instead of reading as nulls, if no file had any of the columns.
        if not restrictions(split) and not any(_holds_any(table, file, columns) for file in split.files):
            columns = [*columns, "_ROW_ID"]
    table = table.copy_without_time_travel({"read.batch-size": str(batch_rows)})
    reader = table.new_read_builder().with_projection(columns).new_read()
    # The generator itself, because Arrow's wrapper around it neither checks types nor closes the files.
    stream, batches = reader._new_arrow_batch_reader([split], parallelism=1)
    try:
        while True:
            token = _in_our_read.set(True)
            try:
                batch = next(batches, None)
            except Exception as error:
                if "Invalid magic number" not in str(error) or not any(split.data_deletion_files or ()):
                    raise
                raise TableError(
                    f"The deletion vectors of {split.files[0].file_name} are damaged, or were written under "
                    "deletion-vectors.bitmap64, which pypaimon lacks.",
                    remedy="Run a full compaction with Flink or Spark.",
                ) from error
            finally:
                _in_our_read.reset(token)
            if batch is None:
                return
            arrays = [batch.column(field.name).cast(field.type) for field in stream.schema]
            yield pa.RecordBatch.from_arrays(arrays, names=stream.schema.names)
    finally:
        batches.close()


class _ArrowRows:
    """The little of a polars frame that pypaimon's row-by-row merge uses."""

    def __init__(self, batch: pa.RecordBatch):
        self.width = batch.num_columns
        self._batch = batch

    def iter_rows(self) -> Iterator[tuple[Any, ...]]:
        return zip(*(column.to_pylist() for column in self._batch.columns), strict=True)


def _merge_frame(original: Any, reader: Any) -> _ArrowRows | None:
    """polars deadlocks in a forked child, and drops nanoseconds."""
    batch = reader.read_arrow_batch()
    return None if batch is None else _ArrowRows(batch)


def _merge_function(original: Any, read: Any) -> Any:
    """pypaimon's deduplication applies stored deletes even under `ignore-delete`, where Java skips them."""
    function = original(read)
    if read.table.options.merge_engine().value == "deduplicate" and read.table.options.ignore_delete():
        add = function.add
        function.add = lambda record: record.is_add() and add(record)
    return function


def _evolving_cast(original: Any, array: pa.Array, target: pa.DataType) -> pa.Array:
    """Paimon knows more spellings of a boolean than Arrow does."""
    if pa.types.is_string(array.type) and pa.types.is_boolean(target):
        array = pc.replace_substring_regex(pc.utf8_lower(array), "^(t|y|yes)$", "true")
        array = pc.replace_substring_regex(array, "^(f|n|no)$", "false")
    return original(array, target)


@functools.cache
def _mend_readers() -> None:
    """Replaces four of pypaimon's functions during our own reads. All other reads still get the originals."""
    from pypaimon.read.reader import data_file_batch_reader, format_pyarrow_reader
    from pypaimon.read.reader.iface.record_batch_reader import RecordBatchReader
    from pypaimon.read.split_read import MergeFileSplitRead

    def replace(owner: Any, name: str, mended: Any) -> None:
        original = getattr(owner, name)

        def either(*given: Any, **named: Any) -> Any:
            return mended(original, *given, **named) if _in_our_read.get() else original(*given, **named)

        setattr(owner, name, either)

    replace(RecordBatchReader, "read_next_df", _merge_frame)
    replace(MergeFileSplitRead, "_build_merge_function", _merge_function)
    replace(data_file_batch_reader, "cast_array_for_schema_evolution", _evolving_cast)
    replace(format_pyarrow_reader, "_file_format_dataset", checked_dataset)


def rewritten_columns(table: Any, split: Any, columns: Collection[str]) -> list[str]:
    """Those of `columns` whose type has changed since one of the split's files was written, with both types."""
    changes = []
    for schema_id in {file.schema_id for file in split.files} - {table.table_schema.id}:
        old = {field.id: field.type for field in table.schema_manager.get_schema(schema_id).fields}
        for field in table.fields:
            if field.name in columns and str(old.get(field.id, field.type)) != str(field.type):
                changes.append(f"{field.name!r} changed its type from {old[field.id]} to {field.type}")
    return changes


def stored_keyframes(data: bytes) -> np.ndarray | None:
    """From a video's stored index, `(n, 2)`: each keyframe's number among the decoded frames, and its byte position."""
    from pypaimon.table.row.video_keyframe_index import VideoKeyframeIndex

    try:
        return np.array(VideoKeyframeIndex.deserialize(data).keyframes, np.int64)[:, [0, 2]]
    except (ValueError, zlib.error):  # there is none, or it is damaged or newer
        return None
