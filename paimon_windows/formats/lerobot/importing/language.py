"""LeRobot's `language` features: for each frame a list of messages. A dataset's `LanguageColumn` reads them back."""

from __future__ import annotations

import json

import pyarrow as pa

from ....table.lerobot import TOOL_CALLS

_EVENTS = "language_events"  # which happen at their frame, and so have no time of their own


def type_of(feature: str) -> pa.DataType:
    """The same for all datasets, whose own files have the types that Arrow guessed from their values."""
    fields = {"role": pa.string(), "content": pa.string(), "style": pa.string()}
    if feature != _EVENTS:
        fields["timestamp"] = pa.float64()
    fields["camera"] = pa.string()
    fields[TOOL_CALLS] = pa.list_(pa.string())
    return pa.list_(pa.struct(fields))


def converted(feature: str, stored: pa.Array) -> pa.Array:
    """A `ValueError` says what is wrong. Tool calls have any structure, so each is kept as JSON."""
    kind = type_of(feature)
    known_fields = {field.name for field in kind.value_type}
    frames = [messages or [] for messages in stored.to_pylist()]
    for messages in frames:
        if not isinstance(messages, list) or not all(isinstance(message, dict) for message in messages):
            raise ValueError(f"is stored as {stored.type}, and not as lists of messages")
        for message in messages:
            _require_fields_among(message, known_fields)
            if message.get(TOOL_CALLS):
                message[TOOL_CALLS] = _calls_as_json(message[TOOL_CALLS])
    return pa.array(frames, kind)


def _require_fields_among(message: dict[str, object], known_fields: set[str]) -> None:
    for name, value in message.items():
        if name not in known_fields and value is not None:
            raise ValueError(f"has messages with the unknown field {name!r}; --skip (skip=) leaves it out")


def _calls_as_json(calls: object) -> list[str]:
    if not isinstance(calls, list):
        raise ValueError(f"has tool calls that are no list: {str(calls)[:60]!r}")
    return [_as_json(call) for call in calls]


def _as_json(call: object) -> str:
    try:
        parsed = json.loads(call) if isinstance(call, str) else call
        return json.dumps(parsed, ensure_ascii=False)
    except (TypeError, ValueError):
        raise ValueError(f"has a tool call that is no JSON: {str(call)[:60]!r}") from None
