"""Reads a split through pypaimon, around the faults of its readers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Generator, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ...errors import TableError
from . import splits
from .parquet_checks import checked_dataset
from .patches import Patches
from .types import DataFile, PaimonSplit, PaimonTable, internals
from .vector_files import with_each_vector_once

_patches = Patches("in_our_read")


def read(
    table: PaimonTable, split: PaimonSplit, columns: list[str], batch_rows: int
) -> Generator[pa.RecordBatch, None, None]:
    """Streams a whole split. Row ranges are never used, since they mean different things on different splits."""
    _install()
    if table.options.data_evolution_enabled():
        split = _without_dropped_files(table, split)
        # Rows would be left out, instead of reading as nulls, if no file had any of the columns.
        if not splits.restrictions(split) and not any(_holds_any(table, file, columns) for file in split.files):
            columns = [*columns, "_ROW_ID"]
    table = table.copy_without_time_travel({"read.batch-size": str(batch_rows)})
    reader = internals(table).new_read_builder().with_projection(columns).new_read()
    # The generator itself, because Arrow's wrapper around it neither checks types nor closes the files.
    stream, batches = reader._new_arrow_batch_reader([split], parallelism=1)
    try:
        while (batch := _next_batch(batches, split)) is not None:
            arrays = [batch.column(field.name).cast(field.type) for field in stream.schema]
            yield pa.RecordBatch.from_arrays(arrays, names=stream.schema.names)
    finally:
        batches.close()


def _next_batch(batches: Iterator[pa.RecordBatch], split: PaimonSplit) -> pa.RecordBatch | None:
    try:
        with _patches.active():
            return next(batches, None)
    except Exception as error:
        if "Invalid magic number" not in str(error) or not splits.has_deletions(split):
            raise
        raise TableError(
            f"The deletion vectors of {split.files[0].file_name} are damaged, or were written under "
            "deletion-vectors.bitmap64, which pypaimon lacks.",
            remedy="Run a full compaction with Flink or Spark.",
        ) from error


def _without_dropped_files(table: PaimonTable, split: PaimonSplit) -> PaimonSplit:
    """pypaimon fails on the side files of a dropped column, and on a vector in two files."""

    def is_needed(file: DataFile) -> bool:
        return not splits.is_side_file(file) or splits.side_column(file) in table.field_names

    needed = splits.without_restrictions(split).filter_file(is_needed)
    return splits.restricted_like(split, with_each_vector_once(needed))


def _holds_any(table: PaimonTable, file: DataFile, columns: list[str]) -> bool:
    """Whether a file of rows or of vectors holds one of those columns."""
    if splits.is_side_file(file):
        return False
    wanted = [field for field in table.fields if field.name in columns and field.name not in table.partition_keys]
    return any(splits.holds(table, file, field) for field in wanted)


@functools.cache
def _install() -> None:
    from pypaimon.read.reader import data_file_batch_reader, format_pyarrow_reader
    from pypaimon.read.reader.iface.record_batch_reader import RecordBatchReader
    from pypaimon.read.split_read import MergeFileSplitRead

    _patches.add(RecordBatchReader, "read_next_df", _merge_frame)
    _patches.add(MergeFileSplitRead, "_build_merge_function", _merge_function)
    _patches.add(data_file_batch_reader, "cast_array_for_schema_evolution", _evolving_cast)
    _patches.add(format_pyarrow_reader, "_file_format_dataset", checked_dataset)


class _ArrowRows:
    """The little of a polars frame that pypaimon's row-by-row merge uses."""

    def __init__(self, batch: pa.RecordBatch):
        self.width = batch.num_columns
        self._batch = batch

    def iter_rows(self) -> Iterator[tuple[object, ...]]:
        columns = [column.to_pylist() for column in self._batch.columns]
        return zip(*columns, strict=True)


def _merge_frame(original: Callable[..., object], reader: Any) -> _ArrowRows | None:
    """polars deadlocks in a forked child, and drops nanoseconds."""
    batch = reader.read_arrow_batch()
    if batch is None:
        return None
    return _ArrowRows(batch)


def _merge_function(original: Callable[..., Any], split_read: Any) -> object:
    """pypaimon's deduplication applies stored deletes even under `ignore-delete`, where Java skips them."""
    function = original(split_read)
    options = split_read.table.options
    if options.merge_engine().value == "deduplicate" and options.ignore_delete():
        add = function.add

        def add_unless_deleted(record: Any) -> None:
            if record.is_add():
                add(record)

        function.add = add_unless_deleted
    return function


def _evolving_cast(original: Callable[..., pa.Array], array: pa.Array, target: pa.DataType) -> pa.Array:
    """Paimon knows more spellings of a boolean than Arrow does."""
    if pa.types.is_string(array.type) and pa.types.is_boolean(target):
        array = pc.replace_substring_regex(pc.utf8_lower(array), "^(t|y|yes)$", "true")
        array = pc.replace_substring_regex(array, "^(f|n|no)$", "false")
    return original(array, target)
