"""Finds, makes and alters the table at one place: in a directory, or in a catalog whose server knows where it lies."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, BinaryIO, Protocol

import pyarrow as pa
from pyarrow.fs import FileType

from ..storage import durability
from . import conditional_put, exclusive, schema_files, schemas, tables, upload_streams
from .types import FileIO, PaimonSchema, PaimonTable, SchemaChange, internals

# The beginnings of the names that a first write makes before its schema, while it is under way or if it was killed.
_BEFORE_A_SCHEMA = ("schema", "bucket-0", exclusive.PROBE, ".")


class OccupiedPlace(Exception):
    """Something is there that is no table."""


class Place(Protocol):
    def find(self) -> PaimonTable | None:
        """None if a table can be made here."""

    def create(self, schema: pa.Schema, options: Mapping[str, str], comment: str | None) -> None:
        """Also its database or folders. It does nothing if another writer is first."""

    def alter(self, table: PaimonTable, changes: Sequence[SchemaChange], options: Mapping[str, str]) -> None:
        """Applies the changes and sets the options. It may do nothing if another writer is first."""


def load_clients() -> None:
    import pypaimon.filesystem.pyarrow_file_io
    import pypaimon.table.file_store_table  # noqa: F401


def connect_to_files(directory: str, options: Mapping[str, Any]) -> FileIO:
    files = tables.files_at(directory, options)
    if conditional_put.is_s3(directory):
        internals(files).new_output_stream = partial(_open_key, files)
    return files


def _open_key(files: FileIO, path: str) -> BinaryIO | upload_streams.UploadStream:
    """S3 has no folders. pypaimon would spend two requests on each file to see that its folder is there."""
    stream: BinaryIO = internals(files).filesystem.open_output_stream(files.to_filesystem_path(path))
    if path.endswith(upload_streams.SUFFIXES):
        return upload_streams.UploadStream(stream)
    return stream


def connect_to_catalog(options: Mapping[str, Any]) -> object:
    from pypaimon import CatalogFactory

    return CatalogFactory.create(dict(options))


class DirectoryPlace:
    def __init__(self, files: FileIO, directory: str, database: str, name: str):
        self.files = files
        self._directory = directory
        self._database = database
        self._name = name

    def _schemas(self) -> Any:
        from pypaimon.schema.schema_manager import SchemaManager

        return SchemaManager(self.files, self._directory)

    def find(self) -> PaimonTable | None:
        schema = self._schemas().latest()
        if schema is None:
            if self._is_free():
                return None
            schema = self._schemas().latest()  # another writer may have just made the table
        if schema is None:
            raise OccupiedPlace
        return self._table(schema)

    def _is_free(self) -> bool:
        if not self.files.exists(self._directory):
            return True
        if self.files.get_file_status(self._directory).type != FileType.Directory:
            return False
        return all(entry.base_name.startswith(_BEFORE_A_SCHEMA) for entry in self.files.list_status(self._directory))

    def _table(self, schema: PaimonSchema) -> PaimonTable:
        from pypaimon.common.identifier import Identifier
        from pypaimon.table.file_store_table import FileStoreTable

        identifier = Identifier(self._database, self._name)
        table: PaimonTable = FileStoreTable(self.files, identifier, self._directory, schema)
        return table

    def draft(self, schema: pa.Schema, options: Mapping[str, str]) -> PaimonTable:
        """A table with those columns that exists only in memory, through which files are written to this place."""
        return self._table(_first_schema(schema, options, None))

    def create(self, schema: pa.Schema, options: Mapping[str, str], comment: str | None) -> None:
        self._add_schema(_first_schema(schema, options, comment))
        durability.sync_way_to(self._directory)

    def alter(self, table: PaimonTable, changes: Sequence[SchemaChange], options: Mapping[str, str]) -> None:
        schema = self._schemas()._generate_table_schema(table.table_schema, list(changes))
        self._add_schema(schema.copy({**schema.options, **options}))

    def _add_schema(self, schema: PaimonSchema) -> None:
        path = schema_files.path_of(self._directory, schema.id)
        exclusive.create(self.files, path, schema_files.text_of(schema))


class CatalogPlace:
    def __init__(self, catalog: object, database: str, identifier: str):
        self._catalog = internals(catalog)
        self._database = database
        self._identifier = identifier

    def find(self) -> PaimonTable | None:
        from pypaimon.catalog.catalog_exception import DatabaseNotExistException, TableNotExistException

        try:
            table: PaimonTable = self._catalog.get_table(self._identifier)
        except (DatabaseNotExistException, TableNotExistException):
            return None
        return table

    def create(self, schema: pa.Schema, options: Mapping[str, str], comment: str | None) -> None:
        self._catalog.create_database(self._database, True)
        self._catalog.create_table(self._identifier, _described(schema, options, comment), True)

    def alter(self, table: PaimonTable, changes: Sequence[SchemaChange], options: Mapping[str, str]) -> None:
        settings = [schemas.set_option(key, value) for key, value in options.items()]
        self._catalog.alter_table(self._identifier, [*changes, *settings], False)


def _described(schema: pa.Schema, options: Mapping[str, str], comment: str | None) -> Any:
    from pypaimon import Schema

    return Schema.from_pyarrow_schema(schema, options=dict(options), comment=comment)


def _first_schema(schema: pa.Schema, options: Mapping[str, str], comment: str | None) -> PaimonSchema:
    from pypaimon.schema.table_schema import TableSchema

    first: PaimonSchema = TableSchema.from_schema(0, _described(schema, options, comment))
    return first
