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

_MOST_SHOWN = 4  # differences in a message

# For messages. A label that starts with "the" is no argument of the user's, but follows from those.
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
    if isinstance(value, list | tuple):
        return [normalised(each) for each in value]
    return json.loads(json.dumps(value))


def without_joins(identity: Identity) -> Identity:
    return identity | {"members": [member | {"joins": []} for member in identity["members"]]}


def labelled(identity: Identity) -> dict[str, Any]:
    """Flat, and under names that users know."""
    flat = _labelled(identity, whose="", but="members")
    if flat["shuffle"] == "stratified":  # two names for one choice
        flat["shuffle"] = True
    is_mixture = "quotas" in identity
    for number, member in enumerate(identity["members"]):
        whose = f" of dataset {number}" if is_mixture else ""
        flat |= _labelled(member, whose, but="joins")
        for count, join in enumerate(member.get("joins", [])):
            flat |= _labelled(join, f" of join {count}{whose}")
    return flat


def _labelled(values: Mapping[str, object], whose: str, but: str | None = None) -> dict[str, object]:
    flat: dict[str, object] = {}
    for key, value in values.items():
        if key == but:
            continue
        if isinstance(value, Mapping):
            flat |= {f'{key}["{column}"]{whose}': each for column, each in value.items()}
        else:
            flat[_LABELS.get(key, key) + whose] = value
    return flat


def differences(first: Mapping[str, object], second: Mapping[str, object]) -> tuple[str, str] | None:
    """How two labelled identities differ, as a phrase for each. If arguments differ, only those are named."""
    names = [name for name in {**second, **first} if first.get(name) != second.get(name)]
    if not names:
        return None
    arguments = [name for name in names if not name.startswith("the ")]
    shown = (arguments or names)[:_MOST_SHOWN]

    def spelled(identity: Mapping[str, object]) -> str:
        return ", ".join(f"{name} = {identity.get(name, 'the default')}" for name in shown)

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
    member_count = len(quotas) if quotas else 1
    members: list[dict[str, Any]] = [{} for _ in range(member_count)]
    for label, value in rest.items():
        member = members[0]
        if quotas:
            label, _, number = label.rpartition(" of dataset ")
            member = members[int(number)]
        per_column = re.fullmatch(r'(frame_offsets|pad_values)\["(.*)"\]', label, re.DOTALL)
        if per_column:
            argument, column = per_column.groups()
            member.setdefault(argument, {})[column] = value
        else:
            member[_KEYS_OF_STATE_1.get(label, label)] = value
    return dict(normalised(identity | {"quotas": quotas, "members": members}))
