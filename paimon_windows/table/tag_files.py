"""The files in a table's `tag/` folder, which others may make, rewrite or remove at any moment."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path

from .paimon import snapshot_files
from .paimon.types import PaimonSnapshot, PaimonTable, PaimonTag
from .storage import durability, storage_times
from .storage.names import local_path

_PREFIX = "tag-"
_READS = 3


def read(table: PaimonTable, name: str) -> PaimonTag | None:
    """None if there is no such tag."""
    manager = table.tag_manager()
    try:
        for _ in range(_READS - 1):
            # A remote file's size and its bytes come in two requests, and a renewal may fall between them.
            with suppress(json.JSONDecodeError):
                return manager.get(name)
        return manager.get(name)
    except FileNotFoundError:
        return None


def read_all(table: PaimonTable) -> dict[str, PaimonTag]:
    """In the order of their names."""
    tags = {}
    for name in sorted(newest_first(table)):
        tag = read(table, name)
        if tag is not None:  # unless it was removed meanwhile
            tags[name] = tag
    return tags


def newest_first(table: PaimonTable) -> list[str]:
    """The tags' names. pypaimon's own listing trips over temporary files."""
    entries = table.file_io.list_status(table.tag_manager().tag_directory())
    tags = [entry for entry in entries if entry.base_name.startswith(_PREFIX)]
    tags.sort(key=storage_times.time_of, reverse=True)
    return [entry.base_name.removeprefix(_PREFIX) for entry in tags]


def written_at(table: PaimonTable, name: str) -> float:
    """In seconds since 1970, by the storage's clock."""
    return storage_times.written_at(table, table.tag_manager().tag_path(name))


def overwrite(table: PaimonTable, name: str, tag: PaimonSnapshot) -> None:
    """A reader finds the old file or the new one, and never a part or none."""
    uri = table.tag_manager().tag_path(name)
    text = snapshot_files.to_json(tag)
    local = local_path(uri)
    if local is None:  # an object appears whole
        table.file_io.overwrite_file_utf8(uri, text)
    else:
        durability.replace(Path(local), text)
