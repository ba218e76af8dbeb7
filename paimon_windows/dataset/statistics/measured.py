"""Keeps a run's statistics and its data on one version.

A job that is restarted on a grown table measures the new rows, and then its saved state takes it back to the old
ones. It would train on the same windows as before, standardised with other numbers.

What was measured is noted on the `Source`, which all datasets that are made from one another share.
"""

from __future__ import annotations

from collections.abc import Iterator

from ...errors import ArgumentError
from ...table.snapshot import Snapshot
from ...table.source import Source
from ..reader.member import Member
from ..reader.reader import Reader


class LeavesMeasured(ArgumentError):
    """A move would go back to `snapshot_id`, from a version that `stats` has measured.

    Its `cause` is a clause, which whoever made the move continues with the reason for it.
    """

    def __init__(self, cause: str, snapshot_id: int = 0, *, remedy: str = ""):
        super().__init__(cause, remedy=remedy)
        self.snapshot_id = snapshot_id


def _tables(reader: Reader) -> Iterator[tuple[Member, Source, Snapshot]]:
    for member in reader.given:
        if member.tables is not None:
            for source, snapshot in zip(member.tables.sources, member.tables.snapshots, strict=True):
                yield member, source, snapshot


def note_measured(reader: Reader) -> None:
    for member, source, snapshot in _tables(reader):
        source.measured.setdefault(snapshot.version, set()).add(member.content())


def require_same_statistics(current: Reader, moved: Reader) -> None:
    """Raises `LeavesMeasured` if statistics were taken on `current` that `moved` would not give.

    A move forward is allowed. It follows a run's `refresh()`, and that run began with the earlier statistics too.
    """
    for (_, source, later), (member, _, earlier) in zip(_tables(current), _tables(moved), strict=True):
        version = later.version
        wanted = earlier.version
        goes_back = (wanted.snapshot_id, wanted.schema_id) < (version.snapshot_id, version.schema_id)
        if not goes_back or version not in source.measured or wanted in source.measured:
            continue
        has_same_rows = source.measured[version] == {member.content()}
        if not has_same_rows and not _has_same_values(earlier, later):
            raise LeavesMeasured(
                f"stats() has measured snapshot {version.snapshot_id} of {source.location}",
                wanted.snapshot_id,
                remedy=f"Open that table with Source(..., snapshot_id={wanted.snapshot_id}).",
            )


def _has_same_values(earlier: Snapshot, later: Snapshot) -> bool:
    """Whether the commits between them have left the rows and the earlier columns alone, as `materialize` does."""
    if earlier.restrictions != later.restrictions:
        return False
    before = earlier.stamps
    after = later.stamps
    if before.rows != after.rows or after.relabelled_since(before).intersection(earlier.column_names):
        return False
    return all(_field(earlier, name) == _field(later, name) for name in earlier.column_names)


def _field(snapshot: Snapshot, name: str) -> tuple[int, str] | None:
    """Its id and type."""
    field = snapshot.fields.get(name)
    if field is None:
        return None
    return field.id, str(field.type)
