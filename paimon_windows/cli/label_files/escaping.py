"""Keeps a spreadsheet from computing or converting text, by an apostrophe in front that reading takes away again."""

from __future__ import annotations

import pyarrow as pa
import pyarrow.compute as pc

_FORMULA = r"[=+\-@]"
_BOOLEAN = r"(?:true|false)\s*$"
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:r?uary|ch|il|e|y|ust|t|tember|ober|ember)?"
_BESIDE_DIGITS = rf"(?:[\s.,:/%$€£¥()+\-etz]|[ap]m?|{_MONTH})"
_NUMBER_OR_TIME = rf"{_BESIDE_DIGITS}*\d(?:\d|{_BESIDE_DIGITS})*$"  # such as 007, 1e5, 3/4, 12:30 pm and May 4
# Text that has such apostrophes of its own gets one more, so that all text comes back as it was.
_AT_RISK = rf"((?i)'*\s*(?:{_FORMULA}|{_BOOLEAN}|{_NUMBER_OR_TIME}))"


def escaped(texts: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(texts, f"^{_AT_RISK}", r"'\1")


def unescaped(cells: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(cells, f"^'{_AT_RISK}", r"\1")
