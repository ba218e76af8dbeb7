"""LeRobot's `language` features: for each frame a list of messages. `columns.values.LanguageColumn` reads them back."""

from __future__ import annotations

import json
from typing import Any

import pyarrow as pa

from ....table.lerobot import TOOL_CALLS

_EVENTS = "language_events"  # which happen at their frame, and so have no time of their own


def type_of(feature: str) -> pa.DataType:
    """The same for all datasets, whose own files have the types that Arrow guessed from their values."""
    fields = dict.fromkeys(("role", "content", "style"), pa.string())
    fields |= {} if feature == _EVENTS else {"timestamp": pa.float64()}
    return pa.list_(pa.struct(fields | {"camera": pa.string(), TOOL_CALLS: pa.list_(pa.string())}))


def converted(feature: str, stored: pa.Array) -> pa.Array:
    """A `ValueError` says what is wrong. Tool calls have any structure, so each is kept as JSON."""
    kind, frames = type_of(feature), [messages or [] for messages in stored.to_pylist()]
    known = {field.name for field in kind.value_type}
    for message in (message for messages in frames for message in messages):
        if not isinstance(message, dict):
            raise ValueError(f"is stored as {stored.type}, and not as lists of messages")
        if unknown := [name for name, value in message.items() if name not in known and value is not None]:
            raise ValueError(f"has messages with the unknown field {unknown[0]!r}; --skip (skip=) leaves it out")
        if message.get(TOOL_CALLS):
            message[TOOL_CALLS] = list(map(_as_json, message[TOOL_CALLS]))
    return pa.array(frames, kind)


def _as_json(call: Any) -> str:
    try:
        return json.dumps(json.loads(call) if isinstance(call, str) else call, ensure_ascii=False)
    except (TypeError, ValueError):
        raise ValueError(f"has a tool call that is no JSON: {str(call)[:60]!r}") from None
