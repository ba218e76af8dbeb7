"""Attributes: an episode's as optional columns, and a file's as JSON for the table's info."""

from __future__ import annotations

import json
import sys
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from ...errors import TableError
from ...writing.commits.fields import optional
from ..faults import RefusedByLibrary

_RATES = ("fps", "frame_rate", "control_freq")
_MOST_REPEATED_BYTES = 64 << 10  # a longer value is stored only in its episode's first frame


def plain(value: object) -> Any:
    """The value as JSON can hold it, with None for each part that it cannot."""
    try:
        return _plain(value)
    except RecursionError:
        raise RefusedByLibrary("an attribute is nested too deeply") from None


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, str):
        try:
            value = value.encode(errors="surrogateescape")
        except UnicodeEncodeError as error:
            raise RefusedByLibrary(str(error)) from None
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, bool | int | float):
        return value
    return None


def stated_fps(attributes: Mapping[str, Any]) -> float | None:
    """From an attribute, or from the arguments of robomimic's environment."""
    rates = [attributes[key] for key in _RATES if key in attributes]
    with suppress(KeyError, RecursionError, TypeError, ValueError):
        rates.append(json.loads(attributes["env_args"])["env_kwargs"]["control_freq"])
    for rate in rates:
        if isinstance(rate, list) and len(rate) == 1:
            (rate,) = rate
        if type(rate) in (int, float) and 0 < rate <= sys.float_info.max:
            return float(rate)
    return None


class AttributeColumns:
    """Each has the type that holds its values in all episodes. If none does, they are kept as text."""

    def __init__(self) -> None:
        self._types: dict[str, pa.DataType] = {}  # by attribute
        self._columns: dict[str, str] = {}

    def note(self, attributes: Mapping[str, object]) -> None:
        for name, value in attributes.items():
            so_far = self._types.get(name, pa.null())
            self._types[name] = _common(so_far, _type_of(value))

    @property
    def left_out(self) -> list[str]:
        """Those for which no episode has a value that shows its type."""
        return [name for name, kind in self._types.items() if "null" in str(kind)]

    def fields(self, taken: Collection[str]) -> list[pa.Field]:
        """One whose name is among those `taken` gets `attributes/` before it."""
        self._columns = {}
        left_out = self.left_out
        for name in self._types:
            if name in left_out:
                continue
            if name in taken:
                self._columns[name] = f"attributes/{name}"
            else:
                self._columns[name] = name
        return [optional(column, self._types[name]) for name, column in self._columns.items()]

    def fit(self, stored: Mapping[str, pa.Field]) -> None:
        """Takes the table's types. `stored` has the table's field for each column that it has."""
        for name, column in self._columns.items():
            if column not in stored:
                continue
            kind = stored[column].type
            if kind != _common(kind, self._types[name]):
                raise TableError(
                    f"The attribute {name!r} is {self._types[name]} here, but {kind} in the table.",
                    remedy="Give it another name with --rename (rename=), or leave it out with --skip (skip=).",
                )
            self._types[name] = kind

    def types(self) -> dict[str, pa.DataType]:
        return {column: self._types[name] for name, column in self._columns.items()}

    def values(self, attributes: Mapping[str, object], rows: range) -> dict[str, pa.Array]:
        columns = {}
        for name, column in self._columns.items():
            value = attributes.get(name)
            kind = self._types[name]
            if kind == pa.string() and not isinstance(value, str | None):
                value = json.dumps(value, ensure_ascii=False)
            one = pa.array([value]).cast(kind, safe=False)
            is_first_frame = np.array(rows) == 0
            is_kept = is_first_frame | (one.nbytes <= _MOST_REPEATED_BYTES)
            columns[column] = one.take(pa.array(np.zeros(len(rows), np.int8), mask=~is_kept))
        return columns


def _type_of(value: object) -> pa.DataType:
    try:
        kind = pa.array([value]).type
    except (OverflowError, pa.ArrowException):
        return pa.string()
    if "struct" in str(kind):
        return pa.string()
    return kind


def _common(a: pa.DataType, b: pa.DataType) -> pa.DataType:
    try:
        return pa.unify_schemas([pa.schema({"": a}), pa.schema({"": b})], promote_options="permissive").types[0]
    except pa.ArrowException:
        return pa.string()
