"""A spreadsheet of labels that was saved as text, with commas, semicolons, tabs or | between its cells."""

from __future__ import annotations

import codecs
import csv
import io
from array import array
from collections.abc import Iterator
from itertools import islice, zip_longest
from pathlib import Path
from typing import TextIO

import pyarrow as pa

from ...curating.listing import LISTED_VERSION
from ...errors import ArgumentError
from ...table.key_columns import EPISODE, FRAME
from .cells import parse_cells
from .column_names import LabelFile, column_names, labels_among, snake_case
from .escaping import unescaped
from .limits import CELL_BYTES, FileLimits

_SEPARATORS = ",;\t|"
_HEADER_LINES = 50  # among which the header must be
_CELLS_AT_ONCE = 1 << 16  # that are Python objects
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # how .xlsx and .xls files begin


def read_csv(data: bytes, schema: pa.Schema, limits: FileLimits) -> LabelFile:
    """Without the empty columns that the table does not have."""
    path = limits.path
    text = _text(path, data)
    separator, header, header_line = _header(path, text)
    header = unescaped(pa.array(header)).to_pylist()
    cells = _Cells(limits, column_names(header, schema), separator)
    cells.read(_rows(path, text, separator, header_line))
    if not cells.lines:
        raise ArgumentError(f"{path} has no rows below its header.", remedy="Add a row for each episode to label.")

    def place_of(row: int) -> str:
        return f"{path}, line {cells.lines[row]}"

    known = {EPISODE, FRAME, *schema.names}
    labels = labels_among(cells.names)
    wanted = {name: label for name, label in labels.items() if cells.is_filled(name) or label in known}
    limits.check_unpacked(len(cells.lines) * len(wanted) * CELL_BYTES)
    columns = {}
    for name, label in wanted.items():
        columns[label] = parse_cells(label, unescaped(cells.pop(name)), place_of, schema, separator)

    left_out = [name for name in cells.names if name not in labels]
    versions = None
    if LISTED_VERSION in left_out:
        versions = cells.pop(LISTED_VERSION).to_pylist()
    elif left_out:
        versions = [""] * len(cells.lines)
    return LabelFile(pa.table(columns), left_out, versions)


def _text(path: Path, data: bytes) -> TextIO:
    if data.startswith(_WORKBOOKS):
        raise ArgumentError(f"{path} is a workbook.", remedy='Save its sheet as "CSV UTF-8".')
    encoding = "utf-8-sig"
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    try:
        data.decode(encoding)  # as a whole, for the place of a fault
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ArgumentError(f"{path}, line {line}, is not in UTF-8.", remedy='Save it as "CSV UTF-8".') from None
    return io.TextIOWrapper(io.BytesIO(data), encoding, newline="")


def _header(path: Path, text: TextIO) -> tuple[str, list[str], int]:
    """Reads up to the first line that has the episodes' column. Returns its separator, its cells and its number."""
    for number, line in enumerate(islice(text, _HEADER_LINES), 1):
        if len(line) > csv.field_size_limit():
            continue
        for separator in _SEPARATORS:
            header = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            if EPISODE in map(snake_case, header):
                return separator, header, number
    raise ArgumentError(
        f"{path} has no header with a column {EPISODE} in its first {_HEADER_LINES} lines.",
        remedy="Add one, with commas, semicolons, tabs or | between the names.",
    )


def _rows(path: Path, text: TextIO, separator: str, header_line: int) -> Iterator[tuple[int, list[str]]]:
    """Those that are not empty, each with the number of its line."""
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            if "".join(row).strip():
                yield header_line + reader.line_num, row
    except csv.Error as error:
        raise ArgumentError(
            f"{path}, line {header_line + reader.line_num}: {error}.", remedy="Check its quotes."
        ) from None


class _Cells:
    """The text of a sheet's cells, kept by column in Arrow arrays. Stretches of empty cells take no room."""

    def __init__(self, limits: FileLimits, header: list[str], separator: str):
        self._limits = limits
        self._header = header
        self._separator = separator
        self._stretches: dict[str, list[tuple[int, pa.Array]]] = {}  # each with its first row
        for name in filter(None, header):
            if name in self._stretches:
                raise ArgumentError(f"{limits.path} has two columns called {name!r}.", remedy="Rename one of them.")
            self._stretches[name] = []
        self.names = list(self._stretches)
        self.lines = array("q")  # of each row

    def read(self, rows: Iterator[tuple[int, list[str]]]) -> None:
        waiting: list[list[str]] = []
        width = 0
        for line, row in rows:
            self.lines.append(line)
            waiting.append(row)
            width = max(width, len(row))
            if width * len(waiting) >= _CELLS_AT_ONCE:
                self._add(waiting)
                waiting = []
                width = 0
        self._add(waiting)

    def _add(self, rows: list[list[str]]) -> None:
        self._limits.check_rows(len(self.lines))
        first = len(self.lines) - len(rows)
        for place, column in enumerate(zip_longest(*rows, fillvalue="")):
            cells = [cell.strip() for cell in column]
            if not any(cells):
                continue
            has_name = place < len(self._header) and self._header[place]
            if not has_name:
                first_filled = next(row for row, cell in enumerate(cells) if cell)
                line = self.lines[first + first_filled]
                raise ArgumentError(
                    f"{self._limits.path}, line {line}, has a value in a column without a name.",
                    remedy=f"Name that column, or put quotes around text that has a {self._separator!r}.",
                )
            self._stretches[self._header[place]].append((first, pa.array(cells, pa.string())))

    def is_filled(self, name: str) -> bool:
        return bool(self._stretches[name])

    def pop(self, name: str) -> pa.Array:
        """Gives up the column, with a cell for each row."""
        parts = []
        end = 0
        for first, cells in self._stretches.pop(name):
            parts += [pa.repeat("", first - end), cells]
            end = first + len(cells)
        return pa.concat_arrays([*parts, pa.repeat("", len(self.lines) - end)])
