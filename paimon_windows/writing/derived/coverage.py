"""Which rows have a value in a column that was added later. It reads no BLOB."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial

import numpy as np

from ... import runtime
from ...table.paimon import data_files
from ...table.paimon.side_files import filling_of
from ...table.scan.groups import FileGroup
from ..commits.open_table import OpenTable
from ..edits.rewriting import held_columns


def has_values(table: OpenTable, group: FileGroup, column: str) -> np.ndarray:
    """For each position in the group. A column that the table lacks has none."""
    found = np.zeros(group.row_count, bool)
    if column in held_columns(table, [group]):
        return np.asarray(table.contents.read(group, [column])[column].is_valid())
    for file in table.contents.current_files(group, column):
        positions = group.positions_of(file)
        filling = filling_of(file)
        if filling == "full":
            found[positions] = True
        elif filling == "mixed":
            found[positions] |= table.contents.has_blobs(file)
    return found


def by_group(
    table: OpenTable, column: str, episodes: Collection[int] | None = None
) -> list[tuple[FileGroup, np.ndarray]]:
    """`has_values` of all groups, or of those that may hold some of `episodes`, in the order of their rows."""
    groups = table.contents.groups(episodes)
    threads = data_files.useful_threads(table.table)
    found = runtime.each(partial(has_values, table, column=column), groups, threads, "Looking for values", 0, False)
    return list(zip(groups, found, strict=True))
