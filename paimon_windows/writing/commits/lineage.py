"""Which snapshots the latest one stems from, and who wrote those that have expired.

A slow writer can create a snapshot under a number that `expire` has freed meanwhile. Such a *stray* is no version of
the table. Its writer removes it, unless it is killed first.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from ... import runtime
from ...errors import MissingFileError
from ...table import versions
from ...table.notes import Notes, writers_of
from ...table.paimon import data_files, exclusive, sending
from ...table.paimon.types import PaimonSnapshot, PaimonTable
from ...table.storage import storage_times
from ...table.versions import Version
from .open_table import OpenTable

# Beside `snapshot/`. Each file has a line for each snapshot that one `expire` has removed: its id and its writer.
EXPIRED = "expired"
_PREFIX = "writers-1-"  # with the format's version. The first and the last id follow
_SPAN = re.compile(r"(\d+)-(\d+)")


def _read_snapshots(table: OpenTable, snapshot_ids: Sequence[int]) -> dict[int, PaimonSnapshot]:
    """By their ids, those that are there."""

    def read_one(snapshot_id: int) -> PaimonSnapshot | None:
        runtime.check()
        return sending.read_snapshot(table.table, snapshot_id)

    threads = data_files.useful_threads(table.table)
    read_all = partial(runtime.each, read_one, snapshot_ids, threads, "Reading the versions", 0, timed=False)
    read = table.call("read the history of", read_all)
    return {snapshot.id: snapshot for snapshot in read if snapshot is not None}


def snapshots(table: OpenTable) -> tuple[list[PaimonSnapshot], list[PaimonSnapshot]]:
    """The versions that have not expired, the oldest first, and the strays."""
    listed = _read_snapshots(table, table.call("list the versions of", partial(versions.snapshot_ids, table.table)))
    if not listed:
        return [], []

    earliest = table.call("list the versions of", partial(_earliest_hint, table.table))
    line = [listed.pop(max(listed))]
    while True:
        parent_id = line[-1].id - 1
        # A listing may miss a snapshot that is made while it runs.
        parent = listed.get(parent_id) or table.snapshot_by_id(parent_id)
        if parent is None or not _is_parent(table, parent, line[-1], earliest):
            return line[::-1], list(listed.values())
        listed.pop(parent_id, None)
        line.append(parent)


def known_notes_since(table: OpenTable, base: Version) -> tuple[list[Notes], bool]:
    """The notes of this library's commits after `base`, up to this version, as far as they have not expired.

    Also whether those are all that has happened to the table since.
    """
    if table.version.fingerprint == base.fingerprint:
        return [], True
    if table.snapshot is None or table.id <= base.snapshot_id:  # it was rolled back, or made anew
        return [], False

    first_id = max(base.snapshot_id, 1)
    line = _read_snapshots(table, range(first_id, table.id))
    line[table.id] = table.snapshot
    is_complete = True
    since: list[Notes] = []
    later = None
    for snapshot_id in range(table.id, first_id - 1, -1):
        snapshot = line.get(snapshot_id)
        if snapshot is None or (later is not None and _is_known_stray(snapshot, later)):
            return since, False
        later = snapshot
        if snapshot_id == base.snapshot_id:
            return since, is_complete and versions.fingerprint(snapshot) == base.fingerprint
        notes = Notes.of(snapshot)
        if notes is None:
            is_complete = False
        else:
            since.append(notes)
    return since, is_complete


def notes_since(table: OpenTable, base: Version) -> list[Notes] | None:
    """Those of all commits after `base`. None if one has expired, or is another program's."""
    since, is_complete = known_notes_since(table, base)
    if not is_complete:
        return None
    return since


def _is_known_stray(older: PaimonSnapshot, newer: PaimonSnapshot) -> bool:
    """Whether `newer` says that the snapshot before it was another. Only our own commits leave strays."""
    writers = writers_of(newer)
    if not writers or not writers_of(older):
        return False
    return older.commit_user not in writers[1:2]


def _is_parent(table: OpenTable, older: PaimonSnapshot, newer: PaimonSnapshot, earliest: int) -> bool:
    if not writers_of(older) or writers_of(newer):
        return not _is_known_stray(older, newer)
    if newer.id != earliest:
        return True

    # The hint alone proves nothing, as pypaimon's rollback leaves it too high. But a stray is the later file.
    def written_at(snapshot: PaimonSnapshot) -> float:
        path = table.snapshot_path(snapshot.id)
        return table.call("list the versions of", partial(storage_times.written_at, table.table, path))

    try:
        return written_at(older) <= written_at(newer)
    except MissingFileError:
        return False


def _earliest_hint(table: PaimonTable) -> int:
    """The oldest snapshot that the last expiry has kept, or 0."""
    path = f"{table.snapshot_manager().snapshot_dir}/EARLIEST"
    with suppress(FileNotFoundError, ValueError):  # it is empty while it is being written
        return int(table.file_io.read_file_utf8(path))
    return 0


def note_expired(table: OpenTable, expired: Sequence[PaimonSnapshot]) -> None:
    """Before they are removed, so that a writer whose answer was lost can still learn whether its commit landed."""
    path = f"{table.table.table_path}/{EXPIRED}/{_PREFIX}{expired[0].id}-{expired[-1].id}"
    text = "".join(f"{snapshot.id} {snapshot.commit_user}\n" for snapshot in expired)
    table.call("expire", partial(exclusive.create, table.table.file_io, path, text))


def writers_of_expired(table: OpenTable, snapshot_id: int) -> set[str]:
    """Empty if another program has expired that snapshot. There are several only after a rollback."""
    folder = f"{table.table.table_path}/{EXPIRED}"

    def read() -> set[str]:
        found = set()
        for name in versions.names_in(table.table, folder, _PREFIX):
            span = _SPAN.fullmatch(name)
            if span and int(span[1]) <= snapshot_id <= int(span[2]):
                text = table.table.file_io.read_file_utf8(f"{folder}/{_PREFIX}{name}")
                found.update(re.findall(rf"^{snapshot_id} (.*)$", text, re.MULTILINE))
        return found

    return table.call("read the history of", read)
