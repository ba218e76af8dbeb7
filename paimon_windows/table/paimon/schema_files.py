"""The text of a table's schema files, in the form that every Paimon reader takes.

pypaimon gives a VECTOR the key `nullable`, which repeats what the type's name says. paimon-rust refuses a table if any
of the schemas that its files were written under has that key.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from ..storage import durability
from ..storage.location import local_path
from .seals import sealed_json


def text_of(schema: Any) -> str:
    """Of pypaimon's `TableSchema`."""
    from pypaimon.common.json_util import JSON

    return _text(_portable(JSON.to_json(schema)))


def _text(schema: Any) -> str:
    return sealed_json(json.dumps(schema, indent=2, ensure_ascii=False))


def _portable(text: str) -> Any:
    return json.loads(text, object_hook=_without_extra_key)


def _without_extra_key(entry: dict[str, Any]) -> dict[str, Any]:
    if entry.get("type") in ("VECTOR", "VECTOR NOT NULL"):
        entry.pop("nullable", None)
    return entry


def mend(table: Any) -> None:
    """Takes that key out of the stored schemas of pypaimon's `table`. They mean the same afterwards.

    A schema must never be seen half written, so this does nothing where a file cannot be replaced in one step.
    """
    is_local = local_path(str(table.table_path)) is not None
    if not is_local and not str(table.table_path).startswith("s3://"):
        return
    for number in range(table.table_schema.id + 1):
        path = f"{table.table_path}/schema/schema-{number}"
        if not table.file_io.exists(path):
            continue
        stored = table.file_io.read_file_utf8(path)
        portable = _portable(stored)
        if portable == json.loads(stored):
            continue
        text = _text(portable)
        if is_local:
            durability.replace(Path(str(local_path(path))), text)
        else:
            table.file_io.write_file(path, text, overwrite=True)
