"""An append knows a stored episode by its digest, which goes by the packets of its videos. A cut changes those."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import cast

from ....errors import DamagedFileError, MissingFileError
from ....table.versions import Expired
from ...commits import companions, totals
from ...commits.open_table import OpenTable
from ...identity import ledger, recovery
from ...stored.frames import source_at


class DigestKeeper:
    """Makes the digests of episodes that came without one, while their videos are still as they were imported."""

    def __init__(self, table: OpenTable):
        self._table = table

    @cached_property
    def _lacking(self) -> set[int]:
        table = self._table
        if not companions.read_info(table):  # as a topic's table, whose episodes have no digests of their own
            return set()
        notes = totals.notes_of(table)
        head = ledger.head_of(table, notes)
        lacking = set(range(head.complete_from(notes.next_episode)))
        if lacking:
            lacking.difference_update(ledger.read_found(table).digests)
            with suppress(MissingFileError, DamagedFileError):  # which is for an append to report
                lacking.difference_update(ledger.read_noted(table, head))
        return lacking

    def before_cut(self, table: OpenTable, episodes: Iterable[int]) -> None:
        """`table` is the version that is being compacted."""
        wanted = self._lacking.intersection(episodes)
        if not wanted:
            return
        try:
            rows = source_at(table.destination.location, table.id)
        except Expired:  # and the batch is staged again
            raise MissingFileError(f"Snapshot {table.id} of {table} has expired.", remedy="Try again.") from None
        found = recovery.recovered(table, rows, wanted)
        if found:
            ledger.keep_found(table, ledger.Found(cast(ledger.Digests, found), examined=0))
        self._lacking.difference_update(wanted)
