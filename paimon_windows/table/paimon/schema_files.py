"""The text of a table's schema files, in the form that every Paimon reader takes.

pypaimon gives a VECTOR the key `nullable`, which repeats what the type's name says. paimon-rust refuses a table if any
of the schemas that its files were written under has that key.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from ..storage import durability
from ..storage.names import local_path
from .seals import sealed_json
from .types import PaimonSchema, PaimonTable


def path_of(table_path: str, schema_id: int) -> str:
    return f"{table_path}/schema/schema-{schema_id}"


def text_of(schema: PaimonSchema) -> str:
    from pypaimon.common.json_util import JSON

    return _sealed_text(_portable(JSON.to_json(schema)))


def _sealed_text(schema: dict[str, Any]) -> str:
    return sealed_json(json.dumps(schema, indent=2, ensure_ascii=False))


def _portable(text: str) -> dict[str, Any]:
    return dict(json.loads(text, object_hook=_without_extra_key))


def _without_extra_key(entry: dict[str, Any]) -> dict[str, Any]:
    if entry.get("type") in ("VECTOR", "VECTOR NOT NULL"):
        entry.pop("nullable", None)
    return entry


def mend(table: PaimonTable) -> None:
    """Takes that key out of the table's stored schemas. They mean the same afterwards.

    A schema must never be seen half written, so this does nothing where a file cannot be replaced in one step.
    """
    table_path = str(table.table_path)
    if local_path(table_path) is None and not table_path.startswith("s3://"):
        return
    for schema_id in range(table.table_schema.id + 1):
        path = path_of(table_path, schema_id)
        if not table.file_io.exists(path):
            continue
        stored = table.file_io.read_file_utf8(path)
        portable = _portable(stored)
        if portable == json.loads(stored):
            continue

        local = local_path(path)
        if local is None:
            table.file_io.write_file(path, _sealed_text(portable), overwrite=True)
        else:
            durability.replace(Path(local), _sealed_text(portable))
