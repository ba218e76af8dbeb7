"""One change, committed exactly once, however many writers race with it and whichever answers get lost."""

from __future__ import annotations

import random
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from ...errors import MissingFileError, StorageError
from ...table.notes import Notes, naming_writer
from ...table.paimon import manifests, sending
from ...table.paimon.manifests import Change, Prepared
from ...table.storage import durability
from . import new_files
from .destination import Destination
from .open_table import OpenTable
from .outcome import UnknownOutcome, has_landed

_TRIES = 3
_FIRST_PAUSE_SECONDS = 0.02
_LONGEST_PAUSE_SECONDS = 1.0
_jitter = random.SystemRandom()  # so that the user's own draws stay as they are

Plan = Callable[[OpenTable], Change | None]


class Sent(NamedTuple):
    base: OpenTable  # the version that it builds on
    prepared: Prepared

    @property
    def episodes(self) -> set[int]:
        """Those that it adds or changes."""
        notes = Notes.of(self.prepared.snapshot) or Notes()
        return notes.touched


class Commit:
    """If `run` fails while `may_have_landed`, running it again finds out, and never commits the change twice.

    Args:
        sent: What an earlier one has sent, perhaps in another process.
        before_sending: Gets each snapshot before the storage does. All that it got earlier have lost.
    """

    def __init__(
        self,
        destination: Destination,
        sent: Sent | None = None,
        before_sending: Callable[[Sent], None] = lambda sent: None,
    ):
        self._destination = destination
        self._sent = sent
        self._before_sending = before_sending
        self._file_times: dict[str, float] = {}
        self._is_synced = False  # whether the storage has confirmed that very snapshot, which is on the disk then

    @property
    def may_have_landed(self) -> bool:
        """Also once it is known to have."""
        return self._sent is not None

    @property
    def staged_paths(self) -> list[str]:
        """Of the staged files that are in use if it has landed."""
        if self._sent is None:
            return []
        return self._sent.prepared.data_paths

    def settle(self) -> OpenTable | None:
        """For one that `may_have_landed`: the table right after it, or None if it never will land."""
        assert self._sent is not None
        base, sent = self._sent
        if self._lands_late(base, sent):
            return self._after(base, sent)
        self._withdraw(base, sent)
        self._file_times = {}
        return None

    def run(self, plan: Plan, table: OpenTable | None = None) -> OpenTable:
        """The table right after the change. `plan` makes that from the latest version, or None if none is needed.

        `table` is the latest version, if it has just been opened.
        """
        if self._sent is not None:
            after = self.settle()
            if after is not None:
                return after
            table = None

        longest_pause = _FIRST_PAUSE_SECONDS
        while True:
            base, prepared = _planned(plan, table or OpenTable.open(self._destination))
            if prepared is None:
                return base
            new_files.require_usable(base, prepared, prepared.data_paths, self._file_times)
            self._before_sending(Sent(base, prepared))
            self._sent = Sent(base, prepared)
            if self._lands(base, prepared):
                return self._after(base, prepared)

            self._withdraw(base, prepared)
            table = None
            time.sleep(_jitter.uniform(0, longest_pause))
            longest_pause = min(2 * longest_pause, _LONGEST_PAUSE_SECONDS)

    def _lands_late(self, base: OpenTable, prepared: Prepared) -> bool:
        """For a snapshot that an earlier call has sent. Any time may have passed."""
        outcome = has_landed(base, prepared, is_made=False)
        if outcome is not None:
            return outcome
        try:
            new_files.require_usable(base, prepared, [*prepared.data_paths, *prepared.paths], seen={})
        except MissingFileError:
            # They also go missing if it has just landed, and was replaced and expired at once.
            outcome = has_landed(base, prepared, is_made=False)
            if outcome is not None:
                return outcome
            self._sent = None
            raise
        return self._lands(base, prepared)

    def _lands(self, base: OpenTable, prepared: Prepared) -> bool:
        """Sends the same snapshot until it is known who has its number."""
        cause = f"{base} neither took snapshot {prepared.snapshot.id} nor has another of that number."
        remedy = ""
        may_be_free = True
        for attempt in range(_TRIES):
            time.sleep(0.1 * attempt)
            started = time.monotonic()
            is_made = False
            try:
                if may_be_free:
                    is_made = base.call("commit to", partial(_send, base, prepared))
            except StorageError as error:
                cause = error.cause
                remedy = error.remedy
            self._is_synced = is_made

            try:
                outcome = has_landed(base, prepared, is_made)
            except UnknownOutcome:
                raise
            except StorageError as error:
                cause = error.cause
                remedy = error.remedy
                may_be_free = False  # if it has landed and expired, sending it again would make it look alive
            else:
                if outcome and is_made and not base.commits_by_catalog:
                    _hint(base, prepared.snapshot.id)
                if outcome is not None:
                    return outcome
                may_be_free = True
            if time.monotonic() - started > self._destination.location.timeout:
                break
        raise StorageError(
            f"{cause} The change may have landed all the same.",
            remedy=f"`paimon-windows history` shows whether it has. {remedy}".strip(),
        )

    def _after(self, base: OpenTable, prepared: Prepared) -> OpenTable:
        if not self._is_synced and not base.commits_by_catalog:
            # The request that made the snapshot has failed, perhaps before its own sync.
            base.call("commit to", partial(durability.sync_folder, base.table.snapshot_manager().snapshot_dir))
        new_files.require_kept(base, prepared)
        after = OpenTable(self._destination, base.table, prepared.snapshot)
        after.remember()
        return after

    def _withdraw(self, base: OpenTable, prepared: Prepared) -> None:
        """For a snapshot that is known not to have landed."""
        ours = prepared.snapshot
        paths = prepared.paths
        taken = base.snapshot_by_id(ours.id)
        is_stray = taken is not None and taken.commit_user == ours.commit_user
        if is_stray:
            paths = [base.snapshot_path(ours.id), *paths]
        self._sent = None
        base.delete_quietly(paths)


def _planned(plan: Plan, table: OpenTable) -> tuple[OpenTable, Prepared | None]:
    """Returns the version that it has planned from, which is a later one if `table` has expired meanwhile."""
    while True:
        try:
            change = plan(table)
            if change is None:
                return table, None
            return table, _prepare(table, change)
        except MissingFileError:
            latest = table.reopened()
            if latest.id == table.id:
                raise
            table = latest


def _prepare(table: OpenTable, change: Change) -> Prepared:
    user = uuid.uuid4().hex[-12:]  # of this attempt alone, so that a stray is never taken for the attempt after it
    change = replace(change, properties=change.properties | naming_writer(user, table.snapshot))
    return table.call("commit to", partial(manifests.prepare, table.table, table.snapshot, change, user))


def _send(table: OpenTable, prepared: Prepared) -> bool:
    return sending.send(table.table, table.snapshot, prepared)


def _hint(table: OpenTable, snapshot_id: int) -> None:
    """Saves readers a listing. They check it, so a stale one does no harm."""
    path = table.table.snapshot_manager().latest_file
    with suppress(StorageError):
        table.call("commit to", partial(table.table.file_io.write_file, path, str(snapshot_id), overwrite=True))
