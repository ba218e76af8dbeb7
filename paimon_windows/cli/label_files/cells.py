"""The values that typed text stands for, in a sheet's cells or in NAME=VALUE. What is doubtful is refused."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Iterator
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from ...errors import ArgumentError
from ...table.key_columns import EPISODE, FRAME
from ...table.lerobot import TASK
from ...writing.edits.label_arrays import array_of

_BOOLEANS = {"true": True, "false": False, "yes": True, "no": False, "1": True, "0": False}
_LIKE_A_BOOLEAN = "^(?i:true|false)$"
_LIKE_A_NUMBER = r"^[+−-]?((0|[1-9]\d*)([.,]\d*)?|\.\d+)([eE][+-]?\d+)?$"  # "007" is text
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,4})?", re.ASCII | re.IGNORECASE)
_NOT_FINITE = re.compile("[+-]?(nan|inf|infinity)", re.IGNORECASE)
_KEY = re.compile(r"([+-]?\d+)([.,]0*)?", re.ASCII)
_WITH_THOUSANDS = {mark: re.compile(rf"[+-]?[1-9]\d?\d?([{mark}]\d\d\d)+") for mark in ".,"}
_TEXTS_AT_ONCE = 1 << 14


class _CellFormat(NamedTuple):
    parse: Callable[[str], object]  # raises a `ValueError` for other text
    description: str  # completes "must be ..."


def parse_cells(
    name: str,
    cells: pa.Array,
    place_of: Callable[[int], str],
    schema: pa.Schema,
    separator: str,
    way_to_null: str = "leave the cell empty",
) -> pa.Array:
    """In the type of the table's column, or else in that of most cells. An empty cell is null, unless it is a key.

    `place_of` names a cell by its position, and `way_to_null` says how to give no value. Both are for messages.
    """
    cell_format = _format_of(name, cells, schema, separator)
    if cell_format is None:
        return pc.if_else(pc.equal(cells, ""), None, cells)

    encoded = cells.dictionary_encode()
    values: list[object] = []
    for text in _each(encoded.dictionary):
        if not text and name not in (EPISODE, FRAME):
            values.append(None)
            continue
        try:
            values.append(cell_format.parse(text))
        except (ValueError, RecursionError) as error:
            place = place_of(pc.index(cells, text).as_py())
            fault = f"must be {cell_format.description}"
            if isinstance(error, _OutOfRange):
                fault = "is beyond the range of floats"
            remedy = "Mend it." if name in (EPISODE, FRAME) else f"Mend it, or {way_to_null}."
            raise ArgumentError(f"{place}: {name!r} is {text[:40]!r}, but {fault}.", remedy=remedy) from None
    return array_of(name, values).take(encoded.indices)


def _format_of(name: str, cells: pa.Array, schema: pa.Schema, separator: str) -> _CellFormat | None:
    """None for text, which stays as it is."""
    if name in (EPISODE, FRAME):
        return _CellFormat(partial(_key, separator), "a whole number with no mark between its thousands")

    is_new = name not in schema.names
    if not is_new:
        kind = schema.field(name).type
    elif name == TASK:
        kind = pa.string()
    else:
        kind = _type_of_most(cells)

    if pa.types.is_boolean(kind):
        return _CellFormat(_boolean, "true or false")
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        a_number = "a number with no mark between its thousands"
        if is_new:
            return _CellFormat(partial(_new_number, separator), f"{a_number} and no leading zero, like the others")
        return _CellFormat(partial(_number, separator, pa.types.is_integer(kind)), a_number)
    if pa.types.is_date(kind):
        return _CellFormat(date.fromisoformat, "a date such as 2030-12-31")
    if pa.types.is_timestamp(kind):
        return _CellFormat(datetime.fromisoformat, "a time such as 2030-12-31 23:59:00")
    if pa.types.is_nested(kind):
        return _CellFormat(partial(json.loads, parse_float=_float), f"JSON for {kind}")
    return None


def _each(texts: pa.Array) -> Iterator[str]:
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        yield from texts[start : start + _TEXTS_AT_ONCE].to_pylist()


def _type_of_most(cells: pa.Array) -> pa.DataType:
    half_of_filled = pc.not_equal(cells, "").true_count / 2
    if pc.match_substring_regex(cells, _LIKE_A_BOOLEAN).true_count > half_of_filled:
        return pa.bool_()
    if pc.match_substring_regex(cells, _LIKE_A_NUMBER).true_count > half_of_filled:
        return pa.float64()
    return pa.string()


def _boolean(text: str) -> bool:
    if text.lower() not in _BOOLEANS:
        raise ValueError(text)
    return _BOOLEANS[text.lower()]


def _key(separator: str, text: str) -> int:
    """A spreadsheet may write 3 as "3.0". But "1.000" and "1,000" are 1 to some people, and 1000 to others."""
    found = _KEY.fullmatch(_with_decimal_point(separator, text))
    may_have_thousands = any(form.fullmatch(text) for form in _WITH_THOUSANDS.values())
    if found is None or may_have_thousands:
        raise ValueError(text)
    key = int(found[1])
    if abs(key) >= 2**63:
        raise ValueError(text)
    return key


def _with_decimal_point(separator: str, text: str) -> str:
    if separator == ",":
        return text
    return text.replace(",", ".")


def _number(separator: str, is_for_integers: bool, text: str) -> int | float:
    """Beside semicolons a comma is a decimal one, and a point may mark thousands. Beside tabs, a comma may too."""
    text = text.replace("−", "-")  # the minus sign, which some locales write
    thousands_mark = "." if separator == ";" else ","
    if _WITH_THOUSANDS[thousands_mark].fullmatch(text):
        raise ValueError(text)
    text = _with_decimal_point(separator, text)
    if _NOT_FINITE.fullmatch(text):
        return float(text)
    if not _NUMBER.fullmatch(text):
        raise ValueError(text)
    if text.lstrip("+-").isdigit():
        return int(text)
    number = _float(text)
    # A float has too few digits for a large integer that is written with ".0".
    if is_for_integers and abs(number) < 2**63:
        exact = Decimal(text)
        if exact == int(exact):
            return int(exact)
    return number


def _new_number(separator: str, text: str) -> int | float:
    """In a column without a type, "007" may be a code, whose zeros a number would lose."""
    if re.match(r"0\d", text):
        raise ValueError(text)
    return _number(separator, False, text)


class _OutOfRange(ValueError):
    pass


def _float(text: str) -> float:
    """Python alone would make infinity or zero of a number that is too large or too small."""
    number = float(text)
    digits = text.lower().partition("e")[0]
    is_too_small = number == 0 and digits.strip("+-.0") != ""
    if math.isinf(number) or is_too_small:
        raise _OutOfRange(text)
    return number
