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
    catalog.create_database(name.partition(".")[0], True)
    builder, messages = None, []
    for part in parts:
        if builder is None:
            needed = _BLOB_OPTIONS if pa.large_binary() in part.schema.types else {}
            catalog.create_table(
                name,
                Schema.from_pyarrow_schema(
                    part.schema, primary_keys=primary_keys, options={**needed, **(options or {})}
                ),
                True,
            )
            builder = for_writing(catalog.get_table(name)).new_batch_write_builder()
        writer = builder.new_write()
        writer.write_arrow(part)
        messages += writer.prepare_commit()
        writer.close()
    if builder is not None:
        builder.new_commit().commit(messages)
    return Path(catalog.get_table(name).table_path)
