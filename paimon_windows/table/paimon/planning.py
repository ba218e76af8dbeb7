"""Lists the splits of a snapshot, and refuses or mends those that pypaimon would read wrongly."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Sequence

from ...errors import PaimonWindowsWarning, TableError
from .. import options as java
from . import manifest_reading, splits, tables
from .patches import Patches
from .types import PaimonSnapshot, PaimonSplit, PaimonTable, internals

_POSTPONED_BUCKETS = -2

_patches = Patches("in_our_scan")


def plan(table: PaimonTable, columns: list[str], name: str) -> list[PaimonSplit]:
    """The authorised splits of a table from `tables.at_snapshot`. Messages call it `name`."""
    options = table.options
    _require_plannable(table, name)
    planned = _scan(table, columns)
    if options.deletion_vectors_enabled() and not any(map(splits.has_deletions, planned)):
        _require_index_manifest(table)
    may_hide_rows = options.batch_scan_skip_level0() or options.bucket() == _POSTPONED_BUCKETS
    if table.is_primary_key_table and may_hide_rows:
        planned = _with_uncompacted(table, columns, planned, name)
    if options.data_evolution_enabled():
        for split in planned:
            _refuse_nested_updates(table, split, columns, name)
            splits.rename_write_columns(table, splits.without_restrictions(split))
    if table.is_primary_key_table and any(map(_has_overlapping_files, planned)):
        java.require_mergeable(table.table_schema.options, name)
    return planned


def partitions(table: PaimonTable, snapshot: PaimonSnapshot | None) -> set[str]:
    """Those that have files. A table without partition keys is one partition."""
    if snapshot is None:
        return set()
    bound = tables.at_snapshot(table, snapshot, table.table_schema.id)
    columns = list(table.partition_keys) or table.field_names[:1]
    return {str(split.partition.values) for split in _scan(bound, columns)}


def _snapshot_of(table: PaimonTable) -> PaimonSnapshot:
    snapshot: PaimonSnapshot = internals(table)._read_snapshot
    return snapshot


def _has_overlapping_files(split: PaimonSplit) -> bool:
    return len(split.files) > 1 and not split.raw_convertible


def _require_plannable(table: PaimonTable, name: str) -> None:
    if str(table.table_schema.options.get("manifest.format", "avro")).lower() != "avro":
        raise TableError(
            f"{name} sets manifest.format, and pypaimon reads only Avro manifests.", remedy="Rewrite the table."
        )
    has_catalog = internals(table).catalog_environment.catalog_loader is not None
    if table.options.query_auth_enabled and not has_catalog:
        raise TableError(
            f"{name} sets query-auth.enabled, and reading its directory would skip the row filters and masks.",
            remedy='Open it as "db.table" with catalog={...}.',
        )


def _require_index_manifest(table: PaimonTable) -> None:
    """Where that file is missing, pypaimon gives the deleted rows."""
    index_manifest = _snapshot_of(table).index_manifest
    if index_manifest:
        table.file_io.get_file_status(f"{table.table_path}/manifest/{index_manifest}")


def _refuse_nested_updates(table: PaimonTable, split: PaimonSplit, columns: list[str], name: str) -> None:
    """A file that holds only `pose.x` of a struct `pose` is skipped by pypaimon, which then gives the old values."""
    if not java.is_on(table.table_schema.options, "data-evolution.nested-field.enabled"):
        return
    wanted = {field.id: field.name for field in table.fields if field.name in columns}
    for file in split.files:
        ids = splits.field_ids(table, file.schema_id)
        nested_paths = set(file.write_cols or ()) - set(ids)
        for path in nested_paths:
            for struct, field_id in ids.items():
                if field_id in wanted and path.startswith(f"{struct}."):
                    raise TableError(
                        f"{name} sets data-evolution.nested-field.enabled, and {file.file_name} updates only "
                        f"{path!r}, which pypaimon cannot read.",
                        remedy=f"Compact the table with Flink or Spark, or leave {wanted[field_id]!r} out of columns=.",
                    )


def _with_uncompacted(
    table: PaimonTable, columns: list[str], planned: list[PaimonSplit], name: str
) -> list[PaimonSplit]:
    """These tables show rows only after a compaction, which pypaimon cannot run."""
    stored = _snapshot_of(table).total_record_count or 0
    hidden = stored - sum(split.row_count for split in planned)
    if hidden <= 0 or (planned and splits.restrictions(planned[0])):
        return planned
    if table.options.bucket() == _POSTPONED_BUCKETS:
        feature = "postponed buckets (bucket=-2)"
        if java.is_on(table.table_schema.options, "postpone.merge-on-read"):
            feature += " and postpone.merge-on-read, which pypaimon lacks"
    elif not table.options.deletion_vectors_enabled():
        feature = "merge-engine=first-row"
    elif planned:
        feature = "deletion vectors"
    else:
        return _scan(table.copy_without_time_travel({"deletion-vectors.merge-on-read": "true"}), columns)
    cause = f"{name} uses {feature}, so {hidden:,} of its records stay invisible until it is compacted."
    remedy = "Compact it with Flink or Spark."
    if not planned:
        raise TableError(cause, remedy=remedy)
    warnings.warn(f"{cause} {remedy}", PaimonWindowsWarning, stacklevel=2)
    return planned


def _scan(table: PaimonTable, columns: list[str]) -> list[PaimonSplit]:
    _install()
    scan = internals(table).new_read_builder().with_projection(columns).new_scan()
    manifest_reading.adapt(scan.file_scanner.manifest_file_manager, table)
    with _patches.active():
        return list(scan.plan().splits())


@functools.cache
def _install() -> None:
    from pypaimon.read.scanner import split_generator

    _patches.add(split_generator, "canonical_data_file_path", _data_file_path)


def _data_file_path(
    original: Callable[..., str], table: PaimonTable, partition: Sequence[object], bucket: int, file_name: str
) -> str:
    """pypaimon works out the folder anew for each file, which takes longer than all the rest of a plan."""
    if "%" in file_name:  # which may change how the folder is spelled
        return original(table, partition, bucket, file_name)
    folders: dict[object, str] = vars(table).setdefault("_data_folders", {})
    place = (tuple(partition), bucket)
    if place not in folders:
        folders[place] = original(table, partition, bucket, file_name).removesuffix(file_name)
    return folders[place] + file_name
