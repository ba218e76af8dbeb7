"""A table at the version that a write builds on."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from functools import cached_property, partial
from typing import TypeVar

import pyarrow as pa

from ...errors import MissingFileError, StorageError, TableError
from ...table import versions
from ...table.derived_columns import Derivation, derivations_in
from ...table.paimon import data_files, exclusive, schemas, sending
from ...table.paimon.types import DataFile, PaimonSnapshot, PaimonTable, SchemaChange
from ...table.scan.files import TableFiles
from ...table.scan.splits import stream_split
from ...table.snapshot import Snapshot
from ...table.versions import Version
from .destination import Destination, NoTableThere

T = TypeVar("T")

_TRIES = 5


def despite_expiry(read: Callable[[], T]) -> T:
    """`read` starts from the latest version, whose files go missing if another comes and `expire` runs meanwhile."""
    for _ in range(_TRIES - 1):
        with suppress(MissingFileError):
            return read()
    return read()


class OpenTable:
    """`table` is pypaimon's. `snapshot` is None if nothing had been committed."""

    def __init__(self, destination: Destination, table: PaimonTable, snapshot: PaimonSnapshot | None):
        self.destination = destination
        self.call = destination.call
        self.table = table
        self.snapshot = snapshot
        self.schema: pa.Schema = schemas.arrow_schema(table.fields)
        self.options: dict[str, str] = table.table_schema.options
        self.videos = set(table.options.video_frame_fields())
        self.is_plain = not table.primary_keys and not table.partition_keys and table.options.bucket() == -1
        # Whether its rows have ids, by which a file can hold some columns of rows that others hold too.
        self.is_evolving = bool(table.options.data_evolution_enabled() and table.options.row_tracking_enabled())

    @classmethod
    def find(cls, destination: Destination) -> OpenTable | None:
        """The table as it is now, or None if one can be made there."""
        known = destination.last_seen.get(destination.name)
        if known is not None and destination.call("look for", partial(sending.is_still_latest, *known)):
            return cls(destination, *known)

        table = destination.find()
        if table is None:
            return None
        snapshot = destination.call("look for", partial(versions.newest, table))
        has_newer_schema = snapshot is not None and snapshot.schema_id > table.table_schema.id
        if has_newer_schema:
            return cls.find(destination)
        found = cls(destination, table, snapshot)
        found.remember()
        return found

    @classmethod
    def open(cls, destination: Destination) -> OpenTable:
        table = None
        with suppress(NoTableThere):
            table = cls.find(destination)
        if table is None:
            destination.location.open()  # which says best what is there instead
            raise TableError(f"There is no table at {destination}.", remedy="Check its name.")
        return table

    def remember(self) -> None:
        """For a version that is no stray. To learn that it is still the latest takes fewer requests than opening."""
        if self.snapshot is not None and self.destination.directory is not None:
            self.destination.last_seen[self.destination.name] = self.table, self.snapshot

    def reopened(self) -> OpenTable:
        return OpenTable.open(self.destination)

    def altered(self, changes: Sequence[SchemaChange], options: Mapping[str, str]) -> OpenTable:
        """The table with its next schema. That has these changes and options, unless another writer was first."""
        failure = StorageError(f"{self} did not take the change of its columns.", remedy="Try again.")
        try:
            self.destination.alter(self.table, changes, options)
        except StorageError as error:  # as a catalog also answers the second of two writers
            failure = error
        latest = self.reopened()
        if latest.table.table_schema.id == self.table.table_schema.id:
            raise failure
        return latest

    def __str__(self) -> str:
        return str(self.destination)

    @property
    def id(self) -> int:
        if self.snapshot is None:
            return 0
        return self.snapshot.id

    @property
    def version(self) -> Version:
        return versions.version_of(self.snapshot, self.table.table_schema.id)

    @property
    def next_row_id(self) -> int:
        if self.snapshot is None:
            return 0
        return self.snapshot.next_row_id or 0

    @property
    def properties(self) -> dict[str, str]:
        """What the writer of the snapshot noted on it."""
        if self.snapshot is None:
            return {}
        return dict(self.snapshot.properties or {})

    @cached_property
    def cameras(self) -> set[str]:
        """The columns of pictures and of video."""
        blobs = {field.name for field in self.schema if field.type == pa.large_binary()}
        return blobs.difference(self.derivations)

    @property
    def picture_columns(self) -> set[str]:
        """The cameras, and the columns of bytes among the ordinary ones, in which other programs keep pictures."""
        return self.cameras.union(field.name for field in self.schema if field.type == pa.binary())

    @cached_property
    def derivations(self) -> dict[str, Derivation]:
        """Of the columns that `materialize` and `derive` have added."""
        return derivations_in(self.table.fields)

    @property
    def commits_by_catalog(self) -> bool:
        return sending.commits_by_catalog(self.table)

    @cached_property
    def _reader(self) -> Snapshot:
        return Snapshot(self.destination.location, self.snapshot, self.table.table_schema.id, self.table)

    @cached_property
    def contents(self) -> TableFiles:
        return TableFiles(self._reader)

    def staged_rows(self, file: DataFile, columns: Sequence[str]) -> pa.Table:
        """Those of a file that no snapshot names yet."""
        split = self._reader.split_of_files([file])
        with closing(stream_split(self._reader, split, columns)) as batches:
            return pa.Table.from_batches(batches)

    def has_columns_of(self, version: Version) -> bool:
        """Whether the two schemas differ at most in their options."""
        if version.schema_id == self.table.table_schema.id:
            return True
        earlier = self.call("read the schema of", partial(self.table.schema_manager.get_schema, version.schema_id))
        return earlier is not None and earlier.fields == self.table.fields

    def snapshot_path(self, snapshot_id: int) -> str:
        return self.table.snapshot_manager().get_snapshot_path(snapshot_id)

    def snapshot_by_id(self, snapshot_id: int) -> PaimonSnapshot | None:
        """None if it has expired."""
        return self.call("read the history of", partial(sending.read_snapshot, self.table, snapshot_id))

    def require_exclusive(self) -> None:
        if not self.commits_by_catalog:
            self.call("write to", partial(exclusive.require_support, self.table.file_io, self.table.table_path))

    def delete_quietly(self, paths: Sequence[str]) -> None:
        """For files that this process has made, and knows that no snapshot names."""
        if paths:
            self.tidy(partial(data_files.delete_files, self.table, paths))

    def tidy(self, call: Callable[[], None]) -> None:
        self.destination.tidy(call)
