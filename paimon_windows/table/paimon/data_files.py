"""Data files, deletion vectors and indexes, through the private parts of pypaimon 2.1's writers.

Left to themselves they plan the whole table for each edit. Here the same classes write the same formats, from what is
already known.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ... import runtime
from ..snapshot import MAX_THREADS
from ..storage.location import local_path
from . import reading

_INDEX_FILE_ROWS = 1 << 20


def holds_descriptor(values: pa.Array) -> bool:
    """pypaimon takes a BLOB that looks like a descriptor for one, and would copy in whatever file that names."""
    from pypaimon.table.row.blob import BlobDescriptorSerde

    return any(map(BlobDescriptorSerde.is_descriptor, pc.binary_slice(values, 0, 16).to_pylist()))


class _WithPageChecksums:
    """A table's `FileIO`, whose Parquet files have a checksum for each page. pypaimon has no option for that."""

    def __init__(self, files: Any):
        self._files = files

    def __getattr__(self, name: str) -> Any:
        return getattr(self._files, name)

    def write_parquet(self, *given: Any, **named: Any) -> None:
        self._files.write_parquet(*given, **named, write_page_checksum=True)


def for_writing(table: Any) -> Any:
    """A copy of pypaimon's table. Every data file is written through one."""
    copy = table.copy_without_time_travel({"write.native.enabled": "false"})
    copy.file_io = _WithPageChecksums(copy.file_io)
    return copy


def new_writer(table: Any, columns: list[str]) -> Any:
    """A writer of those columns into one data file, however large, so that other files can match it row for row."""
    writer = for_writing(table).new_batch_write_builder().new_write().with_write_type(columns)
    writer.file_store_write.disable_rolling()
    return writer


def finished_files(table: Any, writer: Any, columns: list[str]) -> list[Any]:
    """The descriptions of a `new_writer`'s files, with the one of the ordinary columns first."""
    files = [file for message in writer.prepare_commit() for file in message.new_files]
    writer.close()
    for file in files if table.options.data_evolution_enabled() else ():
        file.write_cols = file.write_cols or [name for name in columns if not _has_own_files(table, name)]
    return files


def _has_own_files(table: Any, column: str) -> bool:
    from pypaimon.schema.data_types import is_blob_file_field

    return is_blob_file_field(table.field_dict[column]) or is_in_vector_file(table, column)


def is_in_vector_file(table: Any, column: str) -> bool:
    """Whether the table keeps that column beside the other vectors, apart from the ordinary columns."""
    from pypaimon.schema.data_types import VectorType

    return isinstance(table.field_dict[column].type, VectorType) and bool(table.options.with_vector_format())


def write_files(table: Any, rows: pa.Table) -> list[Any]:
    from pypaimon.schema.data_types import PyarrowFieldParser

    fields = [field for field in table.fields if field.name in rows.column_names]
    schema = PyarrowFieldParser.from_paimon_schema(fields)
    writer = new_writer(table, schema.names)
    try:
        writer.write_arrow(rows.select(schema.names).cast(schema).combine_chunks())
        return finished_files(table, writer, schema.names)
    except BaseException:
        writer.abort()
        raise


def read_files(table: Any, files: Sequence[Any], columns: Sequence[str]) -> pa.Table:
    """The rows that those files hold together, whether or not a snapshot names them, or has deleted some."""
    from pypaimon.read.split import DataSplit
    from pypaimon.table.row.generic_row import GenericRow

    split = DataSplit([replace(file, file_path=data_path(table, file)) for file in files], GenericRow([], []), 0, True)
    reading.rename_write_columns(table, split)
    bound = reading.at_snapshot(table, None, table.table_schema.id)
    batches = []
    for batch in reading.read(bound, split, list(columns), 1 << 16):
        runtime.check()
        batches.append(batch.select(columns))
    return pa.Table.from_batches(batches)


def data_path(table: Any, file: Any) -> str:
    return str(file.external_path or f"{table.path_factory().bucket_path((), 0)}/{file.file_name}")


def index_path(table: Any, entry: Any) -> str:
    paths, file = table.path_factory(), entry.index_file
    if file.dv_ranges:
        return str(paths.bucket_index_path((), entry.bucket, file, table.file_io))
    return str(file.external_path or f"{paths.global_index_path_factory().global_index_root_path()}/{file.file_name}")


def useful_threads(table: Any) -> int:
    """For many small requests. Threads only pay where those wait."""
    return MAX_THREADS if local_path(str(table.table_path)) is None else 1


def is_row_file(file: Any) -> bool:
    """As opposed to one of a BLOB or video column, or of the vectors."""
    return not reading.is_side_file(file) and not file.is_vector_file(file.file_name)


def delete_files(table: Any, paths: Sequence[str]) -> None:
    for path in paths:
        runtime.check()
        with suppress(FileNotFoundError):  # another process was quicker
            table.file_io.delete(path)


def note_bounds(table: Any, file: Any, rows: pa.Table, column: str) -> None:
    """Gives a file statistics of that column alone, by which an edit finds its episodes without reading."""
    from pypaimon.manifest.schema.simple_stats import SimpleStats
    from pypaimon.table.row.generic_row import GenericRow

    bounds = pc.min_max(rows[column]).as_py()
    low, high = (GenericRow([bounds[end]], [table.field_dict[column]]) for end in ("min", "max"))
    file.value_stats, file.value_stats_cols = SimpleStats(low, high, [0]), [column]


def noted_bounds(file: Any, column: str) -> tuple[int, int] | None:
    stats = file.value_stats
    return (stats.min_values.get_field(0), stats.max_values.get_field(0)) if file.value_stats_cols == [column] else None


def read_deletions(table: Any, index_entries: Sequence[Any]) -> dict[str, np.ndarray]:
    from pypaimon.deletionvectors.deletion_vector import DeletionVector
    from pypaimon.table.source.deletion_file import DeletionFile

    deleted = {}
    for entry in index_entries:
        for name, place in (entry.index_file.dv_ranges or {}).items():
            runtime.check()
            file = DeletionFile(index_path(table, entry), place.offset, place.length, place.cardinality)
            deleted[name] = np.fromiter(DeletionVector.read(table.file_io, file)._bitmap, np.int64)
    return deleted


def write_deletions(table: Any, deleted: Mapping[str, np.ndarray]) -> list[Any]:
    """The index entries of all deleted rows of a table."""
    from pypaimon.deletionvectors.bitmap_deletion_vector import BitmapDeletionVector
    from pypaimon.table.row.generic_row import GenericRow
    from pypaimon.write.table_delete import TableDeleteByRowId

    vectors = {name: BitmapDeletionVector() for name in deleted}
    for name, positions in deleted.items():
        for position in positions.tolist():
            vectors[name].delete(position)
    return [TableDeleteByRowId(table)._write_deletion_vector_index(GenericRow([], []), 0, vectors)] if vectors else []


def index_counter(table: Any, column: str, values: range, first_row: int) -> list[Any]:
    """The index entries of a B-tree of a column that holds `values` in the rows from `first_row` on."""
    from pypaimon.globalindex.btree.btree_index_writer import BTreeIndexWriter
    from pypaimon.globalindex.create_global_index import _to_index_manifest_entries, create_serializer
    from pypaimon.table.row.generic_row import GenericRow
    from pypaimon.utils.range import Range

    field, folder = table.field_dict[column], table.path_factory().global_index_path_factory().global_index_root_path()
    entries = []
    for start in range(0, len(values), _INDEX_FILE_ROWS):
        runtime.check()
        keys = values[start : start + _INDEX_FILE_ROWS]
        writer = BTreeIndexWriter(table.file_io, folder, create_serializer(field.type))
        for row, key in enumerate(keys):
            writer.write(key, row)
        rows = Range(first_row + start, first_row + start + len(keys) - 1)
        entries += _to_index_manifest_entries(table, GenericRow([], []), rows, field.id, "btree", writer.finish())
    return entries
