"""What `OpenTable` has of `TableFiles`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...writing.commits.destination import Destination
from ..key_columns import EPISODE, FRAME
from ..paimon import data_files
from ..snapshot import Snapshot
from .files import TableFiles
from .groups import FileGroup

__all__ = ["EPISODE", "FRAME", "Contents", "FileGroup"]


class Contents(TableFiles):
    def __init__(self, destination: Destination, table: Any, snapshot: Any):
        super().__init__(Snapshot(destination.location, snapshot, table.table_schema.id, table))
        self._destination = destination

    def deletion_entries(self, deleted: Mapping[str, np.ndarray]) -> tuple[list[Any], list[Any]]:
        """The index entries to add and to remove, for the table to have those deleted rows."""
        if deleted.keys() == self.deleted.keys() and all(deleted[name] is self.deleted[name] for name in deleted):
            return [], []
        added = self._destination.call("write to", lambda: data_files.write_deletions(self._table, deleted))
        return added, [entry for entry in self.index_entries if entry.index_file.dv_ranges]
