"""A column's description in the schema, which has the dtype, the shape and the joints' names that it was given."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from .derived_columns import OPTIONAL

# The dtypes are LeRobot's.
CAMERAS = ("image", "video")
WIDENED = {  # Paimon has no unsigned integers and no halves
    "uint8": "int16",
    "uint16": "int32",
    "uint32": "int64",
    "uint64": "int64",
    "float16": "float32",
}
NUMBERS = ("bool", "int8", "int16", "int32", "int64", "float32", "float64", *WIDENED)

_DESCRIPTION = re.compile(r"\w+ dtype=(\w+), shape=(\[[\d,]*\]), names=(.*)")


class ColumnDescription(NamedTuple):
    dtype: str
    shape: list[int]
    names: Any  # of the joints or axes, in any of the ways that LeRobot spells them in JSON


def describe(origin: str, dtype: str, shape: Sequence[int], names: Any = None) -> str:
    """A column's description, as pypaimon's LeRobot reader expects it to the letter."""
    return f"{origin} dtype={dtype}, shape={_as_json(shape)}, names={_as_json(names)}"


def parse_description(text: str) -> ColumnDescription | None:
    """None unless `describe` has made it."""
    found = _DESCRIPTION.fullmatch(text.removeprefix(OPTIONAL))
    if found is None:
        return None
    return ColumnDescription(found[1], json.loads(found[2]), json.loads(found[3]))


def _as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, sort_keys=True, separators=(",", ":"))
