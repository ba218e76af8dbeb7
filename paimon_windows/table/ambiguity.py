"""Refuses a table that Java Paimon would read otherwise than we do, until the `Source` says which rows are meant.

Only a `Source`'s own arguments choose the branch and the version, so that altering a table cannot redirect a run.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ..errors import TableError
from . import options as java
from . import versions
from .paimon import reading
from .storage.location import Location

_ZONED_TIME = re.compile("TIMESTAMP_LTZ|WITH LOCAL TIME ZONE")
_LEGACY_ORC = "orc.timestamp-ltz.legacy.type"


def require_one_reading(location: Location, table: Any, given: Any, names_version: bool, names_branch: bool) -> None:
    """`table` is what `location` opens, and `given` what the user passed, which may be a copy with further options."""
    stored = table.table_schema.options
    applied = reading.applied_options(given)
    options = {key: str(value) for key, value in {**stored, **applied}.items() if value is not None}
    if not (names_branch or location.branch or "branch" in applied):
        _require_one_branch(location, table, options)
    if not names_version and (scan := java.other_scan(options)):
        raise TableError(
            f"{location} sets {scan}, so Java Paimon reads other rows than all of the latest snapshot.",
            remedy=(
                "Name the version that you mean with Source(..., snapshot_id=...) or tag=, or take the latest with "
                'pin="name". All its rows are read, unless you select some with where=.'
            ),
        )
    if table.is_primary_key_table and (merge := java.other_merge(stored, options)):
        raise TableError(
            f"{location} was copied with {merge}, but its records are merged by the options that it stores.",
            remedy="Store that in the table's options, or pass the table without it.",
        )


def _require_one_branch(location: Location, table: Any, options: java.Options) -> None:
    """Java can combine branches into one table, and a `Source` is one snapshot of one branch."""

    def refusal(cause: str, other: str) -> TableError:
        return TableError(
            f'{location} {cause}. A Source reads one branch, so say which: Source(..., branch="main") or '
            f'branch="{other}". A Mixture can read several.'
        )

    def partitions_of(key: str) -> set[str]:
        branch = options.get(key, "").strip()
        if branch in ("", "main"):
            return set()
        read_schema = table.schema_manager.copy_with_branch(branch).latest
        if location.attempt("read the schema", read_schema) is None:  # the branch is yet to be made
            return set()
        return _partitions(location, replace(location, branch=branch).open())

    if (stored := options.get("branch", "main")) != "main":
        raise refusal(f"sets branch={stored}, so Java Paimon reads that branch", stored)
    if java.is_on(options, "chain-table.enabled"):
        for key in ("scan.fallback-snapshot-branch", "scan.fallback-delta-branch"):
            if partitions_of(key):
                cause = f"sets chain-table.enabled, so Java Paimon also reads the partitions of {options[key]!r}"
                raise refusal(cause, options[key])
    if partitions_of(key := "scan.primary-branch"):
        raise refusal(f"sets {key}, so Java Paimon prefers the partitions of {options[key]!r}", options[key])
    fallback = partitions_of(key := "scan.fallback-branch")
    if fallback and not fallback <= _partitions(location, table):
        raise refusal(f"sets {key}, so Java Paimon adds the partitions that only {options[key]!r} has", options[key])


def _partitions(location: Location, table: Any) -> set[str]:
    return location.attempt("list the partitions", lambda: reading.partitions(table, versions.newest(table)))


def require_known_times(
    location: Location, table: Any, snapshot: Any, columns: list[str], splits: Sequence[Any]
) -> None:
    """By default, Java shifts zoned times by its own time zone when it writes ORC, and back when it reads."""
    zoned = [field.name for field in table.fields if field.name in columns and _ZONED_TIME.search(str(field.type))]
    if not zoned or not java.is_on({**table.table_schema.options, **location.options}, _LEGACY_ORC, default=True):
        return
    files = [file for split in splits for file in split.files if file.file_name.endswith(".orc")]
    if not files:
        return
    is_by_python = (snapshot.writer_version or "").startswith("python")
    checks = (partial(_is_by_arrow, table, file) for file in files)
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


def _is_by_arrow(table: Any, file: Any) -> bool:
    """As pypaimon's files are, which hold the times as they were given."""
    from pyarrow.orc import ORCFile

    with table.file_io.new_input_stream(file.external_path or file.file_path) as stream:
        return bool(ORCFile(stream).writer == "ORC_CPP")
