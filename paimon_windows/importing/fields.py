"""How arrays are stored in columns, and whether a table's columns are those of a recording."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from .. import arguments
from ..errors import TableError
from ..writing.open_table import OpenTable
from .recording import Recording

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


def _spelled(kind: pa.DataType) -> str:
    if pa.types.is_struct(kind):
        return "{" + ", ".join(f"{field.name}: {_spelled(field.type)}" for field in kind) + "}"
    inner = getattr(kind, "value_type", None)
    return str(kind) if inner is None else f"{_spelled(inner)}[{getattr(kind, 'list_size', '')}]"


def _meaning(field: pa.Field) -> str | None:
    """What its description says of the values. A camera's axes have other names in each version of LeRobot."""
    found = _DESCRIPTION.fullmatch((field.metadata or {}).get(b"description", b"").decode())
    if found is None:
        return None
    dtype, shape, names = found[1], found[2], json.loads(found[3])
    if dtype in CAMERAS or not names:
        return f"{dtype} {shape}"
    if isinstance(names, dict) and len(names) == 1:  # such as {"motors": [...]}
        (names,) = names.values()
    return f"{dtype} {shape} named {names}"


def require_same_columns(table: OpenTable, recording: Recording) -> None:
    """The order of the columns is free, but not that of the joints in one."""
    old, new = table.schema, recording.schema
    faults = []
    if added := [name for name in new.names if name not in old.names]:
        faults.append(f"the table lacks {arguments.listing(added)}")
    if lacking := [name for name in old.names if name not in new.names]:
        faults.append(f"only the table has {arguments.listing(lacking)}")
    for name in (name for name in new.names if name in old.names):
        theirs, ours = _meaning(old.field(name)), _meaning(new.field(name))
        if theirs is None or ours is None or theirs == ours:
            theirs = "video" if name in table.videos else _spelled(old.field(name).type)
            ours = "video" if name in recording.videos else _spelled(new.field(name).type)
        if theirs != ours:
            faults.append(f"{name!r} is {theirs} in the table, but {ours} here")
    if not table.is_plain:
        faults.append("the table has primary keys, partitions or buckets")
    if faults:
        raise TableError(
            f"{recording.name} cannot be appended to {table.destination}, as their schemas differ: "
            f"{'; '.join(faults)}. Import it into a table of its own, and read both with a Mixture."
        )
