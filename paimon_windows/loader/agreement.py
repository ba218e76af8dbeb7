"""Brings all ranks onto the same snapshots, and checks that they are about to read the same thing.

Whatever fails here fails on every rank, so that none is left waiting for the others.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..dataset.reader.reader import Reader
from ..dataset.statistics.measured import LeavesMeasured, require_same_statistics
from ..errors import ArgumentError, PaimonWindowsError, RankMismatch
from ..table.joined_tables import Versions
from ..table.versions import Version
from .identity import differences
from .ranks import Failure, Ranks


@dataclass(frozen=True)
class _RankReport:
    versions: Versions
    description: dict[str, Any]
    may_move: bool = False
    failure: Failure | None = None


def agreed_reader(ranks: Ranks, reader: Reader, describe: Callable[[Reader], dict[str, Any]], may_move: bool) -> Reader:
    """The reader that all ranks share.

    If all `may_move`, ranks that took the latest snapshot at different moments go back to the oldest of them.
    """
    reports = ranks.gather(_RankReport(reader.versions, describe(reader), may_move))
    opened = [report.versions for report in reports]
    have_same_versions = len(set(opened)) == 1
    if not have_same_versions and _have_as_many_tables(opened) and all(report.may_move for report in reports):
        failure = None
        try:
            reader = _moved_to_oldest(reader, opened)
        except PaimonWindowsError as error:
            failure = Failure.of(error)
        reports = ranks.gather(_RankReport(reader.versions, describe(reader), failure=failure))
    _require_alike(reports)
    return reader


def _moved_to_oldest(reader: Reader, opened: Sequence[Versions]) -> Reader:
    versions = list(reader.versions)
    for table, source in enumerate(reader.sources):
        by_rank = [each[table] for each in opened]
        if source is not None and source.may_move and None not in by_rank:
            versions[table] = _oldest(by_rank)
    moved = reader.at(tuple(versions))
    try:
        require_same_statistics(reader, moved)
    except LeavesMeasured as error:
        raise ArgumentError(
            f"{error.cause}, and another rank has opened snapshot {error.snapshot_id}, so their statistics differ.",
            remedy='Give all ranks one version with Source(..., pin="name").',
        ) from None
    return moved


def _require_alike(reports: Sequence[_RankReport]) -> None:
    for rank, report in enumerate(reports):
        if report.failure is not None:
            raise RankMismatch(
                f"The ranks were given different data. Rank {rank} cannot follow: {report.failure.cause}",
                remedy=report.failure.remedy,
            )
    first = _comparable(reports[0])
    for rank, report in enumerate(reports):
        difference = differences(first, _comparable(report))
        if difference is not None:
            raise RankMismatch(
                f"The ranks differ: rank 0 has {difference[0]}, but rank {rank} has {difference[1]}.",
                remedy=(
                    "Give all ranks the same data, arguments and saved state. A loader for one rank alone needs "
                    "world_size=1."
                ),
            )


def _comparable(report: _RankReport) -> dict[str, Any]:
    return {"snapshot": list(map(_spelled, report.versions)), **report.description}


def _spelled(version: Version | None) -> str | None:
    if version is None:
        return None
    return f"{version.snapshot_id} ({version.fingerprint[:12]}, schema {version.schema_id})"


def refreshed_reader(ranks: Ranks, reader: Reader) -> Reader:
    """The reader on the newest versions that every rank has seen."""
    seen = ranks.together("find the newest snapshots", lambda: _newest_versions(reader))
    if not _have_as_many_tables(seen):
        raise RankMismatch("The ranks differ in the number of their tables.", remedy="Give all ranks the same data.")
    versions = tuple(_oldest(by_rank) for by_rank in zip(*seen, strict=True))
    return ranks.all_or_none("read the newest snapshots", lambda: _moved_and_kept(reader, versions))


def _newest_versions(reader: Reader) -> Versions:
    versions = list(reader.versions)
    for table, source in enumerate(reader.sources):
        if source is not None and source.may_move:
            versions[table] = source.newest_version()
    return tuple(versions)


def _moved_and_kept(reader: Reader, versions: Versions) -> Reader:
    moved = reader.at(versions)
    moved.require_windows()
    for source, version in zip(reader.sources, moved.versions, strict=True):
        if source is not None and version is not None:
            source.keep(version)
    return moved


def _have_as_many_tables(by_rank: Sequence[Versions]) -> bool:
    return len({len(versions) for versions in by_rank}) == 1


def _oldest(versions: Sequence[Version | None]) -> Version | None:
    known = [version for version in versions if version is not None]
    return min(known, key=lambda version: (version.snapshot_id, version.schema_id), default=None)
