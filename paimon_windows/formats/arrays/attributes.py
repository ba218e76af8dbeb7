"""Attributes: an episode's as optional columns, and a file's as JSON for the table's info."""

from __future__ import annotations

import json
import math
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from ...errors import TableError
from ...writing.appends.fields import optional

_RATES = ("fps", "frame_rate", "control_freq")
_MOST_REPEATED_BYTES = 64 << 10  # a longer value is stored only in its episode's first frame


def plain(value: Any) -> Any:
    """As JSON can hold it, or else None."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, bytes | str):
        return (value.encode(errors="surrogateescape") if isinstance(value, str) else value).decode(
            errors="backslashreplace"
        )
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    return value if isinstance(value, bool | int | float) else None


def stated_fps(attributes: Mapping[str, Any]) -> float | None:
    """From an attribute, or from the arguments of robomimic's environment."""
    rates = [attributes[key] for key in _RATES if key in attributes]
    with suppress(KeyError, RecursionError, TypeError, ValueError):
        rates.append(json.loads(attributes["env_args"])["env_kwargs"]["control_freq"])
    numbers = (rate[0] if isinstance(rate, list) and len(rate) == 1 else rate for rate in rates)
    return next((float(rate) for rate in numbers if type(rate) in (int, float) and 0 < rate < math.inf), None)


class AttributeColumns:
    """Each has the type that holds its values in all episodes. If none does, they are kept as text."""

    def __init__(self) -> None:
        self._types: dict[str, pa.DataType] = {}  # by attribute
        self._columns: dict[str, str] = {}

    def note(self, attributes: Mapping[str, Any]) -> None:
        for name, value in attributes.items():
            self._types[name] = _common(self._types.get(name, pa.null()), _type_of(value))

    def fields(self, taken: Collection[str]) -> list[pa.Field]:
        """One whose name is among those `taken` gets `attributes/` before it."""
        known = (name for name, kind in self._types.items() if "null" not in str(kind))
        self._columns = {name: f"attributes/{name}" if name in taken else name for name in known}
        return [optional(column, self._types[name]) for name, column in self._columns.items()]

    def fit(self, theirs: Mapping[str, pa.Field]) -> None:
        """`theirs` has the table's field for each column that it has."""
        for name, column in self._columns.items():
            if column in theirs and (kind := theirs[column].type) == _common(kind, self._types[name]):
                self._types[name] = kind
            elif column in theirs:
                raise TableError(
                    f"The attribute {name!r} is {self._types[name]} here, but {kind} in the table.",
                    remedy="Give it another name with --rename (rename=), or leave it out with --skip (skip=).",
                )

    def types(self) -> dict[str, pa.DataType]:
        return {column: self._types[name] for name, column in self._columns.items()}

    def values(self, attributes: Mapping[str, Any], rows: range) -> dict[str, pa.Array]:
        columns = {}
        for name, column in self._columns.items():
            value, kind = attributes.get(name), self._types[name]
            if kind == pa.string() and not isinstance(value, str | None):
                value = json.dumps(value, ensure_ascii=False)
            one = pa.array([value]).cast(kind, safe=False)
            is_kept = (np.array(rows) == 0) | (one.nbytes <= _MOST_REPEATED_BYTES)
            columns[column] = one.take(pa.array(np.zeros(len(rows), np.int8), mask=~is_kept))
        return columns


def _type_of(value: Any) -> pa.DataType:
    try:
        kind = pa.array([value]).type
    except (OverflowError, pa.ArrowException):
        return pa.string()
    return pa.string() if "struct" in str(kind) else kind


def _common(a: pa.DataType, b: pa.DataType) -> pa.DataType:
    try:
        return pa.unify_schemas([pa.schema({"": a}), pa.schema({"": b})], promote_options="permissive").types[0]
    except pa.ArrowException:
        return pa.string()
