"""Notices that another writer has appended the same episodes while these were being staged."""

from __future__ import annotations

from collections.abc import Sequence

from ...errors import TableError
from ...table.notes import Notes
from ..identity import ledger
from . import totals
from .destination import Destination
from .open_table import OpenTable
from .staged import StagedEpisodes


class Overtaken(TableError):
    """Some of the staged episodes are no longer new. The others must be staged again without them."""


class Rivals:
    """It reads each page of digests once, so that a later attempt at the commit stays quick."""

    def __init__(self, staged: Sequence[StagedEpisodes]):
        watched = [each for each in staged if each.findings.must_be_new]
        digests = [digest for each in watched for digest in each.findings.digests]
        self._keys = {digest.key for digest in digests} | {digest.as_take for digest in digests if digest.exported_take}
        self._first_unseen = min((each.numbers.first_episode for each in watched), default=0)
        self._pages: list[str] = []

    def require_none(self, table: OpenTable, notes: Notes) -> None:
        if not self._keys or notes.next_episode <= self._first_unseen:
            return
        head = ledger.head_of(table, notes)
        for number, digest in ledger.read_noted(table, head, self._pages).items():
            if number >= self._first_unseen and self._keys & {digest.key, digest.as_take}:
                raise Overtaken(
                    f"Another writer has just added one of these episodes to {table}, as episode {number}.",
                    remedy="Append them again, which adds only the others.",
                )
        self._pages = [name for name, _ in head.pages]
        self._first_unseen = notes.next_episode

    def look_at(self, destination: Destination) -> None:
        """The same for the latest version."""
        table = OpenTable.find(destination)
        if table is not None:
            self.require_none(table, totals.notes_of(table))
