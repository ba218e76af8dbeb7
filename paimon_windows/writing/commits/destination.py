"""A table that is to be written: finding it, making it and changing its columns. Nothing ever removes one."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import pyarrow as pa

from ... import runtime
from ...errors import ArgumentError, StorageError, TableError
from ...table.paimon import conditional_put, exclusive, places
from ...table.paimon.types import FileIO, PaimonSnapshot, PaimonTable, SchemaChange
from ...table.source import Source
from ...table.storage.location import Location, locate
from ...table.storage.names import identifier_of, parts_of
from ...table.versions import Version

T = TypeVar("T")

TIMEOUT = 120.0
_TIDY_SECONDS = 5.0
# A directory's last name, and the database if the one before it ends in ".db". A bucket's name is no table's.
_DIRECTORY = re.compile(r".*?(?:/(?P<database>[^`/]+)\.db)?(?<![:/])/(?P<name>[^`$/]+)")


class NoTableThere(TableError):
    """Something else is in the place of a table."""


@dataclass
class _Memory:
    """What one process knows of a table and of its siblings, by their names. It only saves requests."""

    last_seen: dict[str, tuple[PaimonTable, PaimonSnapshot]] = field(default_factory=dict)
    small_tables: dict[str, SmallTable] = field(default_factory=dict)


@dataclass(frozen=True)
class SmallTable:
    """The rows of one version of a companion."""

    version: Version
    rows: pa.Table
    by_files: Mapping[tuple[str, ...], pa.Table]  # the stored rows of each group of files


@dataclass(frozen=True)
class Destination:
    """The place of a table, which need not exist. Its siblings share its connection and its memory."""

    location: Location
    database: str
    name: str
    _files: runtime.PerProcess[FileIO] = field(default_factory=runtime.PerProcess, repr=False, compare=False)
    _catalog: runtime.PerProcess[object] = field(default_factory=runtime.PerProcess, repr=False, compare=False)
    _memory: runtime.PerProcess[_Memory] = field(default_factory=runtime.PerProcess, repr=False, compare=False)

    @classmethod
    def of(
        cls, table: object, catalog: Mapping[str, Any] | None, storage_options: Mapping[str, Any] | None
    ) -> Destination:
        """From the arguments that `Source` takes, or from a `Source` of a whole table."""
        if not isinstance(table, Source):
            location = locate(table, catalog, storage_options, None, TIMEOUT)
        elif table.follows_latest and not (table.where or table.episodes or catalog or storage_options):
            location = table.location
        else:
            raise ArgumentError(
                "A change is made to the latest version of a whole table.",
                remedy="Give the table itself, or a Source without a version, where= and episodes=.",
            )

        parts = _database_and_name(location)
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

    @property
    def last_seen(self) -> dict[str, tuple[PaimonTable, PaimonSnapshot]]:
        """By a table's name, the version that was the latest when this process last looked."""
        return self._memory.get(_Memory).last_seen

    @property
    def small_tables(self) -> dict[str, SmallTable]:
        """By a companion's name, the version that this process has read last."""
        return self._memory.get(_Memory).small_tables

    def sibling(self, suffix: str) -> Destination:
        """The table beside this one, whose name is longer by `suffix`."""
        name = self.name + suffix
        if self.location.in_catalog:
            location = replace(self.location, name=identifier_of(self.database, name))
        else:
            location = replace(self.location, name=self.location.name + suffix)
        return replace(self, location=location, name=name)

    def call(self, action: str, call: Callable[[], T], patience: float | None = None) -> T:
        """Makes every call into pypaimon's writers, in a thread that Ctrl-C or a stall leaves behind."""

        def accessing() -> T:
            with self.location.write_access(action):
                return call()

        patience = patience or self.location.timeout
        stalled = f"Could not {action} {self}: the storage gave no answer for {patience:g} s."
        return runtime.guarded(accessing, patience, stalled, remedy="Check it, then try again.")

    def tidy(self, call: Callable[[], None]) -> None:
        """As far as the storage allows, and without holding up a Ctrl-C. What stays is left for `expire`."""
        if not runtime.is_any_stuck():
            with suppress(StorageError):
                self.call("tidy", call, _TIDY_SECONDS)

    def _place(self) -> places.Place:
        if self.directory is not None:
            return self._in_directory(self.directory)
        catalog = self._catalog.get(partial(places.connect_to_catalog, self.location.options))
        return places.CatalogPlace(catalog, self.database, self.identifier)

    def _in_directory(self, directory: str) -> places.DirectoryPlace:
        files = self._files.get(partial(places.connect_to_files, directory, self.location.options))
        return places.DirectoryPlace(files, directory, self.database, self.name)

    def load_clients(self) -> None:
        """Imports what a first call would. That takes seconds on a small computer, and is no fault of the storage."""
        places.load_clients()

    def ping(self) -> None:
        """The least requests that show whether the storage answers. S3 may answer, and yet take no upload."""

        def reach_directory(directory: str) -> None:
            files = self._in_directory(directory).files
            if conditional_put.is_s3(directory):
                conditional_put.try_upload(files, f"{directory}/{exclusive.PROBE}upload")
            else:
                files.exists(f"{directory}/schema/schema-0")

        if self.directory is not None:
            self.call("reach", partial(reach_directory, self.directory))
        elif (table := self.find()) is not None:  # whose files are on another server than the catalog
            self.call("reach", lambda: table.file_io.exists(table.table_path))

    def require_exclusive(self) -> None:
        """For a table that does not exist yet. A catalog's server sees to that itself."""
        directory = self.directory
        if directory is not None:
            self.call("write to", lambda: exclusive.require_support(self._in_directory(directory).files, directory))

    def find(self) -> PaimonTable | None:
        """None if one can be made here."""

        def look() -> PaimonTable | None:
            try:
                return self._place().find()
            except places.OccupiedPlace:
                raise NoTableThere(
                    f"{self} exists and is no Paimon table.",
                    remedy=(
                        "The table comes after the files to import: name a new or empty directory, such as "
                        "warehouse/robots.db/arm."
                    ),
                ) from None

        return self.call("look for", look)

    def draft(self, schema: pa.Schema, options: Mapping[str, str], existing: PaimonTable | None) -> PaimonTable:
        """A table with those columns that exists only in memory, through which files are written to this place."""

        def build() -> PaimonTable:
            if existing is not None:
                place = places.DirectoryPlace(existing.file_io, existing.table_path, self.database, self.name)
            else:
                assert self.directory is not None
                place = self._in_directory(self.directory)
            return place.draft(schema, options)

        return self.call("prepare", build)

    def create(self, schema: pa.Schema, options: Mapping[str, str], comment: str | None) -> None:
        """Makes the table, and its database or folders, unless another writer is first."""
        self.call("create", lambda: self._place().create(schema, options, comment))

    def alter(self, table: PaimonTable, changes: Sequence[SchemaChange], options: Mapping[str, str]) -> None:
        """Applies the changes and sets the options. If another writer is first, it may do nothing."""
        self.call("change the columns of", lambda: self._place().alter(table, changes, options))


def _database_and_name(location: Location) -> tuple[str, str] | None:
    if location.in_catalog:
        return parts_of(location.name)
    found = _DIRECTORY.fullmatch(location.name)
    if found is None:
        return None
    return found["database"] or "default", found["name"]
