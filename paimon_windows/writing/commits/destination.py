"""A table that is to be written: finding it, making it and changing its columns. Nothing ever removes one."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import pyarrow as pa

from ... import runtime
from ...errors import ArgumentError, MissingFileError, PaimonWindowsError, StorageError, TableError
from ...table.paimon import exclusive, reading, schema_files
from ...table.source import Source
from ...table.storage import durability
from ...table.storage.location import Location, causes_of, identifier_of, locate, parts_of, raise_damage_in
from ...table.versions import Version

T = TypeVar("T")

TIMEOUT = 120.0
_BEFORE_A_SCHEMA = (
    "schema",
    "bucket-0",
    exclusive.PROBE,
    ".",
)  # what a first write that is under way, or killed, has made


@dataclass(frozen=True)
class Destination:
    """The place of a table, which need not exist."""

    location: Location
    database: str
    name: str
    _connection: runtime.PerProcess[Any] = field(default_factory=runtime.PerProcess, repr=False, compare=False)
    # Shared with its siblings: by name, the version of a small table that was read last, and its rows.
    last_read: dict[str, tuple[Version, pa.Table]] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def of(cls, table: Any, catalog: Any, storage_options: Any) -> Destination:
        """From the arguments that `Source` takes, or from a `Source` of a whole table."""
        if not isinstance(table, Source):
            location = locate(getattr(table, "raw_table", table), catalog, storage_options, None, TIMEOUT)
        elif table.follows_latest and not (table.where or table.episodes or catalog or storage_options):
            location = table.location
        else:
            raise ArgumentError(
                "A change is made to the latest version of a whole table.",
                remedy="Give the table itself, or a Source without a version, where= and episodes=.",
            )
        if location.in_catalog:
            parts = parts_of(location.name)
        else:
            found = re.fullmatch(r".*?(?:/([^`/]+)\.db)?(?<![:/])/([^`$/]+)", location.name)
            parts = (found[1] or "default", found[2]) if found else None
        if not parts or location.branch:
            raise ArgumentError(
                f"{location} cannot name a table to write.",
                remedy=(
                    'Give a directory such as warehouse/robots.db/arm, or "db.table" with a catalog, without a branch '
                    "and without ` or $."
                ),
            )
        return cls(location, *parts)

    def __str__(self) -> str:
        return str(self.location)

    @property
    def identifier(self) -> str:
        """As a catalog spells it."""
        return identifier_of(self.database, self.name)

    @property
    def directory(self) -> str | None:
        """None if only a catalog's server knows it."""
        options = self.location.options
        if not self.location.in_catalog:
            return self.location.name
        if options.get("metastore", "filesystem") == "filesystem" and "warehouse" in options:
            return f"{options['warehouse']}/{self.database}.db/{self.name}"
        return None

    def sibling(self, suffix: str) -> Destination:
        """The table beside this one, whose name is longer by `suffix`."""
        sibling = replace(self, name=self.name + suffix)
        name = sibling.identifier if self.location.in_catalog else self.location.name + suffix
        return replace(sibling, location=replace(self.location, name=name))

    def call(self, action: str, call: Callable[[], T], patience: float | None = None) -> T:
        """Makes every call into pypaimon's writers, in a thread that Ctrl-C or a stall leaves behind."""

        def accessing() -> T:
            try:
                with runtime.no_fork(), reading.own_access():
                    return call()
            except (PaimonWindowsError, MemoryError):
                raise
            except Exception as error:
                raise_damage_in(error)
                cause = f"{type(error).__name__}: {error}".rstrip(".")
                safe = self.location.redact(cause)
                is_missing = any(isinstance(each, FileNotFoundError) for each in causes_of(error))
                raise (MissingFileError if is_missing else StorageError)(
                    f"Could not {action} {self}: {safe}. Check the storage, its room, its options and your access, "
                    "then try again."
                ) from (error if safe == cause else None)

        patience = patience or self.location.timeout
        stalled = f"Could not {action} {self}: the storage gave no answer for {patience:g} s. Check it, then try again."
        return runtime.guarded(accessing, patience, stalled)

    def _connected(self) -> Any:
        """The `FileIO` of its directory, or else its catalog."""
        from pypaimon import CatalogFactory
        from pypaimon.common.file_io import FileIO
        from pypaimon.common.options import Options

        options, path = dict(self.location.options), self.directory
        return self._connection.get(
            lambda: FileIO.get(path, Options(options)) if path else CatalogFactory.create(options)
        )

    def require_exclusive(self) -> None:
        """For a table that does not exist yet. A catalog's server sees to that itself."""
        if (directory := self.directory) is not None:
            self.call("write to", lambda: exclusive.require_support(self._connected(), directory))

    def _schemas(self) -> Any:
        from pypaimon.schema.schema_manager import SchemaManager

        return SchemaManager(self._connected(), self.directory)

    def find(self) -> Any:
        """pypaimon's table, or None if one can be made here."""
        return self.call("look for", self._in_directory if self.directory else self._in_catalog)

    def _in_catalog(self) -> Any:
        from pypaimon.catalog.catalog_exception import DatabaseNotExistException, TableNotExistException

        try:
            return self._connected().get_table(self.identifier)
        except (DatabaseNotExistException, TableNotExistException):
            return None

    def _in_directory(self) -> Any:
        from pyarrow.fs import FileType

        files, path = self._connected(), self.directory
        if (schema := self._schemas().latest()) is None:
            if not files.exists(path):
                return None
            is_folder = files.get_file_status(path).type == FileType.Directory
            if is_folder and all(entry.base_name.startswith(_BEFORE_A_SCHEMA) for entry in files.list_status(path)):
                return None
            if (schema := self._schemas().latest()) is None:  # unless another writer has just made it
                raise TableError(
                    f"{self} exists and is no Paimon table. The table comes after the files to import: name a new or "
                    "empty directory, such as warehouse/robots.db/arm."
                )
        return self._table(files, path, schema)

    def _table(self, files: Any, path: str | None, schema: Any) -> Any:
        from pypaimon.common.identifier import Identifier
        from pypaimon.table.file_store_table import FileStoreTable

        return FileStoreTable(files, Identifier(self.database, self.name), path, schema)

    def draft(self, schema: pa.Schema, options: Mapping[str, str], existing: Any) -> Any:
        """A table with those columns that exists only in memory, through which files are written to this place."""

        def build() -> Any:
            files, path = (existing.file_io, existing.table_path) if existing else (self._connected(), self.directory)
            return self._table(files, path, _first_schema(schema, options, None))

        return self.call("prepare", build)

    def create(self, schema: pa.Schema, options: Mapping[str, str], comment: str | None) -> None:
        """Makes the table, and its database or folders, unless another writer is first."""
        from pypaimon import Schema

        def in_catalog() -> None:
            catalog = self._connected()
            catalog.create_database(self.database, True)
            described = Schema.from_pyarrow_schema(schema, options=dict(options), comment=comment)
            catalog.create_table(self.identifier, described, True)

        def in_directory() -> None:
            self._add_schema(_first_schema(schema, options, comment))
            durability.sync_way_to(str(self.directory))

        self.call("create", in_directory if self.directory else in_catalog)

    def alter(self, table: Any, changes: Sequence[Any], options: Mapping[str, str]) -> None:
        """Applies pypaimon's `SchemaChange`s and sets options. If another writer is first, it may do nothing."""
        from pypaimon.schema.schema_change import SchemaChange

        def in_directory() -> None:
            schema = self._schemas()._generate_table_schema(table.table_schema, list(changes))
            self._add_schema(schema.copy({**schema.options, **options}))

        def in_catalog() -> None:
            settings = [SchemaChange.set_option(*each) for each in options.items()]
            self._connected().alter_table(self.identifier, [*changes, *settings], False)

        self.call("change the columns of", in_directory if self.directory else in_catalog)

    def _add_schema(self, schema: Any) -> None:
        path = f"{self.directory}/schema/schema-{schema.id}"
        exclusive.create(self._connected(), path, schema_files.text_of(schema))


def _first_schema(schema: pa.Schema, options: Mapping[str, str], comment: str | None) -> Any:
    from pypaimon import Schema
    from pypaimon.schema.table_schema import TableSchema

    return TableSchema.from_schema(0, Schema.from_pyarrow_schema(schema, options=dict(options), comment=comment))
