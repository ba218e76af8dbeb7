"""Whether a file's cells say something else than a listing does, apart from what saving them has done to them."""

from __future__ import annotations

import math
import re
import unicodedata
from decimal import ROUND_DOWN, ROUND_HALF_UP, Context, Decimal

import numpy as np
import pyarrow as pa

from ...table.lerobot import TASK
from .cells import parse_cells
from .escaping import unescaped
from .listing_sheet import cells_of

# Spreadsheets keep 15 digits of a number, and save it as they show it. Excel shows 11 characters, which for numbers
# outside this range include an exponent.
_PLAIN_RANGE = (1e-4, 1e11)
_MOST_DIGITS = 15
_LEAST_DIGITS = 9
_LEAST_DIGITS_WITH_EXPONENT = 5


def differences(name: str, given: list[object], stored: pa.Array, may_be_rounded: bool) -> np.ndarray:
    """For each of `given`, whether it would change that stored value."""
    differs = []
    for new, old, shown in zip(given, stored.to_pylist(), _read_back(name, stored), strict=True):
        keeps_task = name == TASK and new is None
        is_same = keeps_task or _are_equal(new, old) or _are_equal(new, shown)
        differs.append(not (is_same or (may_be_rounded and _is_rounded(new, shown))))
    return np.array(differs, bool)


def _read_back(name: str, stored: pa.Array) -> list[object]:
    """What an untouched sheet gives. It has the shortest digits of a float, and no spaces around a cell."""
    cells = [(cell or "").strip() for cell in cells_of("", stored).cast(pa.string()).to_pylist()]
    texts = unescaped(pa.array(cells, pa.string()))
    return list(parse_cells(name, texts, lambda _: "The table", pa.schema({name: stored.type}), ",").to_pylist())


def _are_equal(one: object, other: object) -> bool:
    return one == other or _spelling(one) == _spelling(other)


def _spelling(value: object) -> str:
    """It is the same for two NaNs, and for texts in which a program has changed the line ends or split the accents."""
    if isinstance(value, str):
        value = re.sub("\r\n?", "\n", value)
    return unicodedata.normalize("NFC", repr(value))


def _is_rounded(new: object, shown: object) -> bool:
    """Whether a spreadsheet may have made that of a number which nobody has touched."""
    if not (isinstance(new, int | float) and isinstance(shown, float) and math.isfinite(shown)):
        return False
    exact = Decimal(repr(shown))
    least_digits = _LEAST_DIGITS_WITH_EXPONENT
    if _PLAIN_RANGE[0] <= abs(shown) < _PLAIN_RANGE[1]:
        leading_zeros = max(-exact.adjusted() - 1, 0)
        least_digits = _LEAST_DIGITS - leading_zeros - (shown < 0)
    for digits in range(least_digits, _MOST_DIGITS + 1):
        for rounding in (ROUND_HALF_UP, ROUND_DOWN):
            if new == float(Context(digits, rounding).plus(exact)):
                return True
    return False
