"""Reads and changes the rows of a companion, which all fit in memory."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import pyarrow as pa

from ...table.paimon import data_files
from ...table.paimon.manifests import Change
from ...table.paimon.types import DataFile
from .destination import SmallTable
from .open_table import OpenTable

ENTRIES = pa.schema({"key": pa.string(), "value": pa.string()})  # of info and stats; each value is JSON

# Each reader opens every file. So once this many have under so many rows, the next rows join them in one.
_MOST_SMALL_FILES = 32
_SMALL_FILE_ROWS = 1024


def all_rows(table: OpenTable) -> pa.Table:
    return _read(table).rows


def _read(table: OpenTable) -> SmallTable:
    """A file never changes, so only those are read that this process has not read before."""
    destination = table.destination
    known = destination.small_tables.get(destination.name)
    if known is not None and known.version == table.version:
        return known

    by_files = {}
    parts = [table.schema.empty_table()]
    for group in table.contents.groups():
        if known is not None and known.version.schema_id == table.version.schema_id and group.names in known.by_files:
            rows = known.by_files[group.names]
        else:
            rows = table.contents.read(group, table.schema.names).cast(table.schema)
        by_files[group.names] = rows
        parts.append(rows.filter(table.contents.is_live(group)))

    read = SmallTable(table.version, pa.concat_tables(parts), by_files)
    destination.small_tables[destination.name] = read
    return read


def written(table: OpenTable, parts: Iterable[pa.Table]) -> list[DataFile]:
    files = []
    for part in parts:
        if len(part):
            files += table.call("write to", partial(data_files.write_files, table.table, part))
    return files


def replacement(table: OpenTable, rows: pa.Table, properties: dict[str, str], is_compaction: bool = False) -> Change:
    removed = table.contents.entries
    return Change(properties, written(table, [rows]), removed, is_compaction=is_compaction)


def merging(table: OpenTable) -> Change | None:
    """The change that puts all rows into one file, if they are in several."""
    if len(table.contents.entries) < 2:
        return None
    return replacement(table, all_rows(table), table.properties, is_compaction=True)


def read_entries(table: OpenTable | None) -> dict[str, Any]:
    """Of the companion `info` or `stats`."""
    if table is None:
        return {}
    return {row["key"]: json.loads(row["value"]) for row in all_rows(table).to_pylist()}


def with_entries(table: OpenTable, entries: Mapping[str, Any], properties: dict[str, str]) -> Change:
    """The change that gives the companion `info` or `stats` those entries."""
    texts = _as_json(entries)
    if texts == _as_json(read_entries(table)):
        return Change(properties)
    return replacement(table, pa.table([list(texts), list(texts.values())], schema=ENTRIES), properties)


def _as_json(entries: Mapping[str, Any]) -> dict[str, str]:
    return {key: json.dumps(value, ensure_ascii=False, separators=(",", ":")) for key, value in entries.items()}


def adding(table: OpenTable, rows: pa.Table) -> Change:
    """The change that appends those rows."""
    small = [group for group in table.contents.groups() if group.anchor.row_count < _SMALL_FILE_ROWS]
    if len(small) < _MOST_SMALL_FILES or table.contents.deleted:
        return Change({}, written(table, [rows]))

    stored = _read(table).by_files
    parts = [stored[group.names] for group in small]
    removed = []
    for group in small:
        removed += group.entries
    joined = pa.concat_tables([*parts, rows], promote_options="permissive")
    return Change({}, written(table, [joined]), removed)
