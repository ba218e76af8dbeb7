"""What a table's columns are to a review, by their names and types."""

from __future__ import annotations

import re
from collections.abc import Sequence

import pyarrow as pa

from ..table.key_columns import EPISODE, FRAME, INDEX, SUBTASK_INDEX, TASK_INDEX, TIMESTAMP
from ..table.lerobot import TASK
from ..table.numbers import is_binary, is_list, number_dtype
from ..table.scan.episodes import Selection

_BAG_TIME = "time_ns"
_KEYS = (EPISODE, FRAME, INDEX, TASK, TASK_INDEX, SUBTASK_INDEX, TIMESTAMP, "bag_id", _BAG_TIME)
_CLOCK_READING = re.compile(r"(^|[._/])(time|times|(time)?stamps?)($|[._/])", re.IGNORECASE)
# The first pattern that some columns match gives them all, as an action may be stored in parts.
_ACTIONS = (r"actions?", r"actions?[./].*")
_STATES = (
    r"(observation\.)?states?",
    r"observation\.state[._].*",
    r"(.*[./])?(states?|qpos|agent_pos|proprio\w*|\w*joints?_(pos|positions?|states?))",
)


def label_candidates(selection: Selection) -> list[str]:
    """Those that are listed if they are the same throughout every episode: single values, and lists that were added."""
    found = []
    for name, kind in selection.types.items():
        snapshot, stored = selection.snapshot_of(name)
        is_added = stored in snapshot.optional or name in selection.tables.joined
        is_narrow = is_added or not pa.types.is_nested(kind)
        if is_narrow and not (name in _KEYS or is_binary(kind) or stored in snapshot.derivations):
            found.append(name)
    return found


def time_column(selection: Selection) -> tuple[str, float] | None:
    """The one that has the frames' times in a known unit, and the seconds of that unit."""
    types = selection.types
    if TIMESTAMP in types and pa.types.is_floating(types[TIMESTAMP]):
        return TIMESTAMP, 1.0
    if _BAG_TIME in types and pa.types.is_integer(types[_BAG_TIME]):
        return _BAG_TIME, 1e-9
    return None


def number_columns(selection: Selection) -> list[str]:
    """The table's own, without its keys, the readings of clocks and what was derived."""
    found = []
    for name in _recorded_columns(selection):
        kind = selection.types[name]
        is_time = pa.types.is_temporal(kind) or (not is_list(kind) and _CLOCK_READING.search(name))
        if number_dtype(kind) is not None and not is_time:
            found.append(name)
    return found


def camera_candidates(selection: Selection) -> list[str]:
    """Only their values tell whether bytes are pictures."""
    return [name for name in _recorded_columns(selection) if is_binary(selection.types[name])]


def _recorded_columns(selection: Selection) -> list[str]:
    snapshot = selection.snapshot
    own = [name for name in snapshot.column_names if name in selection.types]
    return [name for name in own if name not in _KEYS and name not in snapshot.derivations]


def action_columns(selection: Selection) -> list[str]:
    return _first_matches(_ACTIONS, number_columns(selection))


def state_columns(selection: Selection) -> list[str]:
    return _first_matches(_STATES, number_columns(selection))


def _first_matches(patterns: Sequence[str], names: Sequence[str]) -> list[str]:
    for pattern in patterns:
        matches = [name for name in names if re.fullmatch(pattern, name)]
        if matches:
            return matches
    return []
