"""Keeps a spreadsheet from taking text for a formula, by an apostrophe in front that reading takes away again."""

from __future__ import annotations

import pyarrow as pa
import pyarrow.compute as pc

# Text that has such apostrophes of its own gets one more, so that all text comes back as it was.
_LIKE_A_FORMULA = r"('*\s*[=+\-@])"


def escaped(texts: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(texts, f"^{_LIKE_A_FORMULA}", r"'\1")


def unescaped(cells: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(cells, f"^'{_LIKE_A_FORMULA}", r"\1")
