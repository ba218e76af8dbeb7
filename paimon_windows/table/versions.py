"""Finds snapshots by id, tag or pin, and tells them apart when an id has been reused."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace

from .. import arguments
from ..digests import digest
from ..errors import MissingFileError, TableError
from . import tag_files
from .paimon import exclusive, snapshot_files, tables
from .paimon.types import PaimonSnapshot, PaimonTable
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


def version_of(snapshot: PaimonSnapshot | None, schema_id: int) -> Version:
    """A table to which nothing is committed yet has no snapshot, and gets the id 0."""
    if snapshot is None:
        return Version(0, schema_id, "empty")
    return Version(snapshot.id, schema_id, fingerprint(snapshot))


def fingerprint(snapshot: PaimonSnapshot) -> str:
    """Manifest lists have a UUID in their name, so this survives a copy of the table and no reuse of the id."""
    return digest(snapshot.id, snapshot.schema_id, snapshot.base_manifest_list, snapshot.delta_manifest_list)


def names_in(table: PaimonTable, folder: str, prefix: str) -> list[str]:
    """Of the files in a folder whose names start with `prefix`, the rest of each name."""
    if not table.file_io.exists(folder):
        return []
    names = [entry.base_name for entry in table.file_io.list_status(folder)]
    return sorted(name.removeprefix(prefix) for name in names if name.startswith(prefix))


def snapshot_ids(table: PaimonTable) -> list[int]:
    """Of those that have not expired, in order."""
    names = names_in(table, table.snapshot_manager().snapshot_dir, "snapshot-")
    return sorted(int(name) for name in names if name.isdigit())


def tags(table: PaimonTable) -> dict[str, PaimonSnapshot]:
    """The snapshot of each tag."""
    return {name: tag.trim_to_snapshot() for name, tag in tag_files.read_all(table).items()}


def newest(table: PaimonTable) -> PaimonSnapshot | None:
    """None while nothing is committed.

    Between finding a snapshot and reading it, another may come and `expire` may remove the first. pypaimon then misses
    the file, or has listed none at all, which it reports as a `RuntimeError`.
    """
    for _ in range(_TRIES - 1):
        with suppress(FileNotFoundError, RuntimeError):
            return table.snapshot_manager().get_latest_snapshot()
    return table.snapshot_manager().get_latest_snapshot()


def current_schema_id(table: PaimonTable, snapshot: PaimonSnapshot | None) -> int:
    """The snapshot may have come after `table` was opened, and with new columns."""
    if snapshot is None:
        return table.table_schema.id
    return max(table.table_schema.id, snapshot.schema_id)


def _unexpired(table: PaimonTable, snapshot_id: int) -> PaimonSnapshot | None:
    try:
        return table.snapshot_manager().get_snapshot_by_id(snapshot_id)
    except FileNotFoundError:
        return None


def latest(table: PaimonTable, location: Location) -> PaimonSnapshot:
    """As `newest`, for a table that must have a snapshot."""
    snapshot = newest(table)
    if snapshot is None:
        raise TableError(
            f"{location} is empty: nothing has been committed to it.", remedy="Write and commit rows first."
        )
    return snapshot


def by_tag(table: PaimonTable, location: Location, name: str) -> PaimonSnapshot:
    tag = tag_files.read(table, name)
    if tag is None:
        known = sorted(tag_files.newest_first(table))
        raise TableError(
            f"{location} has no tag {name!r}. Its tags: {arguments.listing(known)}.",
            remedy=arguments.nearest_or(name, known, "Name one of those, or make the tag with pin=."),
        )
    return tag.trim_to_snapshot()


def by_id(table: PaimonTable, location: Location, snapshot_id: int, expected: str | None = None) -> PaimonSnapshot:
    """The snapshot with that id, and that fingerprint if one is given. A tag that holds it will do."""

    def is_wanted(snapshot: PaimonSnapshot) -> bool:
        return snapshot.id == snapshot_id and expected in (None, fingerprint(snapshot))

    unexpired = _unexpired(table, snapshot_id)
    if unexpired is not None and is_wanted(unexpired):
        return unexpired
    last = latest(table, location)
    for snapshot in (last, *tags(table).values()):
        if is_wanted(snapshot):
            return snapshot
    if unexpired is not None:
        raise TableError(
            f"Snapshot {snapshot_id} of {location} holds other data: its fingerprint is {fingerprint(unexpired)[:12]}, "
            f"not {str(expected)[:12]}. This is another table, or it was rolled back or recreated.",
            remedy="Name the table that has this version.",
        )
    if snapshot_id > last.id:
        raise TableError(
            f"{location} has no snapshot {snapshot_id}: its latest is {last.id}. "
            "The id is from another table or branch, or the table was rolled back or recreated.",
            remedy="Name the table and the branch that have this version.",
        )
    raise Expired(
        f"Snapshot {snapshot_id} of {location} has expired, and no tag holds it; the latest is {last.id}.",
        remedy=(
            'A checkpoint holds its snapshot for 30 days, and Source(..., pin="name") keeps one until it is unpinned.'
        ),
    )


def by_pin(table: PaimonTable, location: Location, name: str) -> PaimonSnapshot | None:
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


def pin_at(table: PaimonTable, location: Location, name: str, snapshot: PaimonSnapshot) -> PaimonSnapshot:
    """Reads the tag, after creating it at that snapshot if it is missing."""
    if tag_files.read(table, name) is None:
        _create_pin(table, location, name, snapshot)
    return by_tag(table, location, name)


def _create_pin(table: PaimonTable, location: Location, name: str, snapshot: PaimonSnapshot) -> None:
    """Of several who try at once, one succeeds, and the others leave its tag alone."""
    properties = dict(snapshot.properties or {})
    properties[_PINNED_SCHEMA] = str(current_schema_id(table, snapshot))
    text = snapshot_files.to_json(replace(snapshot, properties=properties))
    is_made = exclusive.create(tables.storage_files(table), table.tag_manager().tag_path(name), text)
    if is_made:
        confirm_tag(table, location, name, snapshot)


def keep_beside_pin(table: PaimonTable, location: Location, pin: str, snapshot: PaimonSnapshot) -> None:
    """Tags another snapshot of a pinned run. All writers of that name write the same, so they may race."""
    name = f"{pin}-{snapshot.id}-{fingerprint(snapshot)[:8]}"
    if is_lasting_tag_of(table, pin, snapshot) or is_lasting_tag_of(table, name, snapshot):
        return
    tag_files.overwrite(table, name, snapshot)
    confirm_tag(table, location, name, snapshot)


def is_lasting_tag_of(table: PaimonTable, name: str, snapshot: PaimonSnapshot) -> bool:
    tag = tag_files.read(table, name)
    if tag is None or tag.tag_time_retained is not None:
        return False
    return fingerprint(tag) == fingerprint(snapshot)


def pinned_schema_id(snapshot: PaimonSnapshot) -> int:
    """The schema that was the latest when the pin was made. A tag that does not say has its snapshot's."""
    properties = snapshot.properties or {}
    return int(properties.get(_PINNED_SCHEMA, snapshot.schema_id))


def is_kept(table: PaimonTable, snapshot: PaimonSnapshot, apart_from: str | None = None) -> bool:
    """Whether the snapshot has not expired, or has a tag other than `apart_from`."""
    wanted = fingerprint(snapshot)
    unexpired = _unexpired(table, snapshot.id)
    if unexpired is not None and fingerprint(unexpired) == wanted:
        return True
    last = newest(table)  # which a catalog may keep itself, without a file
    if last is not None and fingerprint(last) == wanted:
        return True
    return any(fingerprint(tagged) == wanted for name, tagged in tags(table).items() if name != apart_from)


def confirm_tag(table: PaimonTable, location: Location, name: str, snapshot: PaimonSnapshot) -> None:
    """Takes a new tag back if it may have come too late.

    `expire` removes snapshots, then lists the tags, and then deletes files. So if the snapshot is still there after the
    tag was made, every `expire` that removes it will see the tag.
    """
    if not is_kept(table, snapshot, apart_from=name):
        table.file_io.delete_quietly(table.tag_manager().tag_path(name))
        raise expired_meanwhile(location, snapshot)


def expired_meanwhile(location: Location, snapshot: PaimonSnapshot) -> MissingFileError:
    return MissingFileError(
        f"Snapshot {snapshot.id} of {location} has expired or was rolled back since it was opened.",
        remedy='Open the table again. Source(..., pin="name") keeps a version from the start.',
    )
