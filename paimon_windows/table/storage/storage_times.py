"""When files were written, in seconds since 1970 by the storage's own clock. That of a robot may be years off."""

from __future__ import annotations

import uuid
from datetime import datetime
from typing import Any

from ..paimon.exclusive import PROBE


def time_of(status: Any) -> float:
    """From what pypaimon's `FileIO` says of a file."""
    if isinstance(status.mtime, datetime):
        return status.mtime.timestamp()
    return float(status.mtime)


def written_at(table: Any, path: str) -> float:
    return time_of(table.file_io.get_file_status(path))


def now(table: Any) -> float:
    """The time that the storage gives a new file."""
    probe = f"{table.table_path}/{PROBE}{uuid.uuid4()}"
    try:
        table.file_io.write_file(probe, "1", overwrite=True)
        return written_at(table, probe)
    finally:
        table.file_io.delete_quietly(probe)
