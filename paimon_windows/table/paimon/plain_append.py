"""Appends Arrow tables with pypaimon's own writer, for the demo and the scripts."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path

import pyarrow as pa

from .data_files import for_writing

_BLOB_OPTIONS = {"row-tracking.enabled": "true", "data-evolution.enabled": "true"}


def append(
    warehouse: Path,
    name: str,
    parts: Iterable[pa.Table],
    options: Mapping[str, str] | None = None,
    primary_keys: list[str] | None = None,
) -> Path:
    """Commits `parts` at once to the table `"db.table"`, each in files of its own. Returns the table's directory.

    The table is created if it is missing. `large_binary` columns become BLOBs.
    """
    from pypaimon import CatalogFactory, Schema

    catalog = CatalogFactory.create({"warehouse": str(warehouse.resolve())})
    database = name.partition(".")[0]
    catalog.create_database(database, True)

    builder = None
    messages = []
    for part in parts:
        if builder is None:
            all_options = _options_for(part.schema) | dict(options or {})
            schema = Schema.from_pyarrow_schema(part.schema, primary_keys=primary_keys, options=all_options)
            catalog.create_table(name, schema, True)
            builder = for_writing(catalog.get_table(name)).new_batch_write_builder()
        writer = builder.new_write()
        writer.write_arrow(part)
        messages += writer.prepare_commit()
        writer.close()
    if builder is not None:
        builder.new_commit().commit(messages)
    return Path(catalog.get_table(name).table_path)


def _options_for(schema: pa.Schema) -> dict[str, str]:
    if pa.large_binary() in schema.types:
        return _BLOB_OPTIONS
    return {}
