"""An identity: all that a checkpoint must match, apart from the tables' versions, and how two differ.

    {"shuffle": ..., "seed": ..., "quotas": [...] for a mixture, "members": [{"columns": [...], ...}, ...]}

Its keys are part of the saved state, and never change. What is None is left out, so an unused argument adds nothing.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

Identity = dict[str, Any]

# For messages. What starts with "the" only follows from the rest.
_LABELS = {
    "holdouts": "split_episodes",
    "restrictions": "row filters and masks",
    "data": "data in memory",
    "windows": "the number of windows",
    "index": "the episode index",
    "quotas": "the mixture's weights, as windows an epoch",
}


def normalised(value: Any) -> Any:
    """As it would come back from a checkpoint."""
    if isinstance(value, Mapping):
        return {key: normalised(each) for key, each in value.items() if each is not None}
    return [normalised(each) for each in value] if isinstance(value, list | tuple) else json.loads(json.dumps(value))


def labelled(identity: Identity) -> dict[str, Any]:
    """Flat, and under names that users know."""
    flat = _labelled({key: value for key, value in identity.items() if key != "members"}, "")
    if flat["shuffle"] == "stratified":  # two names for one choice
        flat["shuffle"] = True
    for number, member in enumerate(identity["members"]):
        whose = f" of dataset {number}" if "quotas" in identity else ""
        flat |= _labelled({key: value for key, value in member.items() if key != "joins"}, whose)
        for count, join in enumerate(member.get("joins", [])):
            flat |= _labelled(join, f" of join {count}{whose}")
    return flat


def _labelled(values: Mapping[str, Any], whose: str) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            flat |= {f'{key}["{column}"]{whose}': each for column, each in value.items()}
        else:
            flat[_LABELS.get(key, key) + whose] = value
    return flat


def differences(first: Mapping[str, Any], second: Mapping[str, Any]) -> tuple[str, str] | None:
    """How two labelled identities differ, as a phrase for each. What only follows from the rest is left out."""
    names = [name for name in {**second, **first} if first.get(name) != second.get(name)]
    if not names:
        return None
    causes = [name for name in names if not name.startswith("the ")] or names

    def spelled(identity: Mapping[str, Any]) -> str:
        return ", ".join(f"{name} = {identity.get(name, 'the default')}" for name in causes[:4])

    return spelled(first), spelled(second)


# State 1 was flat, with English for keys.
_KEYS_OF_STATE_1 = {
    "split_episodes": "holdouts",
    "row filters and masks": "restrictions",
    "data in memory": "data",
    "the number of windows": "windows",
    "the episode index": "index",
}


def from_state_1(flat: Mapping[str, Any]) -> Identity:
    rest = dict(flat)
    identity = {"shuffle": rest.pop("shuffle"), "seed": rest.pop("seed")}
    quotas = rest.pop("the mixture's weights, as windows an epoch", None)
    members: list[dict[str, Any]] = [{} for _ in quotas or [0]]
    for label, value in rest.items():
        label, _, number = label.rpartition(" of dataset ") if quotas else (label, "", "0")
        if per_column := re.fullmatch(r'(frame_offsets|pad_values)\["(.*)"\]', label, re.DOTALL):
            members[int(number)].setdefault(per_column[1], {})[per_column[2]] = value
        else:
            members[int(number)][_KEYS_OF_STATE_1.get(label, label)] = value
    return dict(normalised(identity | {"quotas": quotas, "members": members}))
