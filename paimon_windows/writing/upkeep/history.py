"""A table's tags and holds: listing them, and taking one away."""

from __future__ import annotations

import re
import uuid
from contextlib import suppress
from functools import partial
from typing import Any

from ... import arguments
from ...errors import TableError
from ...table import tag_files, versions
from ...table.holds import is_hold, retained_seconds
from ...table.storage.location import plain_name
from ..appends import companions
from ..commits.open_table import OpenTable

# Beside `tag/`: the snapshots of tags that were taken away, from which `expire` learns what they held.
UNPINNED = "unpinned"
# The start of 2020. A hold from before that was written to a disk whose clock was unset, and lasts until it is renewed.
_BEFORE_ANY_HOLD = 1_577_836_800


def tags(table: OpenTable) -> dict[str, Any]:
    return table.call("list the tags of", lambda: versions.tags(table.table))


def holds(table: OpenTable) -> dict[str, float]:
    """When each hold of a checkpoint lapses, by the storage's clock."""

    def read() -> dict[str, float]:
        ends = {}
        for name in filter(is_hold, tag_files.newest_first(table.table)):
            with suppress(FileNotFoundError):  # it was removed meanwhile
                seconds = retained_seconds(table.table, name)
                written = tag_files.written_at(table.table, name)
                if seconds is not None and written > _BEFORE_ANY_HOLD:
                    ends[name] = written + seconds
        return ends

    return table.call("list the tags of", read)


def lapsed_holds(table: OpenTable, now: float) -> dict[str, Any]:
    """The snapshot of each."""
    names = {name for name, end in holds(table).items() if end < now}
    return {name: snapshot for name, snapshot in tags(table).items() if name in names} if names else {}


def unpinned(table: OpenTable) -> dict[str, Any]:
    """By the path of its note, the snapshot of each tag that was taken away since the last `expire`.

    It is None if a power cut has torn the note. The tag's files then go as leftovers.
    """
    from pypaimon.common.json_util import JSON
    from pypaimon.snapshot.snapshot import Snapshot

    folder = f"{table.table.table_path}/{UNPINNED}"
    notes: dict[str, Any] = {}
    for name in versions.names_in(table.table, folder, "snapshot-"):
        path = f"{folder}/snapshot-{name}"
        notes[path] = None
        with suppress(ValueError):
            notes[path] = JSON.from_json(table.table.file_io.read_file_utf8(path), Snapshot)
    return notes


def with_companions(frames: OpenTable) -> dict[str, OpenTable]:
    """By kind, with the frames first."""
    found = {kind: companions.find(frames, kind) for kind in companions.named_by(frames)}
    found |= {f"topic {topic}": table for topic, table in companions.streams(frames).items()}
    return {"frames": frames} | {kind: table for kind, table in found.items() if table is not None}


def unpin(frames: OpenTable, name: str) -> list[str]:
    """Takes away that tag, and those that `refresh()` has added to it, from a table and its companions."""
    pattern = re.compile(re.escape(plain_name("The pin", name)) + r"(-\d+-[0-9a-f]{8})?")
    meant: list[tuple[OpenTable, str, Any]] = []
    for table in with_companions(frames).values():
        # A pin may be called "checkpoint", and the holds are none of its tags.
        others_holds = holds(table).keys() - {name}
        for each, snapshot in tags(table).items():
            if pattern.fullmatch(each) and each not in others_holds:
                meant.append((table, each, snapshot))
    if not meant:
        known = tags(frames)
        raise TableError(
            f"{frames} has no tag {name!r}. Its tags: {arguments.listing(known)}.{arguments.suggestion(name, known)}"
        )
    for table, each, snapshot in meant:
        table.call("take a tag from", partial(_take_away, table.table, each, snapshot))
    return sorted({each for _, each, _ in meant})


def _take_away(table: Any, name: str, snapshot: Any) -> None:
    from pypaimon.common.json_util import JSON

    table.file_io.try_to_write_atomic(f"{table.table_path}/{UNPINNED}/snapshot-{uuid.uuid4()}", JSON.to_json(snapshot))
    table.file_io.delete(table.tag_manager().tag_path(name))
