"""The values that typed text stands for, in a sheet's cells or in NAME=VALUE. What is doubtful is refused."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Iterator
from datetime import date
from decimal import Decimal
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ..errors import ArgumentError
from ..table.lerobot import TASK
from ..table.scan.contents import EPISODE, FRAME
from ..writing.edits.label_arrays import array_of

_BOOLEANS = {"true": True, "false": False, "yes": True, "no": False, "1": True, "0": False}
_LIKE_A_BOOLEAN = "^(?i:true|false)$"
_LIKE_A_NUMBER = r"^[+−-]?((0|[1-9]\d*)([.,]\d*)?|\.\d+)([eE][+-]?\d+)?$"  # "007" is text
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,4})?", re.ASCII | re.IGNORECASE)
_NOT_FINITE = re.compile("[+-]?(nan|inf|infinity)", re.IGNORECASE)
_KEY = re.compile(r"([+-]?\d+)([.,]0*)?", re.ASCII)
_WITH_THOUSANDS = {mark: re.compile(rf"[+-]?[1-9]\d?\d?([{mark}]\d\d\d)+") for mark in ".,"}
_TEXTS_AT_ONCE = 1 << 14


def typed(name: str, cells: pa.Array, place_of: Callable[[int], str], schema: pa.Schema, separator: str) -> pa.Array:
    """In the type of the table's column, or else in that of most cells. An empty cell is null.

    `place_of` names a cell by its position, for messages.
    """
    if name in schema.names:
        kind = schema.field(name).type
    elif name == TASK:
        kind = pa.string()
    else:
        kind = _type_of_most(cells)

    read: Callable[[str], Any]
    if name in (EPISODE, FRAME):
        read = partial(_key, separator)
        wanted = "a whole number with no mark between its thousands"
    elif pa.types.is_boolean(kind):
        read = _boolean
        wanted = "true or false"
    elif pa.types.is_integer(kind) or pa.types.is_floating(kind):
        read = partial(_number, separator, name in schema.names and pa.types.is_integer(kind))
        wanted = "a number with no mark between its thousands"
        if name not in schema.names:
            read = partial(_new_number, separator)
            wanted += " and no leading zero, like the others. Mend it, or leave the cell empty"
    elif pa.types.is_date(kind):
        read = date.fromisoformat
        wanted = "a date such as 2030-12-31"
    elif pa.types.is_nested(kind):
        read = partial(json.loads, parse_float=_float)
        wanted = f"JSON for {kind}"
    else:
        return pc.if_else(pc.equal(cells, ""), None, cells)

    encoded = cells.dictionary_encode()
    values = []
    for text in _each(encoded.dictionary):
        try:
            values.append(read(text) if text or name in (EPISODE, FRAME) else None)
        except (KeyError, ValueError, RecursionError) as error:
            place = place_of(pc.index(cells, text).as_py())
            fault = "is beyond the range of floats" if isinstance(error, _OutOfRange) else f"must be {wanted}"
            raise ArgumentError(f"{place}: {name!r} is {text[:40]!r}, but {fault}.") from None
    return array_of(name, values).take(encoded.indices)


def _each(texts: pa.Array) -> Iterator[str]:
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        yield from texts[start : start + _TEXTS_AT_ONCE].to_pylist()


def _type_of_most(cells: pa.Array) -> pa.DataType:
    filled = pc.not_equal(cells, "").true_count
    for kind, form in ((pa.bool_(), _LIKE_A_BOOLEAN), (pa.float64(), _LIKE_A_NUMBER)):
        if 2 * pc.match_substring_regex(cells, form).true_count > filled:
            return kind
    return pa.string()


def _boolean(text: str) -> bool:
    return _BOOLEANS[text.lower()]


def _key(separator: str, text: str) -> int:
    """A spreadsheet may write 3 as "3.0". But "1.000" and "1,000" are 1 to some people, and 1000 to others."""
    found = _KEY.fullmatch(_with_decimal_point(separator, text))
    if found is None or any(form.fullmatch(text) for form in _WITH_THOUSANDS.values()):
        raise ValueError(text)
    key = int(found[1])
    if abs(key) >= 2**63:
        raise ValueError(text)
    return key


def _with_decimal_point(separator: str, text: str) -> str:
    return text if separator == "," else text.replace(",", ".")


def _number(separator: str, is_for_integers: bool, text: str) -> int | float:
    """Beside semicolons a comma is a decimal one, and a point may mark thousands. Beside tabs, a comma may too."""
    text = text.replace("−", "-")  # the minus sign, which some locales write
    if _WITH_THOUSANDS["." if separator == ";" else ","].fullmatch(text):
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
    if is_for_integers and abs(number) < 2**63 and (exact := Decimal(text)) == int(exact):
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
    if math.isinf(number) or (number == 0 and digits.strip("+-.0")):
        raise _OutOfRange(text)
    return number
