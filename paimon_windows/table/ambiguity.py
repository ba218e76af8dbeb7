"""Refuses a table that Java Paimon would read otherwise than we do, until the `Source` says which rows are meant.

Only a `Source`'s own arguments choose the branch and the version, so that altering a table cannot redirect a run.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import partial

from ..errors import TableError
from . import options as java
from . import versions
from .paimon import planning, splits, tables
from .paimon.types import DataFile, PaimonSnapshot, PaimonSplit, PaimonTable
from .storage.location import Location

_ZONED_TIME = re.compile("TIMESTAMP_LTZ|WITH LOCAL TIME ZONE")
_LEGACY_ORC = "orc.timestamp-ltz.legacy.type"
_PRIMARY_BRANCH = "scan.primary-branch"
_FALLBACK_BRANCH = "scan.fallback-branch"
_CHAINED_BRANCHES = ("scan.fallback-snapshot-branch", "scan.fallback-delta-branch")


def require_one_reading(
    location: Location, table: PaimonTable, given: object, names_version: bool, names_branch: bool
) -> None:
    """`table` is what `location` opens, and `given` what the user passed, which may be a copy with further options."""
    stored = table.table_schema.options
    applied = tables.applied_options(given)
    options = {key: str(value) for key, value in {**stored, **applied}.items() if value is not None}
    if not (names_branch or location.branch or "branch" in applied):
        _require_one_branch(location, table, options)
    other_scan = java.other_scan(options)
    if other_scan and not names_version:
        raise TableError(
            f"{location} sets {other_scan}, so Java Paimon reads other rows than all of the latest snapshot.",
            remedy=(
                "Name the version that you mean with Source(..., snapshot_id=...) or tag=, or take the latest with "
                'pin="name". All its rows are read, unless you select some with where=.'
            ),
        )
    other_merge = java.other_merge(stored, options)
    if other_merge and table.is_primary_key_table:
        raise TableError(
            f"{location} was copied with {other_merge}, but its records are merged by the options that it stores.",
            remedy="Store that in the table's options, or pass the table without it.",
        )


def _require_one_branch(location: Location, table: PaimonTable, options: java.Options) -> None:
    """Java can combine branches into one table, and a `Source` is one snapshot of one branch."""

    def refusal(cause: str, other: str) -> TableError:
        return TableError(
            f"{location} {cause}.",
            remedy=(
                f'A Source reads one branch, so say which: Source(..., branch="main") or branch="{other}". '
                "A Mixture can read several."
            ),
        )

    branch = options.get("branch", "main")
    if branch != "main":
        raise refusal(f"sets branch={branch}, so Java Paimon reads that branch", branch)

    if java.is_on(options, "chain-table.enabled"):
        for key in _CHAINED_BRANCHES:
            chained = options.get(key, "")
            if _partitions_of_branch(location, table, chained):
                cause = f"sets chain-table.enabled, so Java Paimon also reads the partitions of {chained!r}"
                raise refusal(cause, chained)

    primary = options.get(_PRIMARY_BRANCH, "")
    if _partitions_of_branch(location, table, primary):
        raise refusal(f"sets {_PRIMARY_BRANCH}, so Java Paimon prefers the partitions of {primary!r}", primary)

    fallback = options.get(_FALLBACK_BRANCH, "")
    offered = _partitions_of_branch(location, table, fallback)
    if offered and not offered <= _partitions(location, table):
        cause = f"sets {_FALLBACK_BRANCH}, so Java Paimon adds the partitions that only {fallback!r} has"
        raise refusal(cause, fallback)


def _partitions_of_branch(location: Location, table: PaimonTable, branch: str) -> set[str]:
    """None at all if `branch` names no other branch than main."""
    branch = branch.strip()
    if branch in ("", "main"):
        return set()
    schema = location.attempt("read the schema", table.schema_manager.copy_with_branch(branch).latest)
    if schema is None:  # the branch is yet to be made
        return set()
    return _partitions(location, replace(location, branch=branch).open())


def _partitions(location: Location, table: PaimonTable) -> set[str]:
    return location.attempt("list the partitions", lambda: planning.partitions(table, versions.newest(table)))


def require_known_times(
    location: Location,
    table: PaimonTable,
    snapshot: PaimonSnapshot,
    columns: Collection[str],
    planned: Iterable[PaimonSplit],
) -> None:
    """By default, Java shifts zoned times by its own time zone when it writes ORC, and back when it reads."""
    zoned = [field.name for field in table.fields if field.name in columns and _ZONED_TIME.search(str(field.type))]
    may_be_shifted = java.is_on({**table.table_schema.options, **location.options}, _LEGACY_ORC, default=True)
    if not zoned or not may_be_shifted:
        return
    orc_files = []
    for split in planned:
        orc_files += [file for file in split.files if file.file_name.endswith(".orc")]
    if not orc_files:
        return
    is_by_python = (snapshot.writer_version or "").startswith("python")
    checks = (partial(_is_by_arrow, table, file) for file in orc_files)
    if is_by_python and all(location.attempt("read an ORC file", check) for check in checks):
        return
    raise TableError(
        f"{location} has {zoned[0]!r} in ORC files under {_LEGACY_ORC}, so its times are shifted by the time zone of "
        "their writer.",
        remedy=(
            f'If that was UTC, say so with storage_options={{"{_LEGACY_ORC}": "false"}}. Otherwise rewrite the table '
            "as Parquet, or leave that column out of columns=."
        ),
    )


def _is_by_arrow(table: PaimonTable, file: DataFile) -> bool:
    """As pypaimon's files are, which hold the times as they were given."""
    from pyarrow.orc import ORCFile

    with table.file_io.new_input_stream(splits.path_of(file)) as stream:
        return bool(ORCFile(stream).writer == "ORC_CPP")
