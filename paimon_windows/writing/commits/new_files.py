"""Checks that the files of a commit are there, and that `expire` will leave them there.

`expire` commits before it deletes a leftover. A commit that was prepared before that has lost its snapshot number, and
one that is prepared afterwards builds on a snapshot that is a week younger than the leftover. So comparing two of the
storage's times keeps such a file out of every snapshot, however long a writer has slept.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from ... import runtime
from ...errors import MissingFileError
from ...table.paimon import data_files
from ...table.paimon.manifests import Prepared
from ...table.storage import storage_times
from . import ages
from .open_table import OpenTable, despite_expiry

_MOST_CHECKED_AGAIN = 64


def require_usable(base: OpenTable, prepared: Prepared, paths: Sequence[str], seen: dict[str, float]) -> None:
    """Before `prepared` is sent. `seen` keeps the files' times from one attempt of a commit to the next.

    To ask about many files again would make each attempt too slow to win against a robot that commits all the time.
    """
    if len(paths) <= _MOST_CHECKED_AGAIN:
        seen.clear()
    seen |= _times_of(base, [path for path in paths if path not in seen])
    times = {path: seen[path] for path in paths if path in seen}
    missing = [path for path in paths if path not in times]
    if missing:
        raise MissingFileError(
            f"{missing[0]} was removed before it could be committed to {base}, so nothing was changed.",
            remedy="Make the change again. If it recurs, let remove_orphan_files take only files that are a week old.",
        )

    oldest = min(times.values(), default=prepared.time)
    if base.snapshot is None or prepared.time - oldest <= ages.LONGEST_WAIT_SECONDS:
        return
    base_path = base.snapshot_path(base.id)
    base_time = _times_of(base, [base_path]).get(base_path)
    if base_time is not None and base_time - oldest > ages.LONGEST_WAIT_SECONDS:
        days = ages.LONGEST_WAIT_SECONDS // storage_times.DAY
        raise MissingFileError(
            f"The files for {base} were begun over {days} days ago, and `expire` may take them for leftovers, so "
            "nothing was changed.",
            remedy="Make the change again, with fewer episodes at a time.",
        )


def require_kept(base: OpenTable, prepared: Prepared) -> None:
    """After `prepared` has landed. Another program's clean-up knows nothing of the rule above."""
    missing = set(prepared.data_paths).difference(_times_of(base, prepared.data_paths))
    if not missing:
        return
    needed = missing & live_paths(base)  # a later change may have replaced the others
    if needed:
        raise MissingFileError(
            f"Snapshot {prepared.snapshot.id} of {base} has landed, but another program has removed its file "
            f"{min(needed)}.",
            remedy=(
                f"Roll the table back to snapshot {base.id}, as with pypaimon's rollback_to, and make the change "
                "again. Let remove_orphan_files take only files that are a week old."
            ),
        )


def live_paths(table: OpenTable) -> set[str]:
    """Of the data files in the latest version."""
    entries = despite_expiry(lambda: table.reopened().contents.entries)
    return {data_files.data_path(table.table, entry.file) for entry in entries}


def _times_of(table: OpenTable, paths: Sequence[str]) -> dict[str, float]:
    """When each was written, without those that are missing."""
    if not paths:
        return {}

    def time_of(path: str) -> float | None:
        try:
            return storage_times.written_at(table.table, path)
        except FileNotFoundError:
            return None

    threads = data_files.useful_threads(table.table)
    check = partial(runtime.each, time_of, paths, threads, "Checking the files", 0, timed=False)
    times = table.call("check the new files of", check)
    return {path: time for path, time in zip(paths, times, strict=True) if time is not None}
