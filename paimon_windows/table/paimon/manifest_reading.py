"""How manifests are read for a plan. A table has an entry for each episode's video, however well it is compacted."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .types import ManifestEntry, PaimonRow, PaimonTable, internals

Record = dict[str, Any]  # an entry as Avro has it


def adapt(manager: Any, table: PaimonTable) -> None:
    """Changes the `ManifestFileManager` of one scan, which must have no filter of its own."""
    _accept_old_manifests(manager)
    needs_statistics = table.is_primary_key_table or table.options.query_auth_enabled
    if not needs_statistics:
        manager.read = _BareEntries(table, manager.read).read


def _accept_old_manifests(manager: Any) -> None:
    """Those from Java Paimon 0.9 lack a field that pypaimon takes for granted."""
    original = manager._get_value_stats_fields

    def value_stats_fields(file: Record, schema: object) -> object:
        return original({"_VALUE_STATS_COLS": None, **file}, schema)

    manager._get_value_stats_fields = value_stats_fields


class _BareEntries:
    """Makes entries without their keys, statistics and times. Those take most of the time, and a plan drops them."""

    def __init__(self, table: PaimonTable, original: Callable[..., list[ManifestEntry]]):
        from pypaimon.manifest.schema import data_file_meta, manifest_entry, simple_stats
        from pypaimon.table.row import generic_row

        self._original = original
        self._new_file = data_file_meta.DataFileMeta
        self._new_entry = manifest_entry.ManifestEntry
        self._parse_row = generic_row.GenericRowDeserializer.from_bytes
        self._no_key = generic_row.GenericRow([], [])
        self._no_statistics = simple_stats.SimpleStats.empty_stats()
        self._partition_fields = internals(table).partition_keys_fields
        self._partitions: dict[bytes, PaimonRow] = {}

    def read(self, name: str, is_wanted: Callable[[ManifestEntry], bool], *given: Any, **named: Any) -> list[Any]:
        """pypaimon reads the file, and shows each record to a filter. That one keeps it, and turns it down."""
        entries = []

        def keep(record: Record) -> bool:
            entries.append(self._entry(record))
            return False

        try:
            self._original(name, is_wanted, *given, **named | {"early_record_filter": keep})
        except KeyError:  # a record lacks a field, which is for pypaimon to accept or to refuse
            return self._original(name, is_wanted, *given, **named)
        return [entry for entry in entries if is_wanted(entry)]

    def _entry(self, record: Record) -> ManifestEntry:
        stored = record["_FILE"]
        file = self._new_file(
            file_name=stored["_FILE_NAME"],
            file_size=stored["_FILE_SIZE"],
            row_count=stored["_ROW_COUNT"],
            min_key=self._no_key,
            max_key=self._no_key,
            key_stats=self._no_statistics,
            value_stats=self._no_statistics,
            min_sequence_number=stored["_MIN_SEQUENCE_NUMBER"],
            max_sequence_number=stored["_MAX_SEQUENCE_NUMBER"],
            schema_id=stored["_SCHEMA_ID"],
            level=stored["_LEVEL"],
            extra_files=stored["_EXTRA_FILES"],
            delete_row_count=stored["_DELETE_ROW_COUNT"],
            embedded_index=stored["_EMBEDDED_FILE_INDEX"],
            file_source=stored["_FILE_SOURCE"],
            value_stats_cols=[],
            external_path=stored.get("_EXTERNAL_PATH"),
            first_row_id=stored.get("_FIRST_ROW_ID"),
            write_cols=stored.get("_WRITE_COLS"),
            write_cols_sequences=stored.get("_WRITE_COLS_SEQUENCES"),
        )
        partition = self._partition(record["_PARTITION"])
        entry: ManifestEntry = self._new_entry(
            record["_KIND"], partition, record["_BUCKET"], record["_TOTAL_BUCKETS"], file
        )
        return entry

    def _partition(self, stored: bytes) -> PaimonRow:
        if stored not in self._partitions:
            self._partitions[stored] = self._parse_row(stored, self._partition_fields)
        return self._partitions[stored]
