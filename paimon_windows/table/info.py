"""A table's info: its fps, its features and the like, under the keys of LeRobot's `meta/info.json`.

It is one option of the table's schema. So a copy of the table's folder has it, each version has that of its time,
and other engines pass over it. Tables of other programs, and of earlier releases, have it only in their `info`
companion, from which the first change takes it.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

Info = Mapping[str, Any]

_OPTION = "paimon-windows.info-1"  # another format gets another name
MIGRATED_AT = "paimon-windows.migrated-at"  # an option: the latest snapshot when the info was taken from the companion
# These change with each append, or grow with it, and no reader of ours needs them.
_ONLY_IN_COMPANION = ("total_episodes", "total_frames", "total_tasks", "splits", "files")


def lasting_entries(info: Info) -> dict[str, Any]:
    """Those that a table keeps itself."""
    return {key: value for key, value in info.items() if key not in _ONLY_IN_COMPANION}


def passing_entries(info: Info) -> dict[str, Any]:
    """Those that only the companion has."""
    return {key: value for key, value in info.items() if key in _ONLY_IN_COMPANION}


def info_in(options: Mapping[str, str]) -> dict[str, Any] | None:
    """From the options of a schema. None if it has none."""
    if _OPTION not in options:
        return None
    return dict(json.loads(options[_OPTION]))


def info_options(info: Info) -> dict[str, str]:
    """The options that give a schema this info."""
    return {_OPTION: json.dumps(lasting_entries(info), separators=(",", ":"))}
