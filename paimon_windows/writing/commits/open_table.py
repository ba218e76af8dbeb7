"""A table at the version that a write builds on."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeVar

import pyarrow as pa

from ... import runtime
from ...errors import MissingFileError, StorageError, TableError
from ...table.paimon import data_files, exclusive
from ...table.scan.contents import Contents
from ...table.versions import Version, version_of
from .destination import Destination

T = TypeVar("T")

_TRIES = 5
_TIDY_SECONDS = 5.0


def despite_expiry(read: Callable[[], T]) -> T:
    """`read` starts from the latest version, whose files go missing if another comes and `expire` runs meanwhile."""
    for _ in range(_TRIES - 1):
        try:
            return read()
        except MissingFileError:
            continue
    return read()


class OpenTable:
    """`table` is pypaimon's. `snapshot` is None if nothing had been committed."""

    def __init__(self, destination: Destination, table: Any, snapshot: Any):
        from pypaimon.schema.data_types import PyarrowFieldParser

        self.destination = destination
        self.call = destination.call
        self.table = table
        self.snapshot = snapshot
        self.schema: pa.Schema = PyarrowFieldParser.from_paimon_schema(table.fields)
        self.options: dict[str, str] = table.table_schema.options
        self.videos = set(table.options.video_frame_fields())
        self.is_plain = not table.primary_keys and not table.partition_keys and table.options.bucket() == -1
        # Whether its rows have ids, by which a file can hold some columns of rows that others hold too.
        self.is_evolving = bool(table.options.data_evolution_enabled() and table.options.row_tracking_enabled())

    @classmethod
    def find(cls, destination: Destination) -> OpenTable | None:
        """The table as it is now, or None if one can be made there."""

        def opened() -> OpenTable | None:
            if (table := destination.find()) is None:
                return None
            snapshot = destination.call("look for", lambda: table.snapshot_manager().get_latest_snapshot())
            is_outdated = snapshot is not None and snapshot.schema_id > table.table_schema.id
            return cls(destination, destination.find() if is_outdated else table, snapshot)

        return despite_expiry(opened)

    @classmethod
    def open(cls, destination: Destination) -> OpenTable:
        if (table := cls.find(destination)) is None:
            destination.location.open()  # which says best what is there instead
            raise TableError(f"There is no table at {destination}.")
        return table

    def reopened(self) -> OpenTable:
        return OpenTable.open(self.destination)

    def __str__(self) -> str:
        return str(self.destination)

    @property
    def id(self) -> int:
        return int(self.snapshot.id) if self.snapshot else 0

    @property
    def version(self) -> Version:
        return version_of(self.snapshot, self.table.table_schema.id)

    @property
    def next_row_id(self) -> int:
        return int(self.snapshot.next_row_id or 0) if self.snapshot else 0

    @property
    def properties(self) -> dict[str, str]:
        """What the writer of the snapshot noted on it."""
        return dict(self.snapshot.properties or {}) if self.snapshot else {}

    @property
    def commits_by_catalog(self) -> bool:
        return bool(self.table.catalog_environment.supports_version_management)

    @cached_property
    def contents(self) -> Contents:
        return Contents(self.destination, self.table, self.snapshot)

    def snapshot_by_id(self, snapshot_id: int) -> Any:
        """None if it has expired."""
        try:
            return self.call(
                "read the history of", lambda: self.table.snapshot_manager().get_snapshot_by_id(snapshot_id)
            )
        except MissingFileError:
            return None

    def require_exclusive(self) -> None:
        if not self.commits_by_catalog:
            self.call("write to", lambda: exclusive.require_support(self.table.file_io, self.table.table_path))

    def delete_quietly(self, paths: list[str]) -> None:
        """For files that this process has made, and knows that no snapshot names."""
        self.tidy(lambda: data_files.delete_files(self.table, paths))

    def tidy(self, call: Callable[[], None]) -> None:
        """As far as the storage allows, and without holding up a Ctrl-C. What stays is left for `expire`."""
        if not runtime.is_any_stuck():
            with suppress(StorageError):
                self.call("tidy", call, _TIDY_SECONDS)
