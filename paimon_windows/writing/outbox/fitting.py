"""Fits a take to its table as that is now. The take may be from before the table was known, or had some column."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from ...errors import TableError
from ...table.column_descriptions import NUMBERS
from ...table.derived_columns import derivation_of
from ...table.key_columns import EPISODE, FRAME, INDEX, TASK_INDEX, TIMESTAMP
from ...table.lerobot import TASK
from ..commits import fields
from ..recorder.frame_values import ColumnKind
from .ended_takes import EndedTake
from .known_tables import KnownTable

# From here on, a float32 has steps of over 0.1 ms. Such a first time is a clock's, as that of `time.time()` is.
_LONGEST_FLOAT32_SECONDS = 1024


@dataclass(frozen=True)
class FittedLayout:
    """The columns that a take has in the table."""

    kinds: Mapping[str, ColumnKind]  # with the keys
    fps: float | None
    numbers_tasks: bool

    def is_same(self, other: FittedLayout) -> bool:
        """Also in the names of the components, which fields pass over when they are compared."""
        return self == other and self.schema.equals(other.schema, check_metadata=True)

    @property
    def schema(self) -> pa.Schema:
        return pa.schema(kind.field for kind in self.kinds.values())


def fitted_layout(take: EndedTake, table: KnownTable | None) -> FittedLayout:
    """A column that cannot get the table's type keeps its own, which staging then refuses."""
    fps = take.fps
    numbers_tasks = True
    has_times = fps is not None
    if table is not None:
        fps = fps or table.fps
        numbers_tasks = table.numbers_tasks
        has_times = fps is not None and TIMESTAMP in table.schema.names

    kinds = dict(take.kinds)
    if has_times:
        kinds.pop(TIMESTAMP, None)  # so that it has one place, whoever made the times
        kinds[TIMESTAMP] = _times_kind(take)
    keys = [FRAME, EPISODE]
    if numbers_tasks:
        keys = [TASK_INDEX, *keys, INDEX]
        _require_text(kinds.pop(TASK, None))
    for key in keys:
        if key in kinds:
            raise TableError(
                f"The episode has a column {key!r}, which the table fills in itself.",
                remedy="Put it into a table like the one that it was recorded for.",
            )
        kinds[key] = ColumnKind.new(key, 0, is_video=False, names=None)

    if table is not None:
        kinds = {name: _as_in(table, kind) for name, kind in kinds.items()}
    return FittedLayout({name: _as_recorded(kind) for name, kind in kinds.items()}, fps, numbers_tasks)


def _as_recorded(kind: ColumnKind) -> ColumnKind:
    """With the description of a table's computed column, the caller's values would pass for that model's."""
    description = (kind.field.metadata or {}).get(b"description", b"")
    if derivation_of(description.decode()) is None:
        return kind
    return replace(kind, field=kind.field.remove_metadata())


def _times_kind(take: EndedTake) -> ColumnKind:
    if TIMESTAMP in take.kinds and take.first_timestamp is None:  # the caller's, and no single number
        return take.kinds[TIMESTAMP]
    sample: Any = np.float32(0)  # LeRobot's type for it
    if _has_clock_times(take):
        sample = np.float64(0)
    return ColumnKind.new(TIMESTAMP, sample, is_video=False, names=None)


def _has_clock_times(take: EndedTake) -> bool:
    return abs(take.first_timestamp or 0) >= _LONGEST_FLOAT32_SECONDS


def _require_text(task: ColumnKind | None) -> None:
    if task is not None and task.dtype != "string":
        raise TableError(
            f"The episode's {TASK!r} is {task.dtype}, but the table's are texts.",
            remedy="Put it into a table like the one that it was recorded for.",
        )


def _as_in(table: KnownTable, own: ColumnKind) -> ColumnKind:
    """The table's column, if `add_frame` would have taken the values for it."""
    name = own.field.name
    if name not in table.schema.names:
        return own
    sample = np.broadcast_to(np.uint8(0), own.shape)
    stored = ColumnKind.of(table.schema.field(name), sample, name in table.videos)
    if stored.shape != own.shape:
        return own
    if own.dtype in NUMBERS and stored.dtype in NUMBERS:
        ours = fields.component_names(own.field)
        theirs = fields.component_names(stored.field)
        is_in_other_order = ours is not None and theirs is not None and ours != theirs
        return own if is_in_other_order else stored
    is_alike = stored.dtype == own.dtype and stored.field.type == own.field.type
    return stored if is_alike else own


def fitted_values(
    take: EndedTake, layout: FittedLayout, frames: range, values: Mapping[str, pa.Array], tasks: Mapping[str, int]
) -> dict[str, pa.Array]:
    """Those of some frames, in the layout's types. `tasks` has the number of each text."""
    fitted = {}
    for name, column in values.items():
        if name in layout.kinds:
            fitted[name] = _converted(take, column, take.kinds[name], layout.kinds[name])

    if TIMESTAMP in layout.kinds and TIMESTAMP not in values:
        assert layout.fps is not None
        fitted[TIMESTAMP] = _stored(np.array(frames) / layout.fps, layout.kinds[TIMESTAMP])
    if layout.numbers_tasks:
        texts = values[TASK].to_pylist() if TASK in values else [""] * len(frames)
        fitted[TASK_INDEX] = pa.array([tasks[text] for text in texts], pa.int64())
    return fitted or {FRAME: pa.array(frames)}  # which only gives the chunk its length


def _converted(take: EndedTake, column: pa.Array, own: ColumnKind, wanted: ColumnKind) -> pa.Array:
    if own.dtype == wanted.dtype and own.field.type == wanted.field.type:
        return column
    flat = column
    while pa.types.is_nested(flat.type):
        flat = flat.flatten()
    numbers = flat.to_numpy(zero_copy_only=False).reshape(len(column), *own.shape)
    would_round = own.field.name == TIMESTAMP and wanted.dtype == "float32" and _has_clock_times(take)
    if would_round:
        numbers = numbers - take.first_timestamp
    return _stored(numbers, wanted)


def _stored(numbers: np.ndarray, kind: ColumnKind) -> pa.Array:
    """An `ArgumentError` if the column cannot hold them."""
    return kind.to_arrow([kind.checked(row) for row in numbers])
