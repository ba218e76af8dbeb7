"""An Arrow schema as a text that JSON can hold, with its columns' descriptions."""

from __future__ import annotations

import base64

import pyarrow as pa


def text_of(schema: pa.Schema) -> str:
    return base64.b64encode(schema.serialize()).decode()


def schema_in(text: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text)))
