"""Holds: the tags that keep a checkpoint's versions from expiring, and that lapse once nobody renews them."""

from __future__ import annotations

import logging
import re
import time
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from .. import runtime
from ..errors import PaimonWindowsError, PaimonWindowsWarning
from . import tag_files, versions
from .paimon import snapshot_files
from .paimon.types import PaimonSnapshot, PaimonTable, PaimonTag
from .snapshot import Snapshot
from .storage.storage_times import DAY

HOLD_SECONDS = 30 * DAY
_RENEWAL_SECONDS = DAY  # a younger hold is left as it is
_CHECK_SECONDS = 3600  # between two looks at the storage
_FIRST_RETRY_SECONDS = 60  # which doubles with each failure, up to the above
_PATIENCE_SECONDS = 5.0
_TAGS_SEARCHED = 20  # the newest ones. To overlook an older tag costs only a needless hold
_NAME = re.compile(r"checkpoint-\d+-[0-9a-f]{8}")

logger = logging.getLogger("paimon_windows")
_warned_of: set[str] = set()  # tables


def is_hold(name: str) -> bool:
    """By its name. A tag of that name without a `tag_time_retained` is a user's own, and lasts."""
    return _NAME.fullmatch(name) is not None


@dataclass(frozen=True)
class HeldVersion:
    """One table at the version to hold. `tag` is the pin or tag by which it was opened, if any."""

    snapshot: Snapshot
    tag: str | None


class Holds:
    """Those of one reader. Both methods go to the storage about once an hour, and are free otherwise."""

    def __init__(self, tables: Sequence[HeldVersion]):
        distinct = {}
        for held in tables:
            snapshot = held.snapshot
            if snapshot.stored is not None:
                distinct[snapshot.path, snapshot.location.branch, snapshot.version] = held
        self._tables = list(distinct.values())
        self._has_state = False
        self._checked_at = 0.0
        self._pause = 0.0
        self._failures = 0

    def take(self) -> None:
        """For a state that names these versions."""
        if not self._has_state:
            self._has_state = True
            self._pause = 0.0
        self.renew()

    def renew(self) -> None:
        """Before any state, this renews only the holds that exist, such as those of the run that was resumed."""
        if abs(time.time() - self._checked_at) < self._pause:
            return
        outcomes = runtime.each(self._try, self._tables, runtime.MAX_HELPERS, "Holding the versions", 0, timed=False)
        failures = dict(filter(None, outcomes))
        self._checked_at = time.time()
        if not failures:
            self._failures = 0
            self._pause = _CHECK_SECONDS
            return
        self._pause = min(_FIRST_RETRY_SECONDS << self._failures, _CHECK_SECONDS)
        self._failures += 1
        self._report(failures)

    def _try(self, held: HeldVersion) -> tuple[str, str] | None:
        """The table and the cause, if it fails."""
        location = held.snapshot.location
        impatient = replace(location, timeout=min(location.timeout, _PATIENCE_SECONDS))
        hold = partial(_hold, held, may_create=self._has_state)
        try:
            impatient.attempt(f"hold snapshot {held.snapshot.version.snapshot_id}", hold)
        except PaimonWindowsError as error:
            return str(location), location.redact(str(error.__cause__ or error.cause))
        return None

    def _report(self, failures: Mapping[str, str]) -> None:
        new = [table for table in failures if table not in _warned_of]
        if not new or not self._has_state:
            logger.info("Could not renew the holds on %s.", ", ".join(failures))
            return
        _warned_of.update(new)
        warnings.warn(
            f"The checkpoint's version of {' and of '.join(new)} could not be tagged, so the checkpoint resumes only "
            f"until that version expires: {failures[new[0]].rstrip('.')}. Have someone who may write to the table tag "
            "it, or pass Source(..., pin=False) to write nothing.",
            PaimonWindowsWarning,
            stacklevel=2,
        )


def _hold(held: HeldVersion, may_create: bool) -> None:
    """All who write one hold write the same snapshot, so they need not exclude each other."""
    table = held.snapshot.paimon_table
    snapshot = held.snapshot.stored
    assert snapshot is not None
    name = f"checkpoint-{snapshot.id}-{held.snapshot.version.fingerprint[:8]}"
    existing = tag_files.read(table, name)
    if existing is not None:
        if _is_due(table, name, existing):
            _write(table, name, snapshot)
        return
    if not may_create or _has_lasting_tag(table, snapshot, held.tag):
        return
    location = held.snapshot.location
    if not versions.is_kept(table, snapshot):
        raise versions.expired_meanwhile(location, snapshot)
    _write(table, name, snapshot)
    versions.confirm_tag(table, location, name, snapshot)


def _is_due(table: PaimonTable, name: str, tag: PaimonTag) -> bool:
    """`expire` goes by the file's time and Java by the time inside it, and in a copy of the table those differ."""
    if tag.tag_time_retained is None or tag.tag_create_time is None:
        return False
    times = tag_files.written_at(table, name), tag.tag_create_time.timestamp()
    return any(abs(time.time() - each) > _RENEWAL_SECONDS for each in times)


def _has_lasting_tag(table: PaimonTable, snapshot: PaimonSnapshot, opened_by: str | None) -> bool:
    names = [name for name in tag_files.newest_first(table) if not is_hold(name)][:_TAGS_SEARCHED]
    if opened_by is not None:
        names.insert(0, opened_by)
    return any(versions.is_lasting_tag_of(table, name, snapshot) for name in names)


def _write(table: PaimonTable, name: str, snapshot: PaimonSnapshot) -> None:
    def write(now: float) -> None:
        tag_files.overwrite(table, name, snapshot_files.lapsing_tag(snapshot, now, HOLD_SECONDS))

    write(time.time())
    storage_time = tag_files.written_at(table, name)
    if abs(storage_time - time.time()) > _RENEWAL_SECONDS:  # this machine's clock is wrong
        write(storage_time)
