"""Saves a listing of episodes as a sheet that `label --file` reads."""

from __future__ import annotations

import io
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ...curating.listing import LISTED_VERSION, OWN_COLUMNS
from ...errors import StorageError
from ...table.numbers import is_list
from ...table.storage import durability
from ...table.versions import Version
from .escaping import escaped

_BYTE_ORDER_MARK = "\N{ZERO WIDTH NO-BREAK SPACE}"
_ROUNDED_INTEGER = r"^(-?\d{11,})$"  # which a spreadsheet may save as 1.23457E+11


def version_cell(version: Version) -> str:
    """With a letter in front, so that it is no number. The fingerprint tells another table's sheet."""
    return f"v{version.snapshot_id}-{version.fingerprint[:8]}"


def save_sheet(rows: pa.Table, version: Version, path: Path) -> None:
    """`rows` are of that version of the table. An older file stays whole until the new one is."""
    rows = rows.append_column(LISTED_VERSION, pa.repeat(version_cell(version), len(rows)))
    columns = [cells_of(name, rows[name].combine_chunks()) for name in rows.column_names]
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


def cells_of(name: str, values: pa.Array) -> pa.Array:
    """A column of numbers stays one, and so without quotes, unless a spreadsheet would spoil some of them."""
    texts = as_texts(name, values)
    if pa.types.is_integer(values.type):
        cells = pc.replace_substring_regex(texts, _ROUNDED_INTEGER, r"'\1")
    elif pa.types.is_floating(values.type):
        cells = pc.replace_substring(texts, "-inf", "'-inf")
    elif pa.types.is_boolean(values.type):
        cells = texts
    else:
        return escaped(texts)
    return values if cells.equals(texts) else cells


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
