"""Finds the instruction that a file gives an episode, for the column `task`."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from ...table.lerobot import TASK

# Of several that a file has, the first counts.
_NAMES = (
    *("language_instruction", "instruction", "language_raw", "task_description"),
    *("llm_description", "prompt", "lang", TASK),
)
_IN_JSON = {"ep_meta": "lang", "problem_info": "language_instruction"}  # as RoboCasa and LIBERO have it


class Instruction(NamedTuple):
    origin: str  # the name of an attribute or an array
    text: str


def instruction_names(names: Iterable[str]) -> list[str]:
    """Those that end like an instruction's, with the likeliest first."""
    own_names = {name: name.rpartition("/")[2] for name in names}
    found = [name for name, own_name in own_names.items() if own_name in _NAMES]
    return sorted(found, key=lambda name: _NAMES.index(own_names[name]))


def instruction_in(*sources: Mapping[str, Any]) -> Instruction | None:
    """From the first of these sets of attributes that has one."""
    for attributes in sources:
        values = {name: attributes[name] for name in instruction_names(attributes)}
        for name, key in _IN_JSON.items():
            with suppress(KeyError, RecursionError, TypeError, ValueError):
                values[name] = json.loads(attributes[name])[key]
        for name, value in values.items():
            text = _text_of(value)
            if text:
                return Instruction(name, text)
    return None


def _text_of(value: object) -> str:
    while isinstance(value, list) and len(value) == 1:
        (value,) = value
    if not isinstance(value, str):
        return ""
    text = value.encode(errors="backslashreplace").decode().strip()  # JSON may spell half of a character
    is_quoted = text.startswith('"') and text.endswith('"') and text.count('"') == 2  # as in some of LIBERO's files
    if is_quoted:
        return text[1:-1]
    return text
