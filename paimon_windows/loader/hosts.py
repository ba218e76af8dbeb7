"""The check for hosts that divide an epoch by `rank=` and `world_size=`, and have no process group to compare in.

Each takes the latest snapshot when it opens a table. If a commit lands among those moments, their shares overlap and
leave gaps. The host that opened first can tell: by its first batch, its snapshot is not the latest any more.
That takes no clock of a writer's or of the storage's.
"""

from __future__ import annotations

import os
import socket
import time
from collections.abc import Iterator

from ..dataset.reader.reader import Reader
from ..errors import RankMismatch
from ..table.source import Source
from ..table.versions import Version


def given_tables(reader: Reader) -> Iterator[tuple[Source, Version]]:
    """The tables that the user gave. The version of the tasks follows from that of the frames."""
    for member in reader.given:
        tables = member.tables
        if tables is None:
            continue
        given = [tables.source, *(join.source for join in tables.source.joins)]
        for source, snapshot in zip(tables.sources, tables.snapshots, strict=True):
            if source in given:
                yield source, snapshot.version


class HostCheck:
    """Belongs to one loader or sampler."""

    # When this process last got a loop under way. A table that it had opened by then, such as for a validation that
    # begins an hour later, did not move while the hosts were starting.
    _job_started_at = float("-inf")

    def __init__(self) -> None:
        self._is_starting = True
        self._is_refreshed = False

    def note_named(self) -> None:
        """A loaded state gives all hosts the same versions."""
        self._is_starting = False

    def note_refreshed(self) -> None:
        self._is_starting = self._is_refreshed = True

    def note_under_way(self) -> None:
        """After a look at the first batch, the hosts may still be starting. After more than that, they are not."""
        if self._is_starting:
            self._is_starting = False
            HostCheck._job_started_at = time.monotonic()

    def require_unmoved(self, reader: Reader, world_size: int) -> None:
        if not self._is_starting:
            return
        for source, version in given_tables(reader):
            if not self._took_latest(source, version):
                continue
            newest = source.newest_version()
            if newest.fingerprint != version.fingerprint:
                raise RankMismatch(
                    f"{source.location} went from snapshot {version.snapshot_id} to {newest.snapshot_id} while this "
                    f"host was starting on it. The {world_size} hosts have no process group in which to compare, so "
                    "they may be dividing different data.",
                    remedy=self._remedy(version),
                )

    def _took_latest(self, source: Source, version: Version) -> bool:
        """Whether this host has chosen the version by itself, for the start that is under way."""
        if self._is_refreshed:
            return source.may_move
        is_as_opened = version.snapshot_id == (source.snapshot_id or 0)
        is_opened_here = source.opened_by == (socket.gethostname(), os.getpid())
        is_recent = source.opened_at > HostCheck._job_started_at
        return source.follows_latest and is_as_opened and is_opened_here and is_recent

    def _remedy(self, version: Version) -> str:
        if self._is_refreshed:
            return "Call refresh() on one host, and give its state_dict() to load_state_dict() on all of them."
        return (
            'Name the version on all hosts, with Source(..., pin="name") or '
            f"Source(..., snapshot_id={version.snapshot_id})."
        )
