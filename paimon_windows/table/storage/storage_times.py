"""When files were written, in seconds since 1970 by the storage's own clock. That of a robot may be years off."""

from __future__ import annotations

import uuid
from datetime import datetime

from ..paimon.exclusive import PROBE
from ..paimon.types import FileStatus, PaimonTable

DAY = 86400


def time_of(status: FileStatus) -> float:
    if isinstance(status.mtime, datetime):
        return status.mtime.timestamp()
    return float(status.mtime)


def written_at(table: PaimonTable, path: str) -> float:
    return time_of(table.file_io.get_file_status(path))


def now(table: PaimonTable) -> float:
    """The time that the storage gives a new file."""
    probe = f"{table.table_path}/{PROBE}{uuid.uuid4()}"
    try:
        table.file_io.write_file(probe, "1", overwrite=True)
        return written_at(table, probe)
    finally:
        table.file_io.delete_quietly(probe)
