"""A table that is about to be written to: what it holds, and whether anyone else has written since."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from ..errors import TableError
from ..table.snapshot import Snapshot
from .destination import Destination

_ROW_BYTES = 4096  # a guess, which only sizes the batches


class OpenTable:
    """A table as it was when it was opened. `snapshot` is None if nothing had been committed."""

    def __init__(self, destination: Destination, table: Any, snapshot: Any):
        from pypaimon.schema.data_types import PyarrowFieldParser

        self.destination = destination
        self.table = table
        self.snapshot = snapshot
        self.schema: pa.Schema = PyarrowFieldParser.from_paimon_schema(table.fields)
        self.options: dict[str, str] = table.table_schema.options
        self.comment: str | None = table.table_schema.comment
        self.videos = set(table.options.video_frame_fields())
        self.is_plain = not table.primary_keys and not table.partition_keys and table.options.bucket() == -1

    @classmethod
    def find(cls, destination: Destination) -> OpenTable | None:
        """The table as it is now, or None if one can be made there."""
        table = destination.find()
        with destination.access("look for"):
            return None if table is None else cls(destination, table, table.snapshot_manager().get_latest_snapshot())

    @classmethod
    def create(
        cls, destination: Destination, schema: pa.Schema, options: Mapping[str, str], comment: str | None = None
    ) -> OpenTable:
        return cls(destination, destination.create(schema, options, comment), None)

    @property
    def properties(self) -> dict[str, str]:
        """What the writer of the snapshot noted on it."""
        return dict(self.snapshot.properties or {}) if self.snapshot else {}

    def one_commit_earlier(self) -> OpenTable:
        with self.destination.access("read the history of"):
            earlier = self.table.snapshot_manager().get_snapshot_by_id(self.snapshot.id - 1)
        if earlier is None and self.snapshot.id > 1:
            raise TableError(f"Snapshot {self.snapshot.id - 1} of {self.destination} has expired. Import a new table.")
        return OpenTable(self.destination, self.table, earlier)

    def is_unchanged(self) -> bool:
        """Whether nobody has since committed to it, altered it, or made it anew."""
        now = OpenTable.find(self.destination)
        return now is not None and now._version() == self._version()

    def next_committer(self) -> str | None:
        """Who has made the snapshot after this one, if there is one by now."""
        with self.destination.access("read the history of"):
            snapshots, wanted = self.table.snapshot_manager(), self.snapshot.id + 1 if self.snapshot else 1
            if (latest := snapshots.get_latest_snapshot()) is None or latest.id < wanted:
                return None
            return str((latest if latest.id == wanted else snapshots.get_snapshot_by_id(wanted)).commit_user)

    def overtaken(self) -> TableError:
        return TableError(
            f"Something else has written to {self.destination} during the import, so no frames were added. Run one "
            "import into a table at a time."
        )

    def _version(self) -> tuple[Any, ...]:
        schema = self.table.table_schema
        # A REST catalog gives its tables ids, and their schemas the time at which they were asked for.
        birth = self.table.catalog_environment.uuid or schema.time_millis
        return schema.id, birth, self.snapshot and self.snapshot.delta_manifest_list

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        if self.snapshot is not None:
            columns = columns or self.schema.names
            version = Snapshot(self.destination.location, self.snapshot, self.table.table_schema.id)
            for split in version.plan(columns):
                yield from version.read(split, columns, _ROW_BYTES)
