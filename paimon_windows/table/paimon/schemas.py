"""Paimon's types beside Arrow's, and changes to a table's columns."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa

from .types import PaimonField, PaimonType, SchemaChange


def arrow_type(stored: PaimonType) -> pa.DataType:
    """Raises `ValueError` if Arrow has no such type."""
    from pypaimon.schema.data_types import PyarrowFieldParser

    return PyarrowFieldParser.from_paimon_type(stored)


def arrow_schema(fields: Sequence[PaimonField]) -> pa.Schema:
    from pypaimon.schema.data_types import PyarrowFieldParser

    return PyarrowFieldParser.from_paimon_schema(list(fields))


def is_blob(stored: PaimonType) -> bool:
    """Also the type of a video column."""
    from pypaimon.schema.data_types import is_blob_type

    return bool(is_blob_type(stored))


def has_nested_blobs(stored: PaimonType) -> bool:
    """Whether it is an array or a map of BLOBs."""
    from pypaimon.schema.data_types import is_blob_file_type

    return is_blob_file_type(stored) and not is_blob(stored)


def _nullable_type(kind: pa.DataType) -> PaimonType:
    from pypaimon.schema.data_types import PyarrowFieldParser

    stored: PaimonType = PyarrowFieldParser.to_paimon_type(kind, True)
    return stored


def add_column(name: str, kind: pa.DataType, description: str) -> SchemaChange:
    """The new column takes nulls."""
    from pypaimon.schema import schema_change

    change: SchemaChange = schema_change.SchemaChange.add_column([name], _nullable_type(kind), description)
    return change


def drop_column(name: str) -> SchemaChange:
    from pypaimon.schema import schema_change

    change: SchemaChange = schema_change.SchemaChange.drop_column([name])
    return change


def change_type(name: str, kind: pa.DataType) -> SchemaChange:
    from pypaimon.schema import schema_change

    change: SchemaChange = schema_change.SchemaChange.update_column_type([name], _nullable_type(kind))
    return change


def allow_nulls(name: str) -> SchemaChange:
    from pypaimon.schema import schema_change

    change: SchemaChange = schema_change.SchemaChange.update_column_nullability([name], True)
    return change


def set_option(key: str, value: str) -> SchemaChange:
    from pypaimon.schema import schema_change

    change: SchemaChange = schema_change.SchemaChange.set_option(key, value)
    return change
