"""Makes a prepared snapshot a version of its table, and finds out in few requests whether another has come."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any

from . import exclusive, schema_files, snapshot_files
from .manifests import Prepared
from .seals import sealed_json
from .types import PaimonSnapshot, PaimonTable, internals


def commits_by_catalog(table: PaimonTable) -> bool:
    """Whether a server decides which snapshot gets each number."""
    return bool(internals(table).catalog_environment.supports_version_management)


def send(table: PaimonTable, base: PaimonSnapshot | None, prepared: Prepared) -> bool:
    """False if another snapshot has its number. After an error, it may or may not have been taken."""
    snapshot = prepared.snapshot
    if commits_by_catalog(table):
        base_uuid = None
        if base is not None:
            base_uuid = base.uuid
        return bool(internals(table).new_snapshot_commit().commit(base_uuid, snapshot, prepared.statistics))
    path = table.snapshot_manager().get_snapshot_path(snapshot.id)
    return exclusive.create(table.file_io, path, sealed_json(snapshot_files.to_json(snapshot, indent=2)))


def to_record(table: PaimonTable, prepared: Prepared) -> dict[str, Any]:
    """As JSON data, with which another process can send it."""
    return {
        "snapshot": snapshot_files.to_json(prepared.snapshot),
        "statistics": [asdict(internals(each)) for each in prepared.statistics],
        "paths": relative_paths(table, prepared.paths),
        "data_paths": relative_paths(table, prepared.data_paths),
        "time": prepared.time,
    }


def from_record(table: PaimonTable, record: Mapping[str, Any]) -> Prepared:
    from pypaimon.snapshot.snapshot_commit import PartitionStatistics

    return Prepared(
        snapshot=snapshot_files.from_json(record["snapshot"]),
        statistics=[PartitionStatistics(**each) for each in record["statistics"]],
        paths=full_paths(table, record["paths"]),
        data_paths=full_paths(table, record["data_paths"]),
        time=record["time"],
    )


def relative_paths(table: PaimonTable, paths: Iterable[str]) -> list[str]:
    """Those outside the table's folder stay as they are."""
    return [path.removeprefix(f"{table.table_path}/") for path in paths]


def full_paths(table: PaimonTable, paths: Iterable[str]) -> list[str]:
    full = []
    for path in paths:
        is_outside = path.startswith("/") or ":/" in path
        full.append(path if is_outside else f"{table.table_path}/{path}")
    return full


def read_snapshot(table: PaimonTable, snapshot_id: int) -> PaimonSnapshot | None:
    """None if there is no such file. pypaimon would first ask whether there is, which costs further requests."""
    try:
        text = table.file_io.read_file_utf8(table.snapshot_manager().get_snapshot_path(snapshot_id))
    except FileNotFoundError:
        return None
    return snapshot_files.from_json(text)


def is_still_latest(table: PaimonTable, snapshot: PaimonSnapshot) -> bool:
    """Whether a table in a directory has got no other schema, and no other snapshot.

    The order matters. Snapshots expire from the oldest on, so if the next is missing and this one is there
    afterwards, the next has not come and gone.
    """
    if _can_open(table, schema_files.path_of(table.table_path, table.table_schema.id + 1)):
        return False
    if _can_open(table, table.snapshot_manager().get_snapshot_path(snapshot.id + 1)):
        return False
    stored = read_snapshot(table, snapshot.id)
    return stored is not None and stored.delta_manifest_list == snapshot.delta_manifest_list


def _can_open(table: PaimonTable, path: str) -> bool:
    """One request on S3, where `exists` also looks for a folder of that name."""
    try:
        table.file_io.new_input_stream(path).close()
    except FileNotFoundError:
        return False
    return True
