"""How arrays are stored in columns, whether a table's columns suit a recording, and how it gets more."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ... import arguments
from ...errors import StorageError, TableError
from ...table.snapshot import OPTIONAL
from ..commits.open_table import OpenTable
from .recording import Recording

VIDEOS = "video-frame-field"  # the option that lists the video columns
CAMERAS = ("image", "video")
# Paimon has no unsigned integers and no halves.
_WIDENED = {"uint8": "int16", "uint16": "int32", "uint32": "int64", "uint64": "int64", "float16": "float32"}
NUMBERS = ("bool", "int8", "int16", "int32", "int64", "float32", "float64", *_WIDENED)
_DESCRIPTION = re.compile(r"\w+ dtype=(\w+), shape=(\[[\d,]*\]), names=(.*)")


def field_of(name: str, dtype: str, shape: Sequence[int] = (), description: str | None = None) -> pa.Field:
    """`dtype` is one of `NUMBERS` or `CAMERAS`, or "string". An array's last axis is a VECTOR, and the others lists."""
    if dtype in CAMERAS:
        kind = pa.large_binary()
    else:
        kind = pa.string() if dtype == "string" else pa.from_numpy_dtype(_WIDENED.get(dtype, dtype))
        for axis in range(len(shape)):
            kind = pa.list_(kind) if axis else pa.list_(kind, shape[-1])
    return pa.field(name, kind, False, {"description": description} if description else None)


def describe(origin: str, dtype: str, shape: Sequence[int], names: Any = None) -> str:
    """A column's description, as pypaimon's LeRobot reader expects it to the letter."""
    spelled = (json.dumps(each, ensure_ascii=False, sort_keys=True, separators=(",", ":")) for each in (shape, names))
    return "{} dtype={}, shape={}, names={}".format(origin, dtype, *spelled)


def to_arrow(values: np.ndarray, dtype: str) -> pa.Array:
    """`(rows, *shape)` as a `field_of` that dtype and shape. A `ValueError` if an integer would not stay the same."""
    stored = values.astype(_WIDENED.get(dtype, dtype), copy=False)
    if stored.dtype.kind != "f" and stored.dtype != values.dtype and (stored.astype(values.dtype) != values).any():
        raise ValueError(f"holds values that are no {dtype}")
    if values.dtype.name == "uint64" and stored.dtype.kind == "i" and (stored < 0).any():
        raise ValueError("holds integers of 2**63 or more, which Paimon cannot store")
    array = pa.array(stored.reshape(-1))
    for axis, size in enumerate(values.shape[:0:-1]):
        if axis:
            array = pa.ListArray.from_arrays(np.arange(0, len(array) + 1, size, dtype=np.int32), array)
        else:
            array = pa.FixedSizeListArray.from_arrays(array, size)
    return array


def spelled_type(kind: pa.DataType) -> str:
    if pa.types.is_struct(kind):
        return "{" + ", ".join(f"{field.name}: {spelled_type(field.type)}" for field in kind) + "}"
    inner = getattr(kind, "value_type", None)
    return str(kind) if inner is None else f"{spelled_type(inner)}[{getattr(kind, 'list_size', '')}]"


def _description(field: pa.Field) -> str:
    return str((field.metadata or {}).get(b"description", b"").decode())


def described(field: pa.Field) -> tuple[str, list[int], Any] | None:
    """The dtype, shape and names that `describe` has given a column."""
    found = _DESCRIPTION.fullmatch(_description(field).removeprefix(OPTIONAL))
    return found and (found[1], json.loads(found[2]), json.loads(found[3]))


def _meaning(field: pa.Field) -> str | None:
    """What its description says of the values. A camera's axes have other names in each version of LeRobot."""
    if (found := described(field)) is None:
        return None
    dtype, shape, names = found[0], json.dumps(found[1], separators=(",", ":")), component_names(field)
    return f"{dtype} {shape}" if dtype in CAMERAS or not names else f"{dtype} {shape} named {names}"


def component_names(field: pa.Field) -> Any:
    names = (described(field) or [None] * 3)[2]
    return (
        next(iter(names.values())) if isinstance(names, dict) and len(names) == 1 else names
    )  # as in {"motors": [...]}


def is_optional(field: pa.Field) -> bool:
    return _description(field).startswith(OPTIONAL)


def optional(name: str, kind: pa.DataType) -> pa.Field:
    """A column that is read only when it is asked for, and that an append may add or lack."""
    return pa.field(name, kind, True, {"description": OPTIONAL})


def is_reserved(name: str) -> bool:
    """By Paimon, which would take such a column for one of its own."""
    return name in ("_SEQUENCE_NUMBER", "_VALUE_KIND", "_ROW_ID", "_LEVEL") or name.startswith("_KEY_")


def require_same_columns(table: OpenTable, recording: Recording) -> None:
    """The order of the columns is free, but not that of the joints in one."""
    old, new = table.schema, recording.schema
    faults, may_differ = [], recording.may_differ and table.is_evolving
    added = [f.name for f in new if f.name not in old.names and not (is_optional(f) and table.is_evolving)]
    if added and not may_differ:
        faults.append(f"the table lacks {arguments.listing(added)}")
    if (lacking := [f.name for f in old if f.name not in new.names and not is_optional(f)]) and not may_differ:
        faults.append(f"only the table has {arguments.listing(lacking)}")
    for name in (name for name in new.names if name in old.names):
        theirs, ours = _meaning(old.field(name)), _meaning(new.field(name))
        if theirs is None or ours is None or theirs == ours:
            theirs = "video" if name in table.videos else spelled_type(old.field(name).type)
            ours = "video" if name in recording.videos else spelled_type(new.field(name).type)
        if theirs != ours:
            faults.append(f"{name!r} is {theirs} in the table, but {ours} here")
    if not table.is_plain:
        faults.append("the table has primary keys, partitions or buckets")
    if faults:
        empty = " That table has no rows, so you may also delete it, with its companions." * (table.snapshot is None)
        raise TableError(
            f"{recording.name} cannot be appended to {table}, as their schemas differ: {'; '.join(faults)}.",
            remedy=f"Put it into a table of its own, and read both with a Mixture.{empty}",
        )


def with_columns_of(table: OpenTable, recording: Recording) -> OpenTable:
    """The table to write the recording's files through. Its own columns stay as they are until the commit."""
    if not (added := [field for field in recording.schema if field.name not in table.schema.names]):
        return table
    options = table.options | _video_option(table, recording.videos)
    return OpenTable(
        table.destination, table.destination.draft(pa.schema([*table.schema, *added]), options, table.table), None
    )


def _video_option(table: OpenTable, videos: Collection[str]) -> dict[str, str]:
    return {} if table.videos.issuperset(videos) else {VIDEOS: ",".join(sorted(table.videos.union(videos)))}


def make_room(table: OpenTable, recording: Recording) -> OpenTable:
    """Adds the columns that only the recording has, and lets those be null that it lacks."""
    lacking = [name for name in table.schema.names if name not in recording.schema.names]
    return alter(table, list(recording.schema), recording.videos, lacking)


def alter(
    table: OpenTable, wanted: Sequence[pa.Field], videos: Collection[str] = (), nullable: Collection[str] = ()
) -> OpenTable:
    """The table with all `wanted` columns, of which the new ones are optional. Such a one may go from int64 to double.

    Another writer may add one first, so check their types afterwards.
    """
    from pypaimon.schema.data_types import PyarrowFieldParser
    from pypaimon.schema.schema_change import SchemaChange

    while True:
        changes = [
            SchemaChange.update_column_nullability([name], True)
            for name in nullable
            if not table.schema.field(name).nullable
        ]
        for field in wanted:
            if field.name not in table.schema.names:
                kind = PyarrowFieldParser.to_paimon_type(field.type, True)
                changes.append(
                    SchemaChange.add_column([field.name], kind, OPTIONAL + _description(field).removeprefix(OPTIONAL))
                )
            elif can_widen(table.schema.field(field.name), field.type):
                changes.append(
                    SchemaChange.update_column_type([field.name], PyarrowFieldParser.to_paimon_type(field.type, True))
                )
        if not changes:
            return table
        failure = None
        try:
            added = [name for name in videos if name not in table.schema.names]
            table.destination.alter(table.table, changes, _video_option(table, added))
        except StorageError as error:  # as a catalog also answers the second of two writers
            failure = error
        earlier, table = table, table.reopened()
        if table.table.table_schema.id == earlier.table.table_schema.id:
            raise failure or StorageError(f"{table} did not take the change of its columns.", remedy="Try again.")


def can_widen(field: pa.Field, kind: pa.DataType) -> bool:
    """A label whose first values happened to be whole."""
    return _description(field) == OPTIONAL and (field.type, kind) == (pa.int64(), pa.float64())
