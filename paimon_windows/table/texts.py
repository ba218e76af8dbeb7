"""Tasks and subtasks: texts that frames refer to by number. A table's companions list them as LeRobot's files do."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa

TEXT_KINDS = ("tasks", "subtasks")
UNNAMED_INDEX = "__index_level_0__"  # what pandas calls an index without a name


def key_of(kind: str) -> str:
    """The column by which the frames refer to `"tasks"` or `"subtasks"`."""
    return f"{kind.removesuffix('s')}_index"


def text_column(schema: pa.Schema, key: str) -> str:
    """LeRobot keeps the texts in the index of a data frame, which only some of its versions give a name."""
    name = key.removesuffix("_index")
    if name in schema.names:
        return name
    return UNNAMED_INDEX


def texts_in(rows: Iterable[Mapping[str, Any]], key: str, column: str) -> dict[int, str]:
    """By number, in order. A `ValueError` if a number has no text, or two."""
    texts: dict[int, str] = {}
    for row in rows:
        number = operator.index(row[key])
        text = row[column]
        if not isinstance(text, str) or texts.setdefault(number, text) != text:
            raise ValueError(f"{key} {number} has no text, or two")
    return dict(sorted(texts.items()))
