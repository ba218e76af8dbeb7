"""A table that is to be written: finding it, making it and removing it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from .. import tasks
from ..errors import ArgumentError, PaimonWindowsError, StorageError, TableError
from ..table.location import Location, identifier_of, locate, parts_of

_TIMEOUT = 120.0


@dataclass(frozen=True)
class Destination:
    """The place of a table, which need not exist."""

    location: Location
    database: str
    name: str

    @classmethod
    def of(cls, table: Any, catalog: Any, storage_options: Any) -> Destination:
        """From the arguments that `Source` takes."""
        location = locate(getattr(table, "raw_table", table), catalog, storage_options, None, _TIMEOUT)
        if location.in_catalog:
            parts = parts_of(location.name)
        else:
            found = re.fullmatch(r".*?(?:/([^`/]+)\.db)?(?<![:/])/([^`$/]+)", location.name)
            parts = (found[1] or "default", found[2]) if found else None
        if not parts or location.branch:
            raise ArgumentError(
                f"{location} cannot name a table to write. Give a directory such as warehouse/robots.db/arm, or "
                '"db.table" with a catalog, without a branch and without ` or $.'
            )
        return cls(location, *parts)

    def __str__(self) -> str:
        return str(self.location)

    @property
    def identifier(self) -> str:
        """As a catalog spells it."""
        return identifier_of(self.database, self.name)

    def sibling(self, suffix: str) -> Destination:
        """The table beside this one, whose name is longer by `suffix`."""
        sibling = replace(self, name=self.name + suffix)
        name = sibling.identifier if self.location.in_catalog else self.location.name + suffix
        return replace(sibling, location=replace(self.location, name=name))

    @contextmanager
    def access(self, action: str) -> Iterator[None]:
        """Surrounds every call into pypaimon's writers, as `Location.access` does for its readers."""
        try:
            with tasks.no_fork():
                yield
        except (PaimonWindowsError, MemoryError):
            raise
        except Exception as error:
            cause = f"{type(error).__name__}: {error}".rstrip(".")
            safe = self.location.redact(cause)
            raise StorageError(
                f"Could not {action} {self}: {safe}. Check the storage, its room, its options and your access, "
                "then run the import again."
            ) from (error if safe == cause else None)

    def _catalog(self) -> Any:
        from pypaimon import CatalogFactory

        return CatalogFactory.create(dict(self.location.options))

    def _files(self) -> Any:
        from pypaimon.common.file_io import FileIO
        from pypaimon.common.options import Options

        return FileIO.get(self.location.name, Options(dict(self.location.options)))

    def find(self) -> Any:
        """pypaimon's table, or None if one can be made here."""
        with self.access("look for"):
            return self._in_catalog() if self.location.in_catalog else self._in_directory()

    def _in_catalog(self) -> Any:
        from pypaimon.catalog.catalog_exception import DatabaseNotExistException, TableNotExistException

        try:
            return self._catalog().get_table(self.identifier)
        except (DatabaseNotExistException, TableNotExistException):
            return None

    def _in_directory(self) -> Any:
        from pyarrow.fs import FileType
        from pypaimon.schema.schema_manager import SchemaManager
        from pypaimon.table.file_store_table import FileStoreTable

        files, path = self._files(), self.location.name
        if not files.exists(path):
            return None
        if files.get_file_status(path).type == FileType.Directory:
            if SchemaManager(files, path).latest() is not None:
                return FileStoreTable.from_path(path, dict(self.location.options))
            if {entry.base_name for entry in files.list_status(path)} <= {"schema"}:  # killed while it was being made
                return None
        raise TableError(
            f"{self} exists and is no Paimon table. The table comes after the files to import: name a new or empty "
            "directory, such as warehouse/robots.db/arm."
        )

    def create(self, schema: pa.Schema, options: Mapping[str, str], comment: str | None) -> Any:
        """Makes the table, and its database or folders."""
        from pypaimon import Schema
        from pypaimon.schema.schema_manager import SchemaManager

        with self.access("create"):
            described = Schema.from_pyarrow_schema(schema, options=dict(options), comment=comment)
            if self.location.in_catalog:
                catalog = self._catalog()
                catalog.create_database(self.database, True)
                catalog.create_table(self.identifier, described, False)
            else:
                SchemaManager(self._files(), self.location.name).create_table(described)
        return self.find()

    def drop(self) -> None:
        """Deletes the table with all its files, if there is one."""
        with self.access("remove the unfinished table"):
            if self.location.in_catalog:
                self._catalog().drop_table(self.identifier, True)
            elif self._in_directory() is not None:
                self._files().delete(self.location.name, True)
