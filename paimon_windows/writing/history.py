"""A table's versions and tags: listing them, and taking a pin away."""

from __future__ import annotations

import re
import uuid
from typing import Any

from .. import arguments, tasks
from ..errors import TableError
from ..table import versions
from ..table.location import plain_name
from . import companions, internals
from .open_table import OpenTable

# Beside `tag/`: the snapshots of tags that were taken away, from which `expire` learns what they held.
UNPINNED = "unpinned"


def snapshots(table: OpenTable) -> list[Any]:
    """Those that have not expired, the oldest first."""
    numbers = table.call("list the versions of", lambda: versions.snapshot_ids(table.table))
    threads = internals.useful_threads(table.table)
    found = tasks.each(table.snapshot_by_id, numbers, threads, "Reading the versions", 0, timed=False)
    return [snapshot for snapshot in found if snapshot is not None]


def tags(table: OpenTable) -> dict[str, Any]:
    return table.call("list the tags of", lambda: versions.tags(table.table))


def with_companions(frames: OpenTable) -> dict[str, OpenTable]:
    """By kind, with the frames first."""
    found = {kind: companions.find(frames, kind) for kind in companions.named_by(frames)}
    found |= {f"topic {topic}": table for topic, table in companions.streams(frames).items()}
    return {"frames": frames} | {kind: table for kind, table in found.items() if table is not None}


def unpin(frames: OpenTable, name: str) -> list[str]:
    """Takes away that tag, and those that `refresh()` has added to it, from a table and its companions."""
    is_meant = re.compile(re.escape(plain_name("The pin", name)) + r"(-\d+-[0-9a-f]{8})?").fullmatch
    found = {table: tags(table) for table in with_companions(frames).values()}
    if not (names := sorted({each for known in found.values() for each in known if is_meant(each)})):
        known = found[frames]
        raise TableError(
            f"{frames} has no tag {name!r}. Its tags: {arguments.listing(known)}.{arguments.suggestion(name, known)}"
        )
    for table, known in found.items():
        for each in filter(is_meant, known):
            table.call("take a tag from", lambda: _take_away(table.table, each, known[each]))  # noqa: B023
    return names


def _take_away(table: Any, name: str, snapshot: Any) -> None:
    from pypaimon.common.json_util import JSON

    table.file_io.try_to_write_atomic(f"{table.table_path}/{UNPINNED}/snapshot-{uuid.uuid4()}", JSON.to_json(snapshot))
    table.file_io.delete(table.tag_manager().tag_path(name))
