"""Finds out whether a snapshot that was sent has become a version of the table, however long ago that was."""

from __future__ import annotations

from ...errors import MissingFileError
from ...table import versions
from ...table.notes import writers_of
from ...table.paimon.manifests import Prepared
from ...table.paimon.types import PaimonSnapshot
from . import lineage, new_files
from .open_table import OpenTable


class UnknownOutcome(MissingFileError):
    """Nothing is left that could tell. The commit's files may be in use, so they are neither deleted nor sent again."""


def has_landed(base: OpenTable, prepared: Prepared, is_made: bool) -> bool | None:
    """None if nobody has committed since `base`. `is_made` says that the storage has just taken the snapshot."""
    ours = prepared.snapshot
    if is_made and base.commits_by_catalog:
        return True
    taken: PaimonSnapshot | None = ours
    if not is_made:
        taken = base.snapshot_by_id(ours.id)
    # Snapshots expire from the oldest on. So while the base is there, the one after it is no stray.
    if taken is not None and _is_still_there(base):
        return taken.commit_user == ours.commit_user

    latest = _latest(base)
    if latest.version.fingerprint == base.version.fingerprint:
        return None
    if latest.id < ours.id:  # the table was rolled back, or made anew
        return False
    for ask in (_ask_latest, _ask_oldest_since, _ask_expired):
        answer = ask(latest, ours)
        if answer is not None:
            return answer
    if new_files.live_paths(latest).intersection(prepared.data_paths):
        return True
    raise UnknownOutcome(
        f"It is unknown whether snapshot {ours.id} of {base} was this change: the storage's answer was lost, and "
        "another program has expired that snapshot since.",
        remedy="Look at the table, and make the change again if it lacks it.",
    )


def _is_still_there(base: OpenTable) -> bool:
    stored = base.snapshot_by_id(base.id)
    return stored is not None and versions.fingerprint(stored) == base.version.fingerprint


def _latest(base: OpenTable) -> OpenTable:
    """By a listing, since an outdated hint may point to a stray."""
    while True:
        hinted = base.reopened()
        if hinted.commits_by_catalog:
            return hinted
        listed = base.call("list the versions of", lambda: versions.snapshot_ids(base.table))
        highest = max(listed, default=0)
        if highest <= hinted.id:
            return hinted
        snapshot = base.snapshot_by_id(highest)
        if snapshot is not None:
            return OpenTable(base.destination, hinted.table, snapshot)


def _ask(later: PaimonSnapshot, ours: PaimonSnapshot) -> bool | None:
    """Whether `ours` has landed, by the writers that a later version names. None if they do not reach back so far."""
    writers = writers_of(later) or [later.commit_user]
    if ours.commit_user in writers:
        return True
    if later.id - ours.id < len(writers):
        return False
    return None


def _ask_latest(latest: OpenTable, ours: PaimonSnapshot) -> bool | None:
    assert latest.snapshot is not None
    return _ask(latest.snapshot, ours)


def _ask_oldest_since(latest: OpenTable, ours: PaimonSnapshot) -> bool | None:
    line, _ = lineage.snapshots(latest)
    since = [snapshot for snapshot in line if snapshot.id >= ours.id]
    if not since:
        return None
    return _ask(since[0], ours)


def _ask_expired(latest: OpenTable, ours: PaimonSnapshot) -> bool | None:
    writers = lineage.writers_of_expired(latest, ours.id)
    if not writers:
        return None
    return writers == {ours.commit_user}
