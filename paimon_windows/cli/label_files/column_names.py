"""Matches the names in a file's header with the table's columns, whatever their letter case and spaces."""

from __future__ import annotations

import re
from collections.abc import Sequence

import pyarrow as pa

from ...table.key_columns import EPISODE
from ...table.lerobot import TASK


def snake_case(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip()).casefold()


def column_names(header: Sequence[str], schema: pa.Schema) -> list[str]:
    """The column that each name stands for. A file that writes "Episode Index" is taken to write all names that way."""
    names = [name.strip() for name in header]
    exact = set(schema.names)
    by_snake_case = {snake_case(name): name for name in (*schema.names, TASK)}
    is_styled = EPISODE not in names

    columns = []
    for name in names:
        if name in exact:
            columns.append(name)
        elif snake_case(name) in by_snake_case:
            columns.append(by_snake_case[snake_case(name)])
        elif is_styled:
            columns.append(snake_case(name))
        else:
            columns.append(name)
    return columns
