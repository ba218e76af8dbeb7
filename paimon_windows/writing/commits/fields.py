"""How arrays are stored in columns, whether a table's columns suit a recording, and how it gets more."""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from ... import arguments
from ...errors import TableError
from ...table.column_descriptions import CAMERAS, WIDENED, ColumnDescription, parse_description
from ...table.derived_columns import OPTIONAL, Derivation, StoredFrames, computed_by, derivation_of
from ...table.paimon import schemas
from ...table.paimon.types import SchemaChange
from ..recording import Recording
from .open_table import OpenTable

VIDEOS = "video-frame-field"  # the option that lists the video columns
_NO_CAMERA = -1  # the id of no column


def field_of(name: str, dtype: str, shape: Sequence[int] = (), description: str | None = None) -> pa.Field:
    """`dtype` is one of `NUMBERS` or `CAMERAS`, or "string". An array's last axis is a VECTOR, and the others lists."""
    metadata = None
    if description:
        metadata = {"description": description}
    return pa.field(name, _type_of(dtype, shape), False, metadata)


def _type_of(dtype: str, shape: Sequence[int]) -> pa.DataType:
    if dtype in CAMERAS:
        return pa.large_binary()
    kind = pa.string() if dtype == "string" else pa.from_numpy_dtype(WIDENED.get(dtype, dtype))
    if shape:
        kind = pa.list_(kind, shape[-1])
    for _ in shape[:-1]:
        kind = pa.list_(kind)
    return kind


def to_arrow(values: np.ndarray, dtype: str) -> pa.Array:
    """`(rows, *shape)` as a `field_of` that dtype and shape. A `ValueError` if an integer would not stay the same."""
    stored = values.astype(WIDENED.get(dtype, dtype), copy=False)
    may_have_changed = stored.dtype.kind != "f" and stored.dtype != values.dtype
    if may_have_changed and (stored.astype(values.dtype) != values).any():
        raise ValueError(f"holds values that are no {dtype}")
    may_have_wrapped = values.dtype.name == "uint64" and stored.dtype.kind == "i"
    if may_have_wrapped and (stored < 0).any():
        raise ValueError("holds integers of 2**63 or more, which Paimon cannot store")

    array = pa.array(stored.reshape(-1))
    shape = values.shape[1:]
    if shape:
        array = pa.FixedSizeListArray.from_arrays(array, shape[-1])
    for size in reversed(shape[:-1]):
        array = pa.ListArray.from_arrays(np.arange(0, len(array) + 1, size, dtype=np.int32), array)
    return array


def spelled_type(kind: pa.DataType) -> str:
    if pa.types.is_struct(kind):
        members = ", ".join(f"{field.name}: {spelled_type(field.type)}" for field in kind)
        return f"{{{members}}}"
    if not hasattr(kind, "value_type"):
        return str(kind)
    size = getattr(kind, "list_size", "")
    return f"{spelled_type(kind.value_type)}[{size}]"


def _description(field: pa.Field) -> str:
    metadata = field.metadata or {}
    return str(metadata.get(b"description", b"").decode())


def described(field: pa.Field) -> ColumnDescription | None:
    return parse_description(_description(field))


def _meaning(field: pa.Field) -> str | None:
    """What its description says of the values. A camera's axes have other names in each version of LeRobot."""
    description = described(field)
    if description is None:
        return None
    meaning = f"{description.dtype} {json.dumps(description.shape, separators=(',', ':'))}"
    names = component_names(field)
    if names and description.dtype not in CAMERAS:
        meaning += f" named {names}"
    return meaning


def component_names(field: pa.Field) -> Any:
    """None if its description has none."""
    description = described(field)
    if description is None:
        return None
    names = description.names
    if isinstance(names, dict) and len(names) == 1:  # as in {"motors": [...]}
        (names,) = names.values()
    return names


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
    _refuse_computed_columns(table, recording)
    faults = []
    if not (recording.may_differ and table.is_evolving):
        faults += _unshared_columns(table, recording)
    differing = _differing_columns(table, recording)
    faults += differing.values()
    if not table.is_plain:
        faults.append("the table has primary keys, partitions or buckets")
    if not faults:
        return

    remedy = "Put it into a table of its own, and read both with a Mixture."
    if skippable := _skippable(table, recording, differing):
        remedy += f" Or leave out {arguments.listing(skippable)} with --skip (skip=)."
    if table.snapshot is None:
        remedy += " That table has no rows, so you may also delete it, with its companions."
    raise TableError(
        f"{recording.name} cannot be appended to {table}, as their schemas differ: {'; '.join(faults)}.", remedy=remedy
    )


def _skippable(table: OpenTable, recording: Recording, differing: Collection[str]) -> list[str]:
    """The columns without which an import would suit the table. None if no such would do."""
    if not recording.is_import or not table.is_plain:
        return []
    needed = {field.name for field in table.schema if not is_optional(field)}
    if not needed.issubset(recording.schema.names) or not needed.isdisjoint(differing):
        return []
    return [*_added_columns(table, recording), *differing]


def _refuse_computed_columns(table: OpenTable, recording: Recording) -> None:
    """Nothing says that the recording's values come from the table's model."""
    for field in recording.schema:
        name = field.name
        own = _derivation_in(table, recording, field)
        if name not in table.schema.names or own == table.derivations.get(name):
            continue
        if own is not None:
            raise TableError(
                f"{recording.name} cannot be appended to {table}, whose {name!r} was not computed in the same way.",
                remedy="Leave it out with skip= (--skip).",
            )
        remedy = "Record it under another name, or remove the table's with drop_columns."
        if recording.is_import:
            remedy = f"Leave it out with skip= (--skip), and run {computed_by(table.derivations[name])} afterwards."
        raise TableError(
            f"{recording.name} cannot be appended to {table}, as {name!r} is computed in the table, but recorded here.",
            remedy=remedy,
        )


def _derivation_in(table: OpenTable, recording: Recording, field: pa.Field) -> Derivation | None:
    """That of a recording's column, as the table would note it. Stored frames go by the id of their camera there."""
    if not recording.is_copy:  # whatever description it has taken from the table, nothing has computed it
        return None
    derivation = derivation_of(_description(field))
    if not isinstance(derivation, StoredFrames):
        return derivation
    camera = table.table.field_dict.get(recording.stored_cameras[field.name])
    return replace(derivation, camera_id=_NO_CAMERA if camera is None else camera.id)


def without_stored_frames(recording: Recording) -> list[pa.Field]:
    """A table can get those only once it has their cameras."""
    return [field for field in recording.schema if field.name not in recording.stored_cameras]


def _added_columns(table: OpenTable, recording: Recording) -> list[str]:
    """Those that the table lacks, and cannot get."""
    added = [field for field in recording.schema if field.name not in table.schema.names]
    if table.is_evolving:
        added = [field for field in added if not is_optional(field)]
    return [field.name for field in added]


def _unshared_columns(table: OpenTable, recording: Recording) -> list[str]:
    added = _added_columns(table, recording)
    lacking = [field for field in table.schema if field.name not in recording.schema.names and not is_optional(field)]

    faults = []
    if added:
        faults.append(f"the table lacks {arguments.listing(added)}")
    if lacking:
        faults.append(f"only the table has {arguments.listing(field.name for field in lacking)}")
    return faults


def _differing_columns(table: OpenTable, recording: Recording) -> dict[str, str]:
    """Each with its fault."""
    faults = {}
    for own in recording.schema:
        if own.name not in table.schema.names:
            continue
        stored = table.schema.field(own.name)
        if recording.can_make_room_in(own.name) and can_widen(stored, own.type):
            continue
        theirs = _meaning(stored)
        ours = _meaning(own)
        if theirs is None or ours is None or theirs == ours:
            theirs = _stored_as(stored, table.videos)
            ours = _stored_as(own, recording.videos)
        if theirs != ours:
            faults[own.name] = f"{own.name!r} is {theirs} in the table, but {ours} here"
    return faults


def _stored_as(field: pa.Field, videos: Collection[str]) -> str:
    if field.name in videos:
        return "video"
    return spelled_type(field.type)


def with_columns_of(table: OpenTable, recording: Recording) -> OpenTable:
    """The table to write the recording's files through. Its own columns stay as they are until the commit."""
    added = [field for field in recording.schema if field.name not in table.schema.names]
    kept = [_with_room(field, recording) for field in table.schema]
    if not added and kept == list(table.schema):
        return table
    options = table.options | _video_option(table, recording.videos)
    draft = table.destination.draft(pa.schema([*kept, *added]), options, table.table)
    return OpenTable(table.destination, draft, None)


def _with_room(stored: pa.Field, recording: Recording) -> pa.Field:
    """A table's column as `make_room` will leave it."""
    if not recording.can_make_room_in(stored.name) or stored.name not in recording.schema.names:
        return stored
    own = recording.schema.field(stored.name)
    if can_widen(stored, own.type):
        return stored.with_type(own.type)
    return stored.with_nullable(stored.nullable or own.nullable)


def _video_option(table: OpenTable, videos: Collection[str]) -> dict[str, str]:
    if table.videos.issuperset(videos):
        return {}
    return {VIDEOS: ",".join(sorted(table.videos.union(videos)))}


def make_room(table: OpenTable, recording: Recording) -> OpenTable:
    """Adds the columns that only the recording has, and lets those be null that it lacks."""
    nullable = []
    for field in table.schema:
        if field.name not in recording.schema.names or _with_room(field, recording).nullable:
            nullable.append(field.name)
    table = alter(table, without_stored_frames(recording), recording.videos, nullable)

    stored_frames = []
    for field in map(recording.schema.field, recording.stored_cameras):
        derivation = _derivation_in(table, recording, field)
        assert isinstance(derivation, StoredFrames)
        stored_frames.append(field.with_metadata({"description": derivation.description}))
    return alter(table, stored_frames)


def alter(
    table: OpenTable, wanted: Sequence[pa.Field], videos: Collection[str] = (), nullable: Collection[str] = ()
) -> OpenTable:
    """The table with all `wanted` columns, of which the new ones are optional. Such a one may go from int64 to double.

    Another writer may add one first, so check their types afterwards.
    """
    while changes := _changes(table, wanted, nullable):
        new_videos = [name for name in videos if name not in table.schema.names]
        table = table.altered(changes, _video_option(table, new_videos))
    return table


def _changes(table: OpenTable, wanted: Sequence[pa.Field], nullable: Collection[str]) -> list[SchemaChange]:
    changes = [schemas.allow_nulls(name) for name in nullable if not table.schema.field(name).nullable]
    for field in wanted:
        if field.name not in table.schema.names:
            description = OPTIONAL + _description(field).removeprefix(OPTIONAL)
            changes.append(schemas.add_column(field.name, field.type, description))
        elif can_widen(table.schema.field(field.name), field.type):
            changes.append(schemas.change_type(field.name, field.type))
    return changes


def can_widen(field: pa.Field, kind: pa.DataType) -> bool:
    """A label whose first values happened to be whole."""
    return _description(field) == OPTIONAL and field.type == pa.int64() and kind == pa.float64()
