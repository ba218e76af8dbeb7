"""Makes a table for a recording, or checks that an existing one can take it."""

from __future__ import annotations

import pyarrow as pa

from ...errors import TableError
from ...table.info import Info, info_options
from ..recording import Recording
from . import companions, fields
from .destination import Destination
from .open_table import OpenTable

# A table with this comment and no snapshot is one whose first write is under way, or was killed.
_COMMENT = "Imported by paimon-windows"
_OPTIONS = {
    "row-tracking.enabled": "true",
    "data-evolution.enabled": "true",
    "deletion-vectors.enabled": "true",
    "blob-as-descriptor": "true",
    "global-index.search-mode": "full",
    "vector.file.format": "parquet",
}


def options_for(destination: Destination, recording: Recording) -> dict[str, str]:
    """Those of a new table, apart from its info."""
    options = _OPTIONS | companions.naming(destination, companions.kinds_of(recording))
    if recording.videos:
        options[fields.VIDEOS] = ",".join(recording.videos)
    return options


def require_free_names(destination: Destination, recording: Recording) -> None:
    """For a table that was not there a moment ago. It must not take another's companions for its own."""
    for kind in companions.kinds_of(recording):
        place = companions.place_of(destination, kind)
        # Another writer may have come since, which makes the frames' table before the companions.
        if place.find() is not None and OpenTable.find(destination) is None:
            raise TableError(
                f"The import needs the name {place}, but such a table exists.",
                remedy=(
                    "If it is left from a table that you deleted, delete it too, with the others that begin with "
                    f"{destination.name}__. Or name another."
                ),
            )


def create_table(destination: Destination, recording: Recording, info: Info) -> OpenTable:
    """Another writer may be first, so check afterwards that the table fits."""
    require_free_names(destination, recording)
    options = options_for(destination, recording)
    if recording.has_info:
        options |= info_options(info)
    destination.create(pa.schema(fields.without_stored_frames(recording)), options, _COMMENT)
    return OpenTable.open(destination)


def require_fit(table: OpenTable, recording: Recording, may_extend: bool) -> None:
    is_unfinished = table.snapshot is None and table.table.table_schema.comment == _COMMENT
    if not may_extend and not is_unfinished:
        raise TableError(
            f"The table {table} already exists.", remedy="Add to it with --append (append=True), or name a new one."
        )
    fields.require_same_columns(table, recording)
    companions.require_same_kinds(table, recording)
