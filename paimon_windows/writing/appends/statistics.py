"""LeRobot's own statistics of each feature, which the `stats` companion keeps."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ...table.numbers import number_dtype, shape_of, to_numbers
from ...table.statistics.entries import entry_of, pooled
from ...table.statistics.moments import Moments
from ..commits.open_table import OpenTable

Statistics = Mapping[str, Mapping[str, Any]]  # by feature and then by name, such as "mean"
RENUMBERED = ("episode_index", "index", "task_index", "subtask_index")  # any change makes their statistics wrong


def moments(values: np.ndarray) -> dict[str, Any]:
    return entry_of(Moments.of(values))


def extend(so_far: dict[str, Any], name: str, more: Mapping[str, Any]) -> None:
    so_far.update(pooled([{name: so_far[name]}, {name: more}], [1, 1]) if name in so_far else {name: more})


def is_measurable(table: OpenTable, name: str) -> bool:
    """Whether that takes no decoding."""
    return name in table.schema.names and number_dtype(table.schema.field(name).type) is not None


def measured(table: OpenTable, columns: Sequence[str], episodes: Collection[int] | None = None) -> dict[str, Any]:
    """From the frames of those episodes, or of all. Nulls are left out."""
    found: dict[str, Any] = {}
    for rows in table.contents.live_rows(columns, episodes) if columns else ():
        for name in columns:
            if len(array := rows[name].combine_chunks().drop_null()):
                shape = shape_of(array[:1]) if pa.types.is_nested(array.type) else ()
                values, is_bad = to_numbers(array, shape or ())
                extend(found, name, moments(values if is_bad is None else values[~is_bad]))
    return found
