"""Labels as people type them: in a spreadsheet that was saved as text, or as NAME=VALUE."""

from __future__ import annotations

import codecs
import csv
import io
import json
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import ArgumentError
from ..table.lerobot import TASK
from ..writing import label_rows
from ..writing.contents import EPISODE, FRAME

MOST_BYTES = 256 << 20
_SEPARATORS = ",;\t|"
_HEADER_LINES = 50  # among which the header must be
_BOOLEANS = {"true": True, "false": False, "yes": True, "no": False, "1": True, "0": False}
_BOOLEAN = re.compile("true|false", re.IGNORECASE)
_LIKE_A_NUMBER = re.compile(r"[+-]?((0|[1-9]\d*)([.,]\d*)?|\.\d+)([eE][+-]?\d+)?")  # "007" is text


def _folded(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip()).casefold()


def read_sheet(path: Path, schema: pa.Schema) -> pa.Table:
    """`schema` is the table's, whose columns decide the spelling and the type of those that they match."""
    if path.stat().st_size > MOST_BYTES:
        raise ArgumentError(f"{path} is over {MOST_BYTES >> 20} MB. Divide it, or pass its rows to set_labels.")
    data = path.read_bytes()
    if data.startswith(b"PAR1"):
        try:
            table = pq.read_table(pa.BufferReader(data))
        except (pa.ArrowException, OSError) as error:
            raise ArgumentError(f"{path} is a damaged Parquet file: {error}") from None
        table = table.drop_columns([name for name in table.column_names if name.startswith("__index_level_")])
        return table.rename_columns(_spelled(table.column_names, schema))
    separator, header, rows = _cells(path, _text(path, data))
    columns: dict[str, pa.Array] = {}
    for place, name in enumerate(_spelled(header, schema)):
        cells = {line: row[place].strip() if place < len(row) else "" for line, row in rows.items()}
        if name in columns:
            raise ArgumentError(f"{path} has two columns called {name!r}.")
        if name and (any(cells.values()) or name in (EPISODE, FRAME, *schema.names)):
            columns[name] = typed(name, {f"{path}, line {n}": cell for n, cell in cells.items()}, schema, separator)
    for line, row in rows.items():
        if any(cell.strip() and not "".join(header[place : place + 1]).strip() for place, cell in enumerate(row)):
            raise ArgumentError(
                f"{path}, line {line}, has a value in a column without a name. Name that column, or put quotes around "
                f"text that has a {separator!r}."
            )
    return pa.table(columns)


def _text(path: Path, data: bytes) -> str:
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise ArgumentError(f'{path} is a workbook. Save its sheet as "CSV UTF-8".')
    try:
        return data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        raise ArgumentError(f'{path}, line {line}, is not in UTF-8. Save it as "CSV UTF-8".') from None


def _cells(path: Path, text: str) -> tuple[str, list[str], dict[int, list[str]]]:
    """The header is the first line that has the episodes' column, and its separator the one that brings that out."""
    lines = io.StringIO(text, newline="").readlines()
    for start, line in enumerate(lines[:_HEADER_LINES]):
        for separator in _SEPARATORS:
            if len(line) > csv.field_size_limit():
                break
            header = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            if EPISODE in map(_folded, header):
                reader = csv.reader(lines[start + 1 :], delimiter=separator, skipinitialspace=True, strict=True)
                try:
                    rows = dict((start + 1 + reader.line_num, row) for row in reader if "".join(row).strip())  # noqa: C402
                except csv.Error as error:
                    raise ArgumentError(
                        f"{path}, line {start + 1 + reader.line_num}: {error}. Check its quotes."
                    ) from None
                if not rows:
                    raise ArgumentError(f"{path} has no rows below its header.")
                return separator, header, rows
    raise ArgumentError(
        f"{path} has no header with a column {EPISODE} in its first {_HEADER_LINES} lines. Add one, with commas, "
        "semicolons, tabs or | between the names."
    )


def _spelled(header: Sequence[str], schema: pa.Schema) -> list[str]:
    """A sheet that writes "Episode Index" is taken to write all its names that way."""
    known = {_folded(name): name for name in (*schema.names, TASK)}
    is_styled = EPISODE not in map(str.strip, header)
    names = [name.strip() for name in header]
    return [n if n in schema.names else known.get(_folded(n), _folded(n) if is_styled else n) for n in names]


def typed(name: str, cells: Mapping[str, str], schema: pa.Schema, separator: str = ",") -> pa.Array:
    """In the type of the table's column, or else in that of most cells. `cells` are by their place, for messages."""
    filled = [text for text in cells.values() if text]
    kind = schema.field(name).type if name in schema.names else pa.string() if name == TASK else None
    remedy = ""
    if kind is None:
        guesses = {pa.bool_(): _BOOLEAN, pa.float64(): _LIKE_A_NUMBER}
        fitting = (
            guess for guess, form in guesses.items() if 2 * sum(map(bool, map(form.fullmatch, filled))) > len(filled)
        )
        kind, remedy = next(fitting, pa.string()), " like the others. Mend it, or leave the cell empty"
    read: Callable[[str], Any]
    if name in (EPISODE, FRAME):
        read, wanted = _key, "a whole number"
    elif pa.types.is_boolean(kind):
        read, wanted = (lambda text: _BOOLEANS[text.lower()]), "true or false"
    elif pa.types.is_integer(kind) or pa.types.is_floating(kind):
        read, wanted = partial(_number, separator), f"a number with no mark between its thousands{remedy}"
    else:
        read, wanted = json.loads if pa.types.is_nested(kind) else str, f"JSON for {kind}"
    values = []
    for place, text in cells.items():
        try:
            values.append(read(text) if text or read is _key else None)
        except (KeyError, ValueError, RecursionError):
            raise ArgumentError(f"{place}: {name!r} is {text[:40]!r}, but must be {wanted}.") from None
    return label_rows.array_of(name, values)


def _key(text: str) -> int:
    return int(re.sub(r"[.,]0*$", "", text))


def _number(separator: str, text: str) -> float:
    """Beside semicolons a comma is a decimal one, and a point may mark thousands. Beside tabs, a comma may too."""
    doubtful = {",": None, ";": r"\."}.get(separator, ",")
    if "_" in text or (doubtful and re.fullmatch(rf"[+-]?[1-9]\d?\d?({doubtful}\d{{3}})+", text)):
        raise ValueError
    text = text.replace(",", ".") if doubtful else text
    return int(text) if text.lstrip("+-").isdigit() else float(text)
