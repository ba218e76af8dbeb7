"""The column that a label goes into: whether it may be set, and when one of integers becomes one of floats."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from ...errors import ArgumentError, TableError
from ...table.key_columns import INDEX, SUBTASK_INDEX, TASK_INDEX
from ...table.lerobot import TASK
from ..commits import fields, totals
from ..commits.open_table import OpenTable
from . import label_types
from .rewriting import held_columns


def field_for(table: OpenTable, name: str, values: pa.Array) -> pa.Field:
    """The column as it is to be."""
    if name not in table.schema.names:
        return label_types.new_field(name, values.type)
    field = table.schema.field(name)
    # Whole floats, as pandas makes of integers beside a null, leave the column as it is.
    has_fractions = pa.types.is_floating(values.type) and not label_types.holds("int64", values)
    if has_fractions and fields.can_widen(field, pa.float64()):
        return pa.field(name, pa.float64())
    return field


def fitted(values: pa.Array, field: pa.Field) -> pa.Array:
    if field.name == TASK:  # a null there is never stored, as it keeps the instruction
        field = field.with_nullable(True)
    return label_types.fitted(values, field)


def require_distinct_names(table: OpenTable, names: Iterable[str]) -> None:
    """A new column whose name differs from another only in letter case is a slip."""
    known = [*table.schema.names, TASK]
    for name in names:
        if name in known:
            continue
        for other in known:
            if other.casefold() == name.casefold():
                raise ArgumentError(
                    f"The new column {name!r} differs from {other!r} only in letter case, so nothing was changed.",
                    remedy=f"Write {other!r}, or choose another name for a new column.",
                )
        known.append(name)


def require_settable(table: OpenTable, field: pa.Field, values: pa.Array) -> None:
    """`field` is from `field_for`."""
    name = field.name
    require_apart_from_computed(table, name)
    is_key = name in (INDEX, TASK_INDEX, SUBTASK_INDEX) and totals.has_counter(table)
    if is_key or field.type == pa.large_binary():
        remedy = "Use another name."
        if name == TASK_INDEX:
            remedy = f'To reword an instruction, set "{TASK}".'
        raise ArgumentError(f"{name!r} is a key or holds pictures or video, so it cannot be set.", remedy=remedy)
    exists = name in table.schema.names
    if exists and is_indexed(table, name):
        raise TableError(f"{table} has an index of {name!r}, which a label would outdate.", remedy="Drop that first.")
    fitted(values, field)
    if exists and field.type != table.schema.field(name).type:
        require_exact_as_floats(table, name)


def require_apart_from_computed(table: OpenTable, name: str) -> None:
    if name in table.derivations:
        raise ArgumentError(
            f"The values of {name!r} in {table} are computed, so they cannot be set.",
            remedy="Use another name, or compute them again with derive and overwrite=True.",
        )
    for column, camera in table.contents.stored_cameras.items():
        if camera == name:
            raise ArgumentError(
                f"{table} has stored frames of {name!r}, which a label would outdate.",
                remedy=f"Remove them first with drop_columns(table, [{column!r}]).",
            )


def is_indexed(table: OpenTable, name: str) -> bool:
    field_id = table.table.field_dict[name].id
    for entry in table.contents.index_entries:
        index = entry.index_file.global_index_meta
        if index is not None and index.index_field_id == field_id:
            return True
    return False


def require_exact_as_floats(table: OpenTable, name: str) -> None:
    """A column of integers that gets a fraction becomes one of floats, which must not round the earlier labels."""
    for group in table.contents.groups():
        if name not in held_columns(table, [group]):
            continue
        stored = table.contents.read(group, [name])[name]
        live = stored.filter(table.contents.is_live(group)).drop_null()
        number = label_types.first_changed(np.asarray(live), "float64")
        if number is not None:
            raise ArgumentError(
                f"The column {name!r} holds whole numbers such as {number}, which floats would round, so it cannot "
                "take fractions. Nothing was changed.",
                remedy="Give whole numbers, or use another name.",
            )
