"""Finds snapshots by id, tag or pin, and tells them apart when an id has been reused."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from .. import arguments
from ..digests import digest
from ..errors import MissingFileError, TableError
from . import tag_files
from .paimon import exclusive, reading
from .storage.location import Location

# In the properties of a pin's tag. A change of columns makes no snapshot, so the snapshot's own schema may be older.
_PINNED_SCHEMA = "paimon-windows.pinned-schema"
_TRIES = 5


class Expired(TableError):
    """The table had that snapshot once."""


@dataclass(frozen=True)
class Version:
    """The rows of one snapshot, under the column names and types of one schema."""

    snapshot_id: int
    schema_id: int
    fingerprint: str


def version_of(snapshot: Any, schema_id: int) -> Version:
    """A table to which nothing is committed yet has no snapshot, and gets the id 0."""
    return (
        Version(0, schema_id, "empty") if snapshot is None else Version(snapshot.id, schema_id, fingerprint(snapshot))
    )


def fingerprint(snapshot: Any) -> str:
    """Manifest lists have a UUID in their name, so this survives a copy of the table and no reuse of the id."""
    return digest(snapshot.id, snapshot.schema_id, snapshot.base_manifest_list, snapshot.delta_manifest_list)


def names_in(table: Any, folder: str, prefix: str) -> list[str]:
    entries = table.file_io.list_status(folder) if table.file_io.exists(folder) else []
    return sorted(entry.base_name.removeprefix(prefix) for entry in entries if entry.base_name.startswith(prefix))


def snapshot_ids(table: Any) -> list[int]:
    """Of those that have not expired, in order."""
    names = names_in(table, table.snapshot_manager().snapshot_dir, "snapshot-")
    return sorted(int(name) for name in names if name.isdigit())


def tags(table: Any) -> dict[str, Any]:
    """The snapshot of each tag."""
    found = {name: tag_files.read(table, name) for name in sorted(tag_files.newest_first(table))}
    return {name: tag.trim_to_snapshot() for name, tag in found.items() if tag is not None}


def newest(table: Any) -> Any:
    """None while nothing is committed.

    Between finding a snapshot and reading it, another may come and `expire` may remove the first. pypaimon then misses
    the file, or has listed none at all, which it reports as a `RuntimeError`.
    """
    for _ in range(_TRIES - 1):
        with suppress(FileNotFoundError, RuntimeError):
            return table.snapshot_manager().get_latest_snapshot()
    return table.snapshot_manager().get_latest_snapshot()


def current_schema_id(table: Any, snapshot: Any) -> int:
    """The snapshot may have come after `table` was opened, and with new columns."""
    return int(max(table.table_schema.id, snapshot.schema_id if snapshot else 0))


def _live(table: Any, snapshot_id: int) -> Any:
    with suppress(FileNotFoundError):
        return table.snapshot_manager().get_snapshot_by_id(snapshot_id)
    return None


def latest(table: Any, location: Location) -> Any:
    snapshot = newest(table)
    if snapshot is None:
        raise TableError(
            f"{location} is empty: nothing has been committed to it.", remedy="Write and commit rows first."
        )
    return snapshot


def by_tag(table: Any, location: Location, name: str) -> Any:
    tag = tag_files.read(table, name)
    if tag is None:
        known = tags(table)
        raise TableError(
            f"{location} has no tag {name!r}. Its tags: {arguments.listing(known)}.{arguments.suggestion(name, known)}"
        )
    return tag.trim_to_snapshot()


def by_id(table: Any, location: Location, snapshot_id: int, expected: str | None = None) -> Any:
    """The snapshot with that id, and that fingerprint if one is given. A tag that holds it will do."""
    live = _live(table, snapshot_id)
    if live is not None and expected in (None, fingerprint(live)):
        return live
    last = latest(table, location)
    for snapshot in (last, *tags(table).values()):
        if snapshot.id == snapshot_id and expected in (None, fingerprint(snapshot)):
            return snapshot
    if live is not None:
        raise TableError(
            f"Snapshot {snapshot_id} of {location} holds other data: its fingerprint is {fingerprint(live)[:12]}, "
            f"not {str(expected)[:12]}. This is another table, or it was rolled back or recreated."
        )
    if snapshot_id > last.id:
        raise TableError(
            f"{location} has no snapshot {snapshot_id}: its latest is {last.id}. "
            "The id is from another table or branch, or the table was rolled back or recreated."
        )
    raise Expired(
        f"Snapshot {snapshot_id} of {location} has expired, and no tag holds it; the latest is {last.id}. A checkpoint "
        'holds its snapshot for 30 days, and Source(..., pin="name") keeps one until it is unpinned.'
    )


def by_pin(table: Any, location: Location, name: str) -> Any:
    """Reads the tag, after creating it at the latest snapshot if it is missing. None if the table has none yet."""
    for tries_left in reversed(range(_TRIES)):
        if tag_files.read(table, name) is not None:
            break
        snapshot = newest(table)
        if snapshot is None:
            return None
        try:
            _create_pin(table, location, name, snapshot)
        except MissingFileError:  # another commit has come, and `expire` after it
            if not tries_left:
                raise
    return by_tag(table, location, name)


def _create_pin(table: Any, location: Location, name: str, snapshot: Any) -> None:
    """Of several who try at once, one succeeds, and the others leave its tag alone."""
    from pypaimon.common.json_util import JSON

    schema_id = current_schema_id(table, snapshot)
    pinned = replace(snapshot, properties={**(snapshot.properties or {}), _PINNED_SCHEMA: str(schema_id)})
    if exclusive.create(reading.storage_files(table), table.tag_manager().tag_path(name), JSON.to_json(pinned)):
        confirm_tag(table, location, name, snapshot)


def keep_beside_pin(table: Any, location: Location, pin: str, snapshot: Any) -> None:
    """Tags another snapshot of a pinned run. All writers of that name write the same, so they may race."""
    name = f"{pin}-{snapshot.id}-{fingerprint(snapshot)[:8]}"
    if not (is_lasting_tag_of(table, pin, snapshot) or is_lasting_tag_of(table, name, snapshot)):
        tag_files.overwrite(table, name, snapshot)
        confirm_tag(table, location, name, snapshot)


def is_lasting_tag_of(table: Any, name: str, snapshot: Any) -> bool:
    tag = tag_files.read(table, name)
    return tag is not None and tag.tag_time_retained is None and fingerprint(tag) == fingerprint(snapshot)


def pinned_schema_id(snapshot: Any) -> int:
    """The schema that was the latest when the pin was made. A tag that does not say has its snapshot's."""
    return int((snapshot.properties or {}).get(_PINNED_SCHEMA, snapshot.schema_id))


def is_kept(table: Any, snapshot: Any, apart_from: str | None = None) -> bool:
    """Whether the snapshot has not expired, or has a tag other than `apart_from`."""
    wanted = fingerprint(snapshot)
    live = _live(table, snapshot.id)
    if live is not None and fingerprint(live) == wanted:
        return True
    # A catalog may keep the latest snapshot itself, without a file.
    holders = [newest(table), *(each for name, each in tags(table).items() if name != apart_from)]
    return wanted in map(fingerprint, filter(None, holders))


def confirm_tag(table: Any, location: Location, name: str, snapshot: Any) -> None:
    """Takes a new tag back if it may have come too late.

    `expire` removes snapshots, then lists the tags, and then deletes files. So if the snapshot is still there after the
    tag was made, every `expire` that removes it will see the tag.
    """
    if not is_kept(table, snapshot, apart_from=name):
        table.file_io.delete_quietly(table.tag_manager().tag_path(name))
        raise expired_meanwhile(location, snapshot)


def expired_meanwhile(location: Location, snapshot: Any) -> MissingFileError:
    return MissingFileError(f"Snapshot {snapshot.id} of {location} has expired or was rolled back since it was opened.")
