"""Writes the manifests of a new snapshot, and reads those of an old one. Written against pypaimon 2.1.

pypaimon's own commit never merges manifests, so that each costs more than the last, and it refuses a compaction.
"""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ... import runtime
from ..storage import durability, storage_times
from . import data_files
from .seals import SealingFiles

ADD, DELETE = 0, 1
# A commit merges the latest manifests once so many of them have fewer than so many entries.
_MOST_SMALL, _SMALL_ENTRIES = 8, 256


@dataclass(frozen=True)
class Change:
    """What one commit does. Added files are pypaimon's `DataFileMeta`, and the others its entries."""

    properties: dict[str, str]
    added: Sequence[Any] = ()
    removed: Sequence[Any] = ()
    index_added: Sequence[Any] = ()
    index_removed: Sequence[Any] = ()
    new_rows: int = 0  # that get row ids
    is_compaction: bool = False
    relisted: Sequence[Any] | None = None  # all live entries, to be listed afresh in place of the old manifests


class Prepared(NamedTuple):
    snapshot: Any
    statistics: Any
    paths: list[str]  # of what was written for this snapshot alone, with its lists of manifests first
    data_paths: list[str]  # of the data files that no snapshot has named yet
    time: float  # by the storage's clock


def managers(table: Any) -> tuple[Any, Any]:
    """Of the lists of manifests, and of the manifests."""
    from pypaimon.manifest.manifest_file_manager import ManifestFileManager
    from pypaimon.manifest.manifest_list_manager import ManifestListManager

    return _sealing(ManifestListManager(table)), _sealing(ManifestFileManager(table))


def _sealing(manager: Any) -> Any:
    manager.file_io = SealingFiles(manager.file_io)
    return manager


def read_entries(table: Any, manifests: Sequence[Any]) -> list[list[Any]]:
    _, files = managers(table)

    def read(manifest: Any) -> list[Any]:
        return list(files.read(manifest.file_name, drop_stats=False, file_size=manifest.file_size))

    return runtime.each(read, manifests, data_files.useful_threads(table), "Reading manifests", 0, timed=False)


def _merged(table: Any, manifests: Sequence[Any]) -> list[Any]:
    """Their entries, without those that cancel out."""
    merged: dict[tuple[str, int], Any] = {}
    for entry in (entry for entries in read_entries(table, manifests) for entry in entries):
        key = entry.file.file_name, entry.file.level
        if entry.kind == ADD or merged.pop(key, None) is None:
            merged[key] = entry
    return list(merged.values())


def live_entries(table: Any, snapshot: Any) -> list[Any]:
    return [entry for entry in _merged(table, managers(table)[0].read_all(snapshot)) if entry.kind == ADD]


def index_entries(table: Any, snapshot: Any) -> list[Any]:
    from pypaimon.manifest.index_manifest_file import IndexManifestFile

    if snapshot is None or not snapshot.index_manifest:
        return []
    if not (entries := IndexManifestFile(table).read(snapshot.index_manifest)):  # as it also says of a missing one
        table.file_io.get_file_status(f"{table.table_path}/manifest/{snapshot.index_manifest}")
    return list(entries)


def prepare(table: Any, last: Any, change: Change, user: str) -> Prepared:
    """Writes all of the snapshot after `last`, except the file that commits it."""
    from pypaimon.manifest.index_manifest_file import IndexManifestFile
    from pypaimon.manifest.schema.manifest_entry import ManifestEntry
    from pypaimon.snapshot.snapshot import BATCH_COMMIT_IDENTIFIER, Snapshot
    from pypaimon.snapshot.snapshot_commit import PartitionStatistics
    from pypaimon.table.row.generic_row import GenericRow

    (lists, files), number, name = managers(table), last.id + 1 if last else 1, uuid.uuid4()
    written = [f"manifest-list-{name}-0", f"manifest-list-{name}-1"]

    def write(entries: Iterable[Any]) -> list[Any]:
        made = files.rolling_write(list(entries), table.options.manifest_target_size(), f"manifest-{uuid.uuid4()}")
        written.extend(manifest.file_name for manifest in made)
        return list(made)

    base = lists.read_all(last) if change.relisted is None else write(change.relisted)
    small = len(base)
    while small and base[small - 1].num_added_files + base[small - 1].num_deleted_files < _SMALL_ENTRIES:
        small -= 1
    if len(base) - small >= _MOST_SMALL:
        base[small:] = write(_merged(table, base[small:]))

    has_row_ids = table.options.row_tracking_enabled()
    # Where several files hold a column of the same rows, the highest number wins.
    added = [file.assign_sequence_number(number, number) if has_row_ids else file for file in change.added]
    delta = [replace(entry, kind=DELETE) for entry in change.removed]
    delta += [ManifestEntry(ADD, GenericRow([], []), 0, table.total_buckets, file) for file in added]
    sizes = lists.write(written[0], base), lists.write(written[1], write(delta))

    index_manifest = last and last.index_manifest
    if change.index_added or change.index_removed:
        gone = {entry.index_file.file_name for entry in change.index_removed}
        kept = [entry for entry in index_entries(table, last) if entry.index_file.file_name not in gone]
        entries = [*kept, *change.index_added]
        index_manifest = _sealing(IndexManifestFile(table)).write(entries) if entries else None
        written += filter(None, [index_manifest])

    paths = [f"{table.table_path}/manifest/{each}" for each in written]
    paths += [data_files.index_path(table, entry) for entry in change.index_added]
    moved = {entry.file.file_name for entry in change.removed}
    data_paths = [data_files.data_path(table, file) for file in added if file.file_name not in moved]
    durability.sync_files([*paths, *data_paths])
    now = storage_times.written_at(table, paths[1])

    rows, size = (sum(getattr(e.file, key) * (1 - 2 * e.kind) for e in delta) for key in ("row_count", "file_size"))
    deletes_rows = change.removed or any(entry.index_file.dv_ranges for entry in change.index_added)
    snapshot = Snapshot(
        version=3,
        id=number,
        schema_id=table.table_schema.id,
        base_manifest_list=written[0],
        base_manifest_list_size=sizes[0],
        delta_manifest_list=written[1],
        delta_manifest_list_size=sizes[1],
        total_record_count=rows + ((last and last.total_record_count) or 0),
        delta_record_count=rows,
        commit_user=user,
        commit_identifier=BATCH_COMMIT_IDENTIFIER,
        commit_kind="COMPACT" if change.is_compaction else "OVERWRITE" if deletes_rows else "APPEND",
        time_millis=_time_after(table, last, int(1000 * now)),
        index_manifest=index_manifest,
        watermark=last and last.watermark,
        next_row_id=((last and last.next_row_id) or 0) + change.new_rows if has_row_ids else None,
        properties=change.properties,
    )
    count = len(added) - len(change.removed)
    statistics = [PartitionStatistics.create({}, rows, count, size, None, table.total_buckets)]
    return Prepared(snapshot, statistics, paths, data_paths, now)


def _time_after(table: Any, last: Any, now: int) -> int:
    """In milliseconds. Paimon's time travel needs times that rise, but a time from the future is not handed on."""
    if last is None or last.time_millis <= now:
        return now
    with suppress(FileNotFoundError):
        written = storage_times.written_at(table, table.snapshot_manager().get_snapshot_path(last.id))
        return max(now, min(last.time_millis, int(1000 * written)))
    return now
