"""Matches the names in a file's header with the table's columns, whatever their letter case and spaces."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from ...curating.listing import OWN_COLUMNS, label_name
from ...table.key_columns import EPISODE, FRAME
from ...table.lerobot import TASK


class LabelFile(NamedTuple):
    rows: pa.Table
    left_out: list[str]  # the columns that it has from a listing of episodes, and which are no labels
    versions: list[str] | None = None  # for a listing that was saved as text, each row's `listed_version`, or ""


def snake_case(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip()).casefold()


def column_names(header: Sequence[str], schema: pa.Schema) -> list[str]:
    """The column that each name stands for. A file that writes "Episode Index" is taken to write all names that way."""
    names = [name.strip() for name in header]
    exact = {*OWN_COLUMNS, *schema.names}
    by_snake_case = {snake_case(name): name for name in (*OWN_COLUMNS, *schema.names, TASK)}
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


def labels_among(names: Sequence[str]) -> dict[str, str]:
    """The label that each column sets. In a file with a row for each episode, a listing's own columns set none."""
    if FRAME in names:
        return {name: name for name in names}
    return {name: label_name(name) for name in names if name not in OWN_COLUMNS}
