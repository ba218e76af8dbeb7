"""Which snapshots the latest one stems from, and who wrote those that have expired.

A slow writer can create a snapshot under a number that `expire` has freed meanwhile. Such a *stray* is no version of
the table. Its writer removes it, unless it is killed first.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ... import runtime
from ...errors import MissingFileError
from ...table import versions
from ...table.notes import writers_of
from ...table.paimon import data_files, exclusive
from ...table.storage import storage_times
from .open_table import OpenTable

# Beside `snapshot/`. Each file has a line for each snapshot that one `expire` has removed: its id and its writer.
EXPIRED = "expired"
_PREFIX = "writers-1-"  # with the format's version. The first and the last id follow
_SPAN = re.compile(r"(\d+)-(\d+)")


def snapshots(table: OpenTable) -> tuple[list[Any], list[Any]]:
    """The versions that have not expired, the oldest first, and the strays."""
    numbers = table.call("list the versions of", lambda: versions.snapshot_ids(table.table))
    threads = data_files.useful_threads(table.table)
    read = runtime.each(table.snapshot_by_id, numbers, threads, "Reading the versions", 0, timed=False)
    listed = {snapshot.id: snapshot for snapshot in read if snapshot is not None}
    if not listed:
        return [], []

    earliest = table.call("list the versions of", lambda: _earliest_hint(table.table))
    line = [listed.pop(max(listed))]
    while True:
        number = line[-1].id - 1
        # A listing may miss a snapshot that is made while it runs.
        parent = listed.get(number) or table.snapshot_by_id(number)
        if parent is None or not _is_parent(table, parent, line[-1], earliest):
            return line[::-1], list(listed.values())
        listed.pop(number, None)
        line.append(parent)


def _is_parent(table: OpenTable, older: Any, newer: Any, earliest: int) -> bool:
    if not writers_of(older):  # only our own commits leave strays that can be told
        return True
    if writers := writers_of(newer):
        return older.commit_user in writers[1:2]
    if newer.id != earliest:
        return True
    # The hint alone proves nothing, as pypaimon's rollback leaves it too high. But a stray is the later file.
    paths = [table.table.snapshot_manager().get_snapshot_path(snapshot.id) for snapshot in (older, newer)]
    try:
        times = table.call(
            "list the versions of", lambda: [storage_times.written_at(table.table, path) for path in paths]
        )
    except MissingFileError:
        return False
    return times[0] <= times[1]


def _earliest_hint(table: Any) -> int:
    """The oldest snapshot that the last expiry has kept, or 0."""
    path = f"{table.snapshot_manager().snapshot_dir}/EARLIEST"
    with suppress(FileNotFoundError, ValueError):  # it is empty while it is being written
        return int(table.file_io.read_file_utf8(path))
    return 0


def note_expired(table: OpenTable, expired: Sequence[Any]) -> None:
    """Before they are removed, so that a writer whose answer was lost can still learn whether its commit landed."""
    path = f"{table.table.table_path}/{EXPIRED}/{_PREFIX}{expired[0].id}-{expired[-1].id}"
    text = "".join(f"{snapshot.id} {snapshot.commit_user}\n" for snapshot in expired)
    table.call("expire", lambda: exclusive.create(table.table.file_io, path, text))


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
