"""Data files, deletion vectors and indexes, through the private parts of pypaimon 2.1's writers.

Left to themselves they plan the whole table for each edit. Here the same classes write the same formats, from what is
already known.
"""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ... import runtime
from ..storage.names import local_path
from . import schemas, splits
from .types import DataFile, FileIO, IndexEntry, PaimonTable, internals

MAX_THREADS = 8  # for the requests of one call
COMPACTED = 1  # Paimon's `file_source` of a file that a compaction has written
_INDEX_FILE_ROWS = 1 << 20
_DESCRIPTOR_HEAD_BYTES = 16  # enough to tell one


class RowsWriter(Protocol):
    """pypaimon's `BatchTableWrite`."""

    def write_arrow(self, table: pa.Table) -> None: ...
    def abort(self) -> None: ...


def holds_descriptor(values: pa.Array) -> bool:
    """pypaimon takes a BLOB that looks like a descriptor for one, and would copy in whatever file that names."""
    from pypaimon.table.row.blob import BlobDescriptorSerde

    heads = pc.binary_slice(values, 0, _DESCRIPTOR_HEAD_BYTES).to_pylist()
    return any(map(BlobDescriptorSerde.is_descriptor, heads))


class _WithPageChecksums:
    """A table's `FileIO`, whose Parquet files have a checksum for each page. pypaimon has no option for that."""

    def __init__(self, files: FileIO):
        self._files = internals(files)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._files, name)

    def write_parquet(self, *given: Any, **named: Any) -> None:
        self._files.write_parquet(*given, **named, write_page_checksum=True)


def for_writing(table: PaimonTable) -> Any:
    """A copy of pypaimon's table. Every data file is written through one."""
    copy = internals(table.copy_without_time_travel({"write.native.enabled": "false"}))
    copy.file_io = _WithPageChecksums(copy.file_io)
    return copy


def new_writer(table: PaimonTable, columns: list[str]) -> RowsWriter:
    """A writer of those columns into one data file, however large, so that other files can match it row for row."""
    writer: RowsWriter = for_writing(table).new_batch_write_builder().new_write().with_write_type(columns)
    internals(writer).file_store_write.disable_rolling()
    return writer


def finished_files(table: PaimonTable, writer: RowsWriter, columns: list[str]) -> list[DataFile]:
    """The descriptions of a `new_writer`'s files, with the one of the ordinary columns first."""
    files: list[DataFile] = []
    for message in internals(writer).prepare_commit():
        files += message.new_files
    internals(writer).close()

    if table.options.data_evolution_enabled():
        ordinary = [name for name in columns if not _has_own_files(table, name)]
        for file in files:
            file.write_cols = file.write_cols or list(ordinary)
    return files


def _has_own_files(table: PaimonTable, column: str) -> bool:
    from pypaimon.schema.data_types import is_blob_file_field

    return is_blob_file_field(table.field_dict[column]) or is_in_vector_file(table, column)


def is_in_vector_file(table: PaimonTable, column: str) -> bool:
    """Whether the table keeps that column beside the other vectors, apart from the ordinary columns."""
    from pypaimon.schema.data_types import VectorType

    return isinstance(table.field_dict[column].type, VectorType) and bool(table.options.with_vector_format())


def write_files(table: PaimonTable, rows: pa.Table, name_prefix: str | None = None) -> list[DataFile]:
    if name_prefix is not None:
        table = table.copy_without_time_travel({"data-file.prefix": name_prefix})
    schema = schemas.arrow_schema([field for field in table.fields if field.name in rows.column_names])
    writer = new_writer(table, schema.names)
    try:
        writer.write_arrow(rows.select(schema.names).cast(schema).combine_chunks())
        return finished_files(table, writer, schema.names)
    except BaseException:
        writer.abort()
        raise


def write_in_place_of(table: PaimonTable, original: DataFile, contents: Iterable[bytes | memoryview]) -> DataFile:
    """A side file with those bytes, for the same rows and the same column."""
    name = f"data-{uuid.uuid4()}-0.{original.file_name.rpartition('.')[2]}"
    path = path_of_name(table, name)
    size = 0
    try:
        with table.file_io.new_output_stream(path) as stream:
            for part in contents:
                stream.write(part)
                size += len(part)
    except BaseException:
        table.file_io.delete_quietly(path)
        raise
    return replace(original, file_name=name, file_path=path, file_size=size, external_path=None, extra_files=[])


def data_path(table: PaimonTable, file: DataFile) -> str:
    if file.external_path:
        return file.external_path
    return path_of_name(table, file.file_name)


def path_of_name(table: PaimonTable, file_name: str) -> str:
    """Of a data file in the table's own folder."""
    return f"{internals(table).path_factory().bucket_path((), 0)}/{file_name}"


def index_path(table: PaimonTable, entry: IndexEntry) -> str:
    file = entry.index_file
    if file.dv_ranges:
        return str(internals(table).path_factory().bucket_index_path((), entry.bucket, file, table.file_io))
    if file.external_path:
        return file.external_path
    return f"{_global_index_folder(table)}/{file.file_name}"


def _global_index_folder(table: PaimonTable) -> str:
    return str(internals(table).path_factory().global_index_path_factory().global_index_root_path())


def useful_threads(table: PaimonTable) -> int:
    """For many small requests. Threads only pay where those wait."""
    is_local = local_path(str(table.table_path)) is not None
    return 1 if is_local else MAX_THREADS


def is_row_file(file: DataFile) -> bool:
    """As opposed to one of a BLOB or video column, or of the vectors."""
    return not splits.is_side_file(file) and not file.is_vector_file(file.file_name)


def delete_files(table: PaimonTable, paths: Sequence[str]) -> None:
    for path in paths:
        runtime.check()
        with suppress(FileNotFoundError):  # another process was quicker
            table.file_io.delete(path)


def note_bounds(table: PaimonTable, file: DataFile, rows: pa.Table, column: str) -> None:
    """Gives a file statistics of that column alone, by which an edit finds its episodes without reading."""
    from pypaimon.manifest.schema.simple_stats import SimpleStats
    from pypaimon.table.row.generic_row import GenericRow

    bounds = pc.min_max(rows[column]).as_py()
    fields = [table.field_dict[column]]
    least = GenericRow([bounds["min"]], fields)
    greatest = GenericRow([bounds["max"]], fields)
    internals(file).value_stats = SimpleStats(least, greatest, [0])
    internals(file).value_stats_cols = [column]


def noted_bounds(file: DataFile, column: str) -> tuple[int, int] | None:
    if internals(file).value_stats_cols != [column]:
        return None
    stats = internals(file).value_stats
    return stats.min_values.get_field(0), stats.max_values.get_field(0)


def read_deletions(table: PaimonTable, index_entries: Sequence[IndexEntry]) -> dict[str, np.ndarray]:
    """By the name of a data file, the positions of its deleted rows."""
    from pypaimon.deletionvectors.deletion_vector import DeletionVector
    from pypaimon.table.source.deletion_file import DeletionFile

    deleted = {}
    for entry in index_entries:
        places = entry.index_file.dv_ranges or {}
        for name, place in places.items():
            runtime.check()
            file = DeletionFile(index_path(table, entry), place.offset, place.length, place.cardinality)
            deleted[name] = np.fromiter(DeletionVector.read(table.file_io, file)._bitmap, np.int64)
    return deleted


def write_deletions(table: PaimonTable, deleted: Mapping[str, np.ndarray]) -> list[IndexEntry]:
    """The index entries of all deleted rows of a table."""
    from pypaimon.deletionvectors.bitmap_deletion_vector import BitmapDeletionVector
    from pypaimon.table.row.generic_row import GenericRow
    from pypaimon.write.table_delete import TableDeleteByRowId

    if not deleted:
        return []
    vectors = {}
    for name, positions in deleted.items():
        vectors[name] = BitmapDeletionVector()
        for position in positions.tolist():
            vectors[name].delete(position)
    return [TableDeleteByRowId(table)._write_deletion_vector_index(GenericRow([], []), 0, vectors)]


def index_counter(table: PaimonTable, column: str, values: range, first_row: int) -> list[IndexEntry]:
    """The index entries of a B-tree of a column that holds `values` in the rows from `first_row` on."""
    from pypaimon.globalindex.btree.btree_index_writer import BTreeIndexWriter
    from pypaimon.globalindex.create_global_index import _to_index_manifest_entries, create_serializer
    from pypaimon.table.row.generic_row import GenericRow
    from pypaimon.utils.range import Range

    field = table.field_dict[column]
    entries = []
    for start in range(0, len(values), _INDEX_FILE_ROWS):
        runtime.check()
        keys = values[start : start + _INDEX_FILE_ROWS]
        writer = BTreeIndexWriter(table.file_io, _global_index_folder(table), create_serializer(field.type))
        for row, key in enumerate(keys):
            writer.write(key, row)
        rows = Range(first_row + start, first_row + start + len(keys) - 1)
        entries += _to_index_manifest_entries(table, GenericRow([], []), rows, field.id, "btree", writer.finish())
    return entries
