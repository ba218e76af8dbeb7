"""One change, committed exactly once, however many writers race with it and whichever answers get lost."""

from __future__ import annotations

import random
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ...errors import MissingFileError, StorageError
from ...table.notes import naming_writer
from ...table.paimon import exclusive, manifests
from ...table.paimon.manifests import Change, Prepared
from ...table.paimon.seals import sealed_json
from ...table.storage import durability
from . import new_files
from .destination import Destination
from .open_table import OpenTable
from .outcome import UnknownOutcome, has_landed

_TRIES = 3
_jitter = random.SystemRandom()  # so that the user's own draws stay as they are

Plan = Callable[[OpenTable], Change | None]


class Commit:
    """If `run` fails while `may_have_landed`, running it again finds out, and never commits the change twice."""

    def __init__(self, destination: Destination):
        self._destination = destination
        self._sent: tuple[OpenTable, Prepared] | None = None  # the version that it builds on, and the snapshot

    @property
    def may_have_landed(self) -> bool:
        """Also once it is known to have."""
        return self._sent is not None

    def run(self, plan: Plan, table: OpenTable | None = None) -> OpenTable:
        """The table right after the change. `plan` makes that from the latest version, or None if none is needed.

        `table` is the latest version, if it has just been opened.
        """
        if self._sent is not None:
            base, prepared = self._sent
            if self._lands_late(base, prepared):
                return self._after(base, prepared)
            self._withdraw(base, prepared)

        longest_pause = 0.02
        while True:
            base, planned = self._planned(plan, table or OpenTable.open(self._destination))
            if planned is None:
                return base
            new_files.require_usable(base, planned, planned.data_paths)
            self._sent = base, planned
            if self._lands(base, planned):
                return self._after(base, planned)
            self._withdraw(base, planned)
            table = None
            time.sleep(_jitter.uniform(0, longest_pause))
            longest_pause = min(2 * longest_pause, 1)

    def _planned(self, plan: Plan, table: OpenTable) -> tuple[OpenTable, Prepared | None]:
        while True:
            try:
                change = plan(table)
                return table, None if change is None else _prepare(table, change)
            except MissingFileError:  # as `expire` causes once another version has come
                latest = table.reopened()
                if latest.id == table.id:
                    raise
                table = latest

    def _lands_late(self, base: OpenTable, prepared: Prepared) -> bool:
        """For a snapshot that an earlier call has sent. Any time may have passed."""
        if (outcome := has_landed(base, prepared, is_made=False)) is not None:
            return outcome
        try:
            new_files.require_usable(base, prepared, [*prepared.data_paths, *prepared.paths])
        except MissingFileError:
            # They also go missing if it has just landed, and was replaced and expired at once.
            if (outcome := has_landed(base, prepared, is_made=False)) is not None:
                return outcome
            self._sent = None
            raise
        return self._lands(base, prepared)

    def _lands(self, base: OpenTable, prepared: Prepared) -> bool:
        """Sends the same snapshot until it is known who has its number."""
        failure = StorageError(f"{base} neither took snapshot {prepared.snapshot.id} nor has another of that number.")
        may_be_free = True
        for attempt in range(_TRIES):
            time.sleep(0.1 * attempt)
            started = time.monotonic()
            is_made = False
            try:
                is_made = may_be_free and base.call("commit to", partial(_send, base, prepared))
            except StorageError as error:
                failure = error
            try:
                outcome = has_landed(base, prepared, is_made)
                if outcome and is_made and not base.commits_by_catalog:
                    _hint(base, prepared.snapshot.id)
                if outcome is not None:
                    return outcome
                may_be_free = True
            except UnknownOutcome:
                raise
            except StorageError as error:
                failure = error
                may_be_free = False  # if it has landed and expired, sending it again would make it look alive
            if time.monotonic() - started > self._destination.location.timeout:
                break
        raise StorageError(f"{failure} The change may have landed all the same: `paimon-windows history` shows it.")

    def _after(self, base: OpenTable, prepared: Prepared) -> OpenTable:
        if not base.commits_by_catalog:
            # The request that made the snapshot may have failed before its own sync.
            base.call("commit to", partial(durability.sync_folder, base.table.snapshot_manager().snapshot_dir))
        new_files.require_kept(base, prepared)
        return OpenTable(self._destination, base.table, prepared.snapshot)

    def _withdraw(self, base: OpenTable, prepared: Prepared) -> None:
        """For a snapshot that is known not to have landed."""
        ours = prepared.snapshot
        taken = base.snapshot_by_id(ours.id)
        is_stray = taken is not None and taken.commit_user == ours.commit_user
        strays = [base.table.snapshot_manager().get_snapshot_path(ours.id)] if is_stray else []
        self._sent = None
        base.delete_quietly([*strays, *prepared.paths])


def _prepare(table: OpenTable, change: Change) -> Prepared:
    user = uuid.uuid4().hex[-12:]  # of this attempt alone, so that a stray is never taken for the attempt after it
    change = replace(change, properties=change.properties | naming_writer(user, table.snapshot))
    return table.call("commit to", partial(manifests.prepare, table.table, table.snapshot, change, user))


def _send(table: OpenTable, prepared: Prepared) -> bool:
    from pypaimon.common.json_util import JSON

    snapshot, paimon = prepared.snapshot, table.table
    if table.commits_by_catalog:
        base_uuid = table.snapshot and table.snapshot.uuid
        return bool(paimon.new_snapshot_commit().commit(base_uuid, snapshot, prepared.statistics))
    path = paimon.snapshot_manager().get_snapshot_path(snapshot.id)
    return exclusive.create(paimon.file_io, path, sealed_json(JSON.to_json(snapshot, indent=2)))


def _hint(table: OpenTable, snapshot_id: int) -> None:
    """Saves readers a listing. They check it, so a stale one does no harm."""
    path = table.table.snapshot_manager().latest_file
    with suppress(StorageError):
        table.call("commit to", partial(table.table.file_io.write_file, path, str(snapshot_id), overwrite=True))
