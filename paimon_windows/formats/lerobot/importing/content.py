"""Takes values out of a folder's metadata, in which anything may be missing or of another type.

Each function raises a `ValueError` that says what is wrong, and `Folder.reading` adds the file.
"""

from __future__ import annotations

import reprlib
from typing import Any


def as_mapping(content: object) -> dict[str, Any]:
    if not isinstance(content, dict):
        raise ValueError(f"it has {reprlib.repr(content)} in place of names with their values")
    return content


def value_in(content: object, key: str) -> object:
    mapping = as_mapping(content)
    if key not in mapping:
        raise ValueError(f"it lacks {key!r}")
    return mapping[key]


def mapping_in(content: object, key: str) -> dict[str, Any]:
    return as_mapping(value_in(content, key))


def integer_in(content: object, key: str) -> int:
    """Writers in JavaScript store whole numbers as doubles."""
    value = value_in(content, key)
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if not isinstance(value, int):
        raise _wrong_type(key, value, "an integer")
    return value


def number_in(content: object, key: str) -> float:
    value = value_in(content, key)
    if not isinstance(value, int | float):
        raise _wrong_type(key, value, "a number")
    return value


def text_in(content: object, key: str) -> str:
    value = value_in(content, key)
    if not isinstance(value, str):
        raise _wrong_type(key, value, "a text")
    return value


def integers_in(content: object, key: str) -> list[int]:
    value = value_in(content, key)
    if not isinstance(value, list) or not all(isinstance(item, int) for item in value):
        raise _wrong_type(key, value, "a list of integers")
    return value


def _wrong_type(key: str, value: object, expected: str) -> ValueError:
    return ValueError(f"its {key!r} is {reprlib.repr(value)}, and not {expected}")
