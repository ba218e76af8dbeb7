"""Which tags keep something of a deleted episode, and which of the companions' tags the frames still need."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property

import numpy as np

from ....errors import MissingFileError
from ....table import earlier_companions
from ....table.notes import Notes
from ....table.paimon.types import PaimonSnapshot
from ....table.texts import TEXT_KINDS
from ....table.versions import fingerprint
from ...commits import companions
from ...commits.open_table import OpenTable, despite_expiry
from ...edits.empty_rows import are_emptied
from ..history import at
from .texts import columns_with, stored_texts

_NOTED_BY = re.compile(r"noted-by-1-(\d+)")  # with the format's version


def noted_by(frames_id: int) -> str:
    """The tag that keeps the version of the tasks which a tagged version of the frames has noted."""
    return f"noted-by-1-{frames_id}"


class DeletedRows:
    """Compares earlier versions of a table of frames, or of a topic, with its latest."""

    def __init__(self, latest: OpenTable):
        self._latest = latest
        self._has_had: dict[str, bool] = {}  # by a snapshot's fingerprint

    @cached_property
    def _is_live(self) -> np.ndarray:
        return _live_rows(self._latest)

    @property
    def exist(self) -> bool:
        """Whether the table may have had any."""
        notes = Notes.of(self._latest.snapshot)
        return self._latest.is_evolving and (notes is None or notes.frames < self._latest.next_row_id)

    @property
    def count(self) -> int:
        """Of all that were ever deleted."""
        if not self.exist:
            return 0
        notes = Notes.of(self._latest.snapshot)
        live = notes.frames if notes else int(self._is_live.sum())
        return self._latest.next_row_id - live

    def are_shown_by(self, snapshot: PaimonSnapshot) -> bool:
        """Whether that version has rows that were deleted since."""
        if not self.exist or snapshot.id >= self._latest.id:
            return False
        key = fingerprint(snapshot)
        if key not in self._has_had:
            earlier = at(self._latest, snapshot)
            notes = Notes.of(snapshot)
            row_count = notes.frames if notes else _live_rows(earlier).sum()
            self._has_had[key] = bool(self._is_live[: earlier.next_row_id].sum() < row_count)
        return self._has_had[key]

    def are_kept_by(self, snapshot: PaimonSnapshot) -> bool:
        """Whether its files have anything of them."""
        if not self.exist:
            return False
        deleted = at(self._latest, snapshot).contents.deleted
        return self.are_shown_by(snapshot) or not all(are_emptied(name, len(rows)) for name, rows in deleted.items())


def _live_rows(table: OpenTable) -> np.ndarray:
    """For each row id."""
    is_live = np.zeros(table.next_row_id, bool)
    for group in table.contents.groups():
        is_live[group.row_ids.start : group.row_ids.stop] = table.contents.is_live(group)
    return is_live


class RemainingFrames:
    """The versions of the frames that an `expire` leaves: those from `first_id` on, and those with `tags`."""

    def __init__(self, latest: OpenTable, deleted: DeletedRows, first_id: int, tags: Mapping[str, PaimonSnapshot]):
        self._latest = latest
        self._deleted = deleted
        self._first_id = first_id
        self.tags = tags

    def can_do_without(self, companion_tag: str) -> bool:
        """Only ever true of the tags that upkeep itself has made."""
        noted = _NOTED_BY.fullmatch(companion_tag)
        if noted is not None:
            first_without = int(noted[1]) + 1
        else:
            first_without = earlier_companions.needed_before(companion_tag) or 0
        # Of a removal that came after `latest` was opened, it cannot tell who needs what was removed.
        return 0 < first_without <= min(self._first_id, self._latest.id) and not self.needing(companion_tag)

    def needing(self, companion_tag: str) -> list[str] | None:
        """The tags of the frames for whose sake upkeep keeps that one. None if it is not one of upkeep's."""
        noted = _NOTED_BY.fullmatch(companion_tag)
        if noted is not None:
            return [name for name, snapshot in self.tags.items() if snapshot.id == int(noted[1])]
        end = earlier_companions.needed_before(companion_tag)
        if end is None:
            return None
        return [name for name, snapshot in self.tags.items() if snapshot.id < end and self._may_need_removed(snapshot)]

    def _may_need_removed(self, snapshot: PaimonSnapshot) -> bool:
        """A version whose episodes are all still there, with the same texts, needs nothing that the latest does not."""
        then = Notes.of(snapshot)
        now = Notes.of(self._latest.snapshot)
        if then is None or now is None:
            return True
        relabelled = now.changes.stamps.relabelled_since(then.changes.stamps)
        is_reworded = any(relabelled.intersection(columns_with(self._latest, kind)) for kind in TEXT_KINDS)
        with suppress(MissingFileError):  # another `expire` has been quicker, so the next one decides
            return is_reworded or self._deleted.are_shown_by(snapshot)
        return True

    def keeping_deleted(self, tables: Mapping[str, tuple[OpenTable, Mapping[str, PaimonSnapshot]]]) -> list[str]:
        """The names of all tags that keep something of a deleted episode. `tables` has each companion with its tags."""
        if not self._deleted.exist:
            return []
        names = set(_keeping_rows(self._deleted, self.tags))
        for kind, (table, tags) in tables.items():
            if kind in TEXT_KINDS:
                keeping = _keeping_texts(table, kind, tags)
            elif kind in companions.KINDS:
                continue
            else:
                keeping = _keeping_rows(DeletedRows(table), tags)
            for name in keeping:
                names.update(self._for_user(name, table))
        return sorted(names)

    def _for_user(self, companion_tag: str, companion: OpenTable) -> list[str]:
        """What has to be unpinned for that tag to go."""
        needing = self.needing(companion_tag)
        if needing is not None:
            return needing
        if companion_tag in self.tags:
            return [companion_tag]
        return [f"{companion_tag} of {companion.destination.name}"]


def _keeping_rows(deleted: DeletedRows, tags: Mapping[str, PaimonSnapshot]) -> Iterable[str]:
    for name, snapshot in tags.items():
        with suppress(MissingFileError):  # it was unpinned and freed meanwhile
            if deleted.are_kept_by(snapshot):
                yield name


def _keeping_texts(latest: OpenTable, kind: str, tags: Mapping[str, PaimonSnapshot]) -> Iterable[str]:
    remaining = despite_expiry(lambda: stored_texts(latest.reopened(), kind))
    for name, snapshot in tags.items():
        with suppress(MissingFileError):
            if stored_texts(at(latest, snapshot), kind).keys() - remaining.keys():
                yield name
