"""The files in a table's `tag/` folder, which others may make, rewrite or remove at any moment."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from .storage import durability, storage_times
from .storage.location import local_path

_PREFIX = "tag-"
_READS = 3


def read(table: Any, name: str) -> Any:
    """pypaimon's `Tag`, or None if there is none."""
    manager = table.tag_manager()
    try:
        for _ in range(_READS - 1):
            # A remote file's size and its bytes come in two requests, and a renewal may fall between them.
            with suppress(json.JSONDecodeError):
                return manager.get(name)
        return manager.get(name)
    except FileNotFoundError:
        return None


def newest_first(table: Any) -> list[str]:
    """The tags' names. pypaimon's own listing trips over temporary files."""
    entries = table.file_io.list_status(table.tag_manager().tag_directory())
    tags = [entry for entry in entries if entry.base_name.startswith(_PREFIX)]
    return [entry.base_name.removeprefix(_PREFIX) for entry in sorted(tags, key=storage_times.time_of, reverse=True)]


def written_at(table: Any, name: str) -> float:
    """In seconds since 1970, by the storage's clock."""
    return storage_times.written_at(table, table.tag_manager().tag_path(name))


def overwrite(table: Any, name: str, tag: Any) -> None:
    """A reader finds the old file or the new one, and never a part or none."""
    from pypaimon.common.json_util import JSON

    uri = table.tag_manager().tag_path(name)
    text = JSON.to_json(tag)
    local = local_path(uri)
    if local is None:  # an object appears whole
        table.file_io.overwrite_file_utf8(uri, text)
        return
    durability.replace(Path(local), text)
