"""Saves a listing of episodes as a sheet that `label --file` reads."""

from __future__ import annotations

import io
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

from ...curating.listing import OWN_COLUMNS
from ...errors import StorageError
from ...table.numbers import is_list
from ...table.storage import durability
from .formulas import escaped

_BYTE_ORDER_MARK = "\N{ZERO WIDTH NO-BREAK SPACE}"


def save_sheet(rows: pa.Table, path: Path) -> None:
    """An older file stays whole until the new one is."""
    columns = [_cells(name, rows[name].combine_chunks()) for name in rows.column_names]
    sheet = io.BytesIO()
    pyarrow.csv.write_csv(pa.table(columns, escaped(pa.array(rows.column_names)).to_pylist()), sheet)
    text = sheet.getvalue().decode()
    if not text.isascii():  # or Excel would garble it. Other programs stumble over the mark, so it is not always there
        text = _BYTE_ORDER_MARK + text
    try:
        durability.replace(path, text)
    except OSError as error:
        cause = f"{path} could not be written: {error.strerror}."
        raise StorageError(cause, remedy="Name another file, or make room.") from None


def _cells(name: str, values: pa.Array) -> pa.Array:
    if pa.types.is_integer(values.type) or pa.types.is_floating(values.type) or pa.types.is_boolean(values.type):
        return values
    return escaped(as_texts(name, values))


def as_texts(name: str, values: pa.Array) -> pa.Array:
    """A column of a listing, as its cells spell it."""
    if not pa.types.is_nested(values.type):
        return values.cast(pa.string())
    if name in OWN_COLUMNS and is_list(values.type):
        return pa.array([", ".join(names) or None for names in values.to_pylist()], pa.string())
    return pa.array([_as_json(value) for value in values.to_pylist()], pa.string())


def _as_json(value: object) -> str | None:
    if value is None:
        return None
    return json.dumps(value, ensure_ascii=False, default=str)
