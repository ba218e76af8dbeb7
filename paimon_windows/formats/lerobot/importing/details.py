"""The further columns of format 3.0's list of episodes, which a table's own list keeps for pypaimon's reader."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from ....table.key_columns import EPISODE
from ...intake import Intake
from .episodes import metadata_batches
from .folder import Folder

_STORABLE = (pa.bool_(), pa.float32(), pa.float64(), pa.string())  # beside signed integers, and lists of either


def detail_schema(folder: Folder, intake: Intake) -> pa.Schema:
    """By the first file of the list, which must have one."""
    _, first_batch = next(metadata_batches(folder, with_stats=True, is_strict=intake.takes_all))
    storable = [field for field in first_batch.schema if _is_storable(field.type)]
    return pa.schema(field.with_name(_renamed(field.name, intake)) for field in storable)


def read_details(folder: Folder, intake: Intake, taken: Sequence[int]) -> Iterator[pa.Table]:
    """Of the episodes with those numbers, which are in order. Each gets its place among them as its number."""
    for file, batch in metadata_batches(folder, with_stats=True, is_strict=intake.takes_all):
        with folder.reading(file):
            if EPISODE not in batch.schema.names:
                raise ValueError(f"it lacks {EPISODE!r}")
            rows = batch.filter(np.isin(np.asarray(batch[EPISODE]), taken))
        columns = {_renamed(name, intake): values for name, values in zip(rows.schema.names, rows.columns, strict=True)}
        columns[EPISODE] = np.searchsorted(taken, np.asarray(rows[EPISODE]))
        yield pa.table(columns)


def _renamed(column: str, intake: Intake) -> str:
    """A column such as stats/FEATURE/mean follows its feature."""
    group, _, rest = column.partition("/")
    if group in ("stats", "videos") and rest:
        return f"{group}/{intake.name_of(rest)}"
    return column


def _is_storable(kind: pa.DataType) -> bool:
    while pa.types.is_list(kind):
        kind = kind.value_type
    return bool(pa.types.is_signed_integer(kind) or kind in _STORABLE)
