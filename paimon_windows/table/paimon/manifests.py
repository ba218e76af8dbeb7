"""Writes the manifests of a new snapshot, and reads those of an old one. Written against pypaimon 2.1.

pypaimon's own commit never merges manifests, so that each costs more than the last, and it refuses a compaction.
"""

from __future__ import annotations

import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NamedTuple

from ... import runtime
from ..storage import durability, storage_times
from . import data_files
from .manifest_names import manifest_name
from .seals import SealingFiles
from .splits import is_side_file
from .types import DataFile, IndexEntry, Manifest, ManifestEntry, PaimonSnapshot, PaimonTable

ADD = 0
DELETE = 1

# A commit merges the latest manifests once so many of them have fewer than so many entries.
_MOST_SMALL = 6
_SMALL_ENTRIES = 256
_RELISTED_ENTRIES = 1000  # about those of each manifest of a relisting, so that an edit need read only a few


@dataclass(frozen=True)
class Relisting:
    """Manifests that list the live files of one snapshot afresh, in the order of their rows."""

    replaced: tuple[Manifest, ...]  # those of that snapshot
    written: tuple[Manifest, ...]

    def paths(self, table: PaimonTable) -> list[str]:
        return [_path_of(table, manifest.file_name) for manifest in self.written]


@dataclass(frozen=True)
class Change:
    """What one commit does."""

    properties: dict[str, str]
    added: Sequence[DataFile] = ()
    removed: Sequence[ManifestEntry] = ()
    index_added: Sequence[IndexEntry] = ()
    index_removed: Sequence[IndexEntry] = ()
    new_rows: int = 0  # that get row ids
    is_compaction: bool = False
    relisting: Relisting | None = None
    own_paths: Sequence[str] = ()  # of further files that were written for this very snapshot, and that its notes name


class Prepared(NamedTuple):
    """A snapshot that only remains to be sent."""

    snapshot: PaimonSnapshot
    statistics: list[object]  # for a catalog's server
    paths: list[str]  # of what was written for this snapshot alone, with its lists of manifests first
    data_paths: list[str]  # of the staged files, which no snapshot has named yet
    time: float  # by the storage's clock


def managers(table: PaimonTable) -> tuple[Any, Any]:
    """pypaimon's managers of the lists of manifests, and of the manifests."""
    from pypaimon.manifest.manifest_file_manager import ManifestFileManager
    from pypaimon.manifest.manifest_list_manager import ManifestListManager

    return _sealing(ManifestListManager(table)), _sealing(ManifestFileManager(table))


def _sealing(manager: Any) -> Any:
    manager.file_io = SealingFiles(manager.file_io)
    return manager


def _path_of(table: PaimonTable, name: str) -> str:
    return f"{table.table_path}/manifest/{name}"


def manifests_of(table: PaimonTable, snapshot: PaimonSnapshot | None) -> list[Manifest]:
    lists, _ = managers(table)
    return list(lists.read_all(snapshot))


def base_manifests(table: PaimonTable, snapshot: PaimonSnapshot) -> list[Manifest]:
    """Those of all that was there before the snapshot's own change."""
    lists, _ = managers(table)
    return list(lists.read_base(snapshot))


def delta_manifests(table: PaimonTable, snapshot: PaimonSnapshot) -> list[Manifest]:
    """Those of the snapshot's own change."""
    lists, _ = managers(table)
    return list(lists.read_delta(snapshot))


def read_entries(table: PaimonTable, manifests: Sequence[Manifest]) -> list[list[ManifestEntry]]:
    _, files = managers(table)

    def read(manifest: Manifest) -> list[ManifestEntry]:
        return list(files.read(manifest.file_name, drop_stats=False, file_size=manifest.file_size))

    return runtime.each(read, manifests, data_files.useful_threads(table), "Reading manifests", 0, timed=False)


def _all_entries(table: PaimonTable, manifests: Sequence[Manifest]) -> Iterator[ManifestEntry]:
    return chain.from_iterable(read_entries(table, manifests))


def _key_of(entry: ManifestEntry) -> tuple[str, int]:
    """What an entry that removes a file shares with the one that added it."""
    return entry.file.file_name, entry.file.level


def _merged(entries: Iterable[ManifestEntry]) -> list[ManifestEntry]:
    """Without those that cancel out."""
    merged: dict[tuple[str, int], ManifestEntry] = {}
    for entry in entries:
        key = _key_of(entry)
        if entry.kind == DELETE and key in merged:
            del merged[key]
        else:
            merged[key] = entry
    return list(merged.values())


def still_live(entries: Iterable[ManifestEntry]) -> list[ManifestEntry]:
    """Those that add a file which no later one removes."""
    return [entry for entry in _merged(entries) if entry.kind == ADD]


def live_entries(table: PaimonTable, snapshot: PaimonSnapshot | None) -> list[ManifestEntry]:
    return still_live(_all_entries(table, manifests_of(table, snapshot)))


def index_entries(table: PaimonTable, snapshot: PaimonSnapshot | None) -> list[IndexEntry]:
    from pypaimon.manifest.index_manifest_file import IndexManifestFile

    if snapshot is None or not snapshot.index_manifest:
        return []
    entries = list(IndexManifestFile(table).read(snapshot.index_manifest))
    if not entries:  # which pypaimon also says of a missing file, while this raises
        table.file_io.get_file_status(_path_of(table, snapshot.index_manifest))
    return entries


def _write_entries(table: PaimonTable, entries: Sequence[ManifestEntry]) -> list[Manifest]:
    _, files = managers(table)
    return list(files.rolling_write(list(entries), table.options.manifest_target_size(), manifest_name(table, entries)))


def relist(table: PaimonTable, snapshot: PaimonSnapshot | None) -> Relisting:
    """Writes manifests that have forgotten the removed files. A later commit can take them, whatever has come since."""
    replaced = manifests_of(table, snapshot)
    written = []
    for entries in _in_runs_of_rows(still_live(_all_entries(table, replaced))):
        runtime.check()
        written += _write_entries(table, entries)
    return Relisting(tuple(replaced), tuple(written))


def _in_runs_of_rows(entries: list[ManifestEntry]) -> Iterator[list[ManifestEntry]]:
    """The files of the same rows stay together."""
    run: list[ManifestEntry] = []
    end_row = 0
    for entry in sorted(entries, key=lambda entry: entry.file.first_row_id or 0):
        first_row = entry.file.first_row_id or 0
        if len(run) >= _RELISTED_ENTRIES and first_row >= end_row:
            yield run
            run = []
        run.append(entry)
        end_row = max(end_row, first_row + entry.file.row_count)
    if run:
        yield run


def _difference(table: PaimonTable, earlier: Sequence[Manifest], later: Sequence[Manifest]) -> list[ManifestEntry]:
    """The entries that lead from the files of the `earlier` manifests to those of the `later` ones."""
    shared = {manifest.file_name for manifest in earlier} & {manifest.file_name for manifest in later}
    balance: Counter[tuple[str, int]] = Counter()
    entries = {}
    for sign, manifests in ((-1, earlier), (1, later)):
        own = [manifest for manifest in manifests if manifest.file_name not in shared]
        for entry in _all_entries(table, own):
            balance[_key_of(entry)] += sign * _sign_of(entry)
            entries[_key_of(entry)] = entry
    removed = [replace(entries[key], kind=DELETE) for key, count in balance.items() if count < 0]
    added = [replace(entries[key], kind=ADD) for key, count in balance.items() if count > 0]
    return removed + added


def _sign_of(entry: ManifestEntry) -> int:
    return 1 if entry.kind == ADD else -1


class _SnapshotWriter:
    """Writes the manifests of the snapshot after `last`, and keeps their names."""

    def __init__(self, table: PaimonTable, last: PaimonSnapshot | None):
        self._table = table
        self._last = last
        self.names: list[str] = []

    def manifests(self, entries: Sequence[ManifestEntry]) -> list[Manifest]:
        written = _write_entries(self._table, entries)
        self.names += [manifest.file_name for manifest in written]
        return written

    def base(self, change: Change) -> list[Manifest]:
        """The manifests of all that was there before the change."""
        base = manifests_of(self._table, self._last)
        if change.relisting is not None:
            since = _difference(self._table, change.relisting.replaced, base)
            return [*change.relisting.written, *self.manifests(since)]

        first_small = len(base)
        while first_small and _is_small(base[first_small - 1]):
            first_small -= 1
        most_small = _MOST_SMALL
        if change.index_added:  # which takes as many requests as a merge, so that waits for the next commit
            most_small += 1
        if len(base) - first_small >= most_small:
            base[first_small:] = self.manifests(_merged(_all_entries(self._table, base[first_small:])))
        return base

    def index_manifest(self, change: Change) -> str | None:
        """The name of the list of all deletion vectors and B-trees after the change."""
        from pypaimon.manifest.index_manifest_file import IndexManifestFile

        if not change.index_added and not change.index_removed:
            return self._last.index_manifest if self._last else None
        gone = {entry.index_file.file_name for entry in change.index_removed}
        kept = [entry for entry in index_entries(self._table, self._last) if entry.index_file.file_name not in gone]
        entries = [*kept, *change.index_added]
        if not entries:
            return None
        name = str(_sealing(IndexManifestFile(self._table)).write(entries))
        self.names.append(name)
        return name


def _is_small(manifest: Manifest) -> bool:
    return manifest.num_added_files + manifest.num_deleted_files < _SMALL_ENTRIES


def _delta_of(table: PaimonTable, change: Change, snapshot_id: int) -> list[ManifestEntry]:
    from pypaimon.manifest.schema import manifest_entry
    from pypaimon.table.row.generic_row import GenericRow

    delta = [replace(entry, kind=DELETE) for entry in change.removed]
    places = {_place_among_layers(entry.file) for entry in change.removed if is_side_file(entry.file)}
    for file in change.added:
        takes_the_place_of_one = is_side_file(file) and _place_among_layers(file) in places
        if table.options.row_tracking_enabled() and not takes_the_place_of_one:
            # Where several files hold a column of the same rows, the highest number wins.
            file = file.assign_sequence_number(snapshot_id, snapshot_id)
        delta.append(manifest_entry.ManifestEntry(ADD, GenericRow([], []), 0, table.total_buckets, file))
    return delta


def _place_among_layers(file: DataFile) -> tuple[object, ...]:
    """A copy of a file keeps this, so that it stays beneath the files that have updated its rows."""
    return file.first_row_id, file.row_count, file.write_cols and file.write_cols[0], file.max_sequence_number


def _staged_paths(table: PaimonTable, change: Change) -> list[str]:
    moved = {entry.file.file_name for entry in change.removed}
    paths = [data_files.data_path(table, file) for file in change.added if file.file_name not in moved]
    if change.relisting is not None:
        paths += change.relisting.paths(table)
    return paths


def _commit_kind(change: Change) -> str:
    if change.is_compaction:
        return "COMPACT"
    has_deletion_vectors = any(entry.index_file.dv_ranges for entry in change.index_added)
    if change.removed or has_deletion_vectors:
        return "OVERWRITE"
    return "APPEND"


def prepare(table: PaimonTable, last: PaimonSnapshot | None, change: Change, user: str) -> Prepared:
    """Writes all of the snapshot after `last`, except the file that commits it."""
    from pypaimon.snapshot.snapshot import BATCH_COMMIT_IDENTIFIER, Snapshot
    from pypaimon.snapshot.snapshot_commit import PartitionStatistics

    snapshot_id = 1
    earlier_rows = 0
    next_row_id = 0
    watermark = None
    if last is not None:
        snapshot_id = last.id + 1
        earlier_rows = last.total_record_count or 0
        next_row_id = last.next_row_id or 0
        watermark = last.watermark

    writer = _SnapshotWriter(table, last)
    lists, _ = managers(table)
    list_id = uuid.uuid4()
    base_list = f"manifest-list-{list_id}-0"
    delta_list = f"manifest-list-{list_id}-1"
    delta = _delta_of(table, change, snapshot_id)
    base_list_size = lists.write(base_list, writer.base(change))
    delta_list_size = lists.write(delta_list, writer.manifests(delta))
    index_manifest = writer.index_manifest(change)

    paths = [_path_of(table, name) for name in (base_list, delta_list, *writer.names)]
    paths += [data_files.index_path(table, entry) for entry in change.index_added]
    paths += change.own_paths
    data_paths = _staged_paths(table, change)
    durability.sync_files([*paths, *data_paths])
    now = storage_times.written_at(table, _path_of(table, delta_list))

    more_rows = sum(_sign_of(entry) * entry.file.row_count for entry in delta)
    more_bytes = sum(_sign_of(entry) * entry.file.file_size for entry in delta)
    more_files = len(change.added) - len(change.removed)
    snapshot = Snapshot(
        version=3,
        id=snapshot_id,
        schema_id=table.table_schema.id,
        base_manifest_list=base_list,
        base_manifest_list_size=base_list_size,
        delta_manifest_list=delta_list,
        delta_manifest_list_size=delta_list_size,
        total_record_count=earlier_rows + more_rows,
        delta_record_count=more_rows,
        commit_user=user,
        commit_identifier=BATCH_COMMIT_IDENTIFIER,
        commit_kind=_commit_kind(change),
        time_millis=_time_after(table, last, int(1000 * now)),
        index_manifest=index_manifest,
        watermark=watermark,
        next_row_id=next_row_id + change.new_rows if table.options.row_tracking_enabled() else None,
        properties=change.properties,
    )
    statistics = [PartitionStatistics.create({}, more_rows, more_files, more_bytes, None, table.total_buckets)]
    return Prepared(snapshot, statistics, paths, data_paths, now)


def _time_after(table: PaimonTable, last: PaimonSnapshot | None, now: int) -> int:
    """In milliseconds. Paimon's time travel needs times that rise, but a time from the future is not handed on."""
    if last is None or last.time_millis <= now:
        return now
    with suppress(FileNotFoundError):
        written = storage_times.written_at(table, table.snapshot_manager().get_snapshot_path(last.id))
        return max(now, min(last.time_millis, int(1000 * written)))
    return now
