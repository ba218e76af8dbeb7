"""A format's info and statistics, as they hold for the reshaped frames."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ...table.info import Info
from ...table.key_columns import TASK_INDEX
from ...table.lerobot import TASK
from ...table.numbers import number_dtype
from ...table.statistics.entries import Entries, Entry
from ...writing.recording import Findings, InfoUpdate, Recording
from .plan import MADE_OF


@dataclass(frozen=True)
class ColumnChanges:
    made_of: Mapping[str, list[str]]  # the parts of each feature
    replaced: frozenset[str]  # the columns that have gone
    entries: Mapping[str, Mapping[str, Any]]  # as in LeRobot's info, of the features that are not just their part's
    pictures: Entries  # the statistics of the cameras that were encoded


def reshaped_findings(found: Findings, changes: ColumnChanges, old: Recording, has_moved_frames: bool) -> Findings:
    statistics = dict(changes.pictures)
    if found.statistics:
        statistics = _statistics(found.statistics, changes, old, has_moved_frames) | statistics
    if not changes.made_of:
        return replace(found, statistics=statistics)
    return replace(found, statistics=statistics, info_update=partial(_info_update, found.info_update, changes))


def _statistics(given: Entries, changes: ColumnChanges, old: Recording, has_moved_frames: bool) -> dict[str, Entry]:
    """Numbers that have changed get an empty entry, and so are measured in the table. Pictures keep their sample's."""
    entries = dict(given)
    if has_moved_frames:
        numbers = [field.name for field in old.schema if number_dtype(field.type) is not None]
        entries |= {name: {} for name in numbers if name in given}
    statistics = {name: entry for name, entry in entries.items() if name not in changes.replaced}
    for name, parts in changes.made_of.items():
        if name == TASK:
            statistics[TASK_INDEX] = {}
        elif len(parts) == 1 and parts[0] in entries:
            statistics[name] = entries[parts[0]]
        elif name in changes.entries:
            statistics[name] = {}
    return statistics


def _info_update(of_format: InfoUpdate, changes: ColumnChanges, stored: Info) -> dict[str, Any]:
    update = dict(of_format(_under_former_names(stored, changes)))
    update[MADE_OF] = {**update.get(MADE_OF, {}), **stored.get(MADE_OF, {}), **changes.made_of}
    if "features" in update:
        update["features"] = _features(update["features"], changes)
        if any(changes.made_of.get(column) != [column] for column in changes.replaced):
            update.pop("modality", None)  # GR00T's, which goes by the former columns and their numbers' places
    elif "features" not in stored:
        named = {name: entry for name, entry in changes.entries.items() if entry["names"]}
        update["optional_features"] = stored.get("optional_features", {}) | update.get("optional_features", {}) | named
    return update


def _under_former_names(stored: Info, changes: ColumnChanges) -> Info:
    """A format compares its features with the table's, such as the scale of a depth video."""
    if "features" not in stored:
        return stored
    features = dict(stored["features"])
    for name, parts in changes.made_of.items():
        if name in features and name not in changes.entries:
            features[parts[0]] = stored["features"][name]
    return {**stored, "features": features}


def _features(former: Mapping[str, Any], changes: ColumnChanges) -> dict[str, Any]:
    made = {}
    for name, parts in changes.made_of.items():
        if name in changes.entries:
            made[name] = dict(changes.entries[name])
        elif name != TASK and parts[0] in former:
            made[name] = former[parts[0]]
    return made | {name: entry for name, entry in former.items() if name not in changes.replaced}
