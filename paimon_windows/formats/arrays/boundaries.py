"""Finds the episodes of a file: its groups, ranges of its rows, or all of it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise, product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ... import arguments
from ...errors import ArgumentError, DataError
from ...table.source import MAX_EPISODES
from ...writing.recording import ACTIONS
from ..faults import BadInput
from .tree import Array, Tree, joined, most_rows

_NUMBERED = re.compile(r"\d+|(demo|episode|ep|traj|trajectory|trial|rollout|run|take|seq|sequence)[_ -]?\d.*", re.I)
_ENDS = ("meta/episode_ends", "episode_ends")
_D4RL = ("terminals", "timeouts")
_FLAGS = ("done", "dones", "terminal", "terminated", "truncated", "is_last", "is_terminal", "timeout")
_NUMBERS = ("episode", "episode_id", "episode_idx", "ep_idx", "episode_index", "traj_id")
_OPTION = "--episodes-by (episodes_by=)"


@dataclass(frozen=True)
class ArrayEpisode:
    path: Path
    place: int  # in its file
    group: str = ""  # its path in the file
    rows: range | None = None  # of arrays that hold several episodes

    def __str__(self) -> str:
        if self.group:
            return f"Episode {self.group} of {self.path}"
        if self.rows is not None:
            return f"Episode {self.place} of {self.path}"
        return f"Episode {self.path}"


def episodes_in(tree: Tree, by: str | None) -> list[ArrayEpisode]:
    """`by` is "file", "groups", the name of an array, or None to go by what the file has."""
    whole_file = [ArrayEpisode(tree.path, 0)]
    if by == "file":
        return whole_file
    if by is not None and by != "groups":
        return _ranges(tree, _ends(tree, [by]))
    if by is None:
        for name in _ENDS:
            if has(tree, name):
                return _ranges(tree, _ends(tree, [name]))
        groups = _groups_that_are_episodes(tree)
    else:
        groups = _all_groups(tree)
    if groups:
        return [ArrayEpisode(tree.path, place, group) for place, group in enumerate(groups)]

    flags = [name for name in _D4RL if has(tree, name)]
    if not flags:
        _refuse_marks_of_several(tree)
        _refuse_groups_like_episodes(tree)
        return whole_file
    ends = _ends(tree, flags)
    if by is None and len(ends) == 1:
        return whole_file
    return _ranges(tree, ends)


def _ranges(tree: Tree, ends: list[int]) -> list[ArrayEpisode]:
    bounds = pairwise([0, *ends])
    return [ArrayEpisode(tree.path, place, rows=range(start, end)) for place, (start, end) in enumerate(bounds)]


def is_observation(name: str) -> bool:
    """Whether the name is one of an observation, which is a series and never a constant."""
    return name.partition("/")[0] in ("obs", "observation", "observations", "next_obs", "env_states")


def has(tree: Tree, name: str) -> bool:
    group, _, last = name.rpartition("/")
    if group and not has_group(tree, group):
        return False
    return last in tree.names(group)


def has_group(tree: Tree, name: str) -> bool:
    return has(tree, name) and tree.is_group(name)


def _all_groups(tree: Tree) -> list[str]:
    """Those in `data/` if there is one, and else those at the top."""
    top = tree.groups("")
    if not top:
        raise ArgumentError(f"{tree.path} has no groups.", remedy=f"Leave out {_OPTION}, or give it 'file'.")
    if "data" in top:
        return [f"data/{name}" for name in tree.groups("data")]
    return top


def _groups_that_are_episodes(tree: Tree) -> list[str]:
    """robomimic's groups in `data/`, or groups at the top with names such as traj_7, and others that are like them."""
    if _has_actions(tree, ""):
        return []
    top = tree.groups("")
    if "data" in top:
        inner = tree.groups("data")
        if "env_args" in tree.attributes("data") or any(map(_NUMBERED.fullmatch, inner)):
            return [f"data/{name}" for name in inner]
    numbered = [name for name in top if _NUMBERED.fullmatch(name)]
    if not numbered:
        return []
    usual_names = set(tree.names(numbered[0]))

    def is_episode(group: str) -> bool:
        return bool(_NUMBERED.fullmatch(group)) or set(tree.names(group)) == usual_names or _has_actions(tree, group)

    return [group for group in top if is_episode(group)]


def _has_actions(tree: Tree, group: str) -> bool:
    return any(has(tree, joined(group, name)) for name in ACTIONS)


def groups_beside(tree: Tree, episodes: list[ArrayEpisode]) -> list[str]:
    """Where the episodes are groups at the top: the others there, apart from robomimic's masks."""
    taken = {episode.group for episode in episodes}
    if not taken or any("/" in group or not group for group in taken):
        return []
    return [name for name in tree.groups("") if name not in taken and name != "mask"]


def _ends(tree: Tree, names: list[str]) -> list[int]:
    """The episodes' ends: from a list of them, from flags on the last frames, or from a number for each frame."""
    lists = [_list(tree, name) for name in names]
    if len({len(each) for each in lists}) > 1:
        raise DataError(f"{tree.path}: {' and '.join(names)} differ in length.", remedy=f"Name one in {_OPTION}.")
    name = names[0]
    values = lists[0]
    are_flags = _are_flags(name, values)
    is_named_ends = "end" in name.rpartition("/")[2].lower()
    if name in _ENDS or (is_named_ends and not are_flags):
        falls = (np.diff(values, prepend=0) < 0).any()
        has_fractions = (values != np.rint(values)).any()
        if falls or has_fractions:
            cause = f"{tree.path}: {name!r} must rise, as it counts the frames so far."
            raise DataError(cause, name, remedy="Correct it.")
        ends = values.astype(np.int64)
    else:
        if are_flags:
            is_last = np.any(lists, 0)
        else:
            is_last = np.append(values[1:] != values[:-1], True)
        ends = np.append(np.flatnonzero(is_last[:-1]) + 1, len(values))
    if len(ends) > MAX_EPISODES:
        raise DataError(
            f"{tree.path}: {name!r} gives over {MAX_EPISODES:,} episodes.", remedy=f"Name another in {_OPTION}."
        )
    return list(map(int, ends))


def _are_flags(name: str, values: np.ndarray) -> bool:
    return name.rpartition("/")[2] not in _NUMBERS and bool(np.isin(values, (0, 1)).all())


def _find_array(tree: Tree, name: str) -> Array | None:
    if not has(tree, name):
        return None
    return tree.array(name)


def _is_list_of_numbers(array: Array) -> bool:
    return array.has_one_value_per_row and array.dtype.kind in "biuf"


def _list(tree: Tree, name: str) -> np.ndarray:
    array = _find_array(tree, name)
    if array is None:
        suggestion = arguments.suggestion(name, tree.arrays(""))
        raise ArgumentError(
            f"{tree.path} has no array {name!r}.",
            remedy=f"{_OPTION} takes the path of one, or 'file' or 'groups'.{suggestion}",
        )
    if not _is_list_of_numbers(array):
        raise DataError(
            f"{tree.path}: {name!r} must be a list of numbers, but has the shape {array.shape}.", remedy="Correct it."
        )
    try:
        values = array.whole().reshape(-1)
    except BadInput as fault:
        raise DataError(f"{tree.path}: {name!r} {fault}.", name, remedy="Split the file.") from None
    if values.dtype.kind == "u":  # their differences could not be negative
        return values.astype(np.int64)
    return values


def _refuse_marks_of_several(tree: Tree) -> None:
    for group, last in product(("", "data"), (*_FLAGS, *_NUMBERS)):
        name = joined(group, last)
        array = _find_array(tree, name)
        if array is None or not _is_list_of_numbers(array):
            continue
        values = _list(tree, name)
        if _are_flags(name, values):
            starts_episode = values[1:] < values[:-1]
        else:
            starts_episode = values[1:] != values[:-1]
        if starts_episode.any():
            raise ArgumentError(
                f"{tree.path} may hold several episodes, as {name!r} seems to mark their ends.",
                remedy=f"If it does, give {name!r} to {_OPTION}. If the file is one episode, give 'file'.",
            )


def _refuse_groups_like_episodes(tree: Tree) -> None:
    """Groups that are alike and equally long, such as one for each arm, are parts of one episode unless each acts."""
    if _has_actions(tree, ""):
        return
    groups = tree.groups("")
    contents = Counter(frozenset(tree.names(group)) for group in groups)
    if not contents or min(contents.values()) == 1:
        return
    lengths = {most_rows(tree.arrays(group)) for group in groups}
    if len(lengths) > 1 or any(_has_actions(tree, group) for group in groups):
        raise ArgumentError(
            f"{tree.path} may hold several episodes, as its groups {arguments.listing(groups, 5)} are alike.",
            remedy=f"If each is one, give 'groups' to {_OPTION}. If they are parts of one episode, give 'file'.",
        )


class FlatArrays(NamedTuple):
    """The arrays of a file whose episodes are ranges of rows."""

    series: dict[str, Array]  # those with a row for each frame
    others: dict[str, Array]


def split_series(arrays: Mapping[str, Array], frames: int, path: Path) -> FlatArrays:
    rest = {name: array for name, array in arrays.items() if name not in _ENDS}
    series = {name: array for name, array in rest.items() if name.startswith("data/")}
    if not series:
        series = {name: array for name, array in rest.items() if _is_shaped_like_series(array, frames)}
        series |= {name: array for name, array in rest.items() if name in ACTIONS or is_observation(name)}
    _require_one_length(series, frames, path)
    others = {name: array for name, array in rest.items() if name not in series}
    return FlatArrays({name.removeprefix("data/"): array for name, array in series.items()}, others)


def _is_shaped_like_series(array: Array, frames: int) -> bool:
    is_like_camera = len(array.shape) > 3
    return not array.shape or array.shape[0] == frames or is_like_camera


def _require_one_length(series: Mapping[str, Array], frames: int, path: Path) -> None:
    lengths = {name: array.shape[0] for name, array in series.items() if array.shape}
    if len(set(lengths.values())) <= 1:
        return
    expected = frames
    if frames not in lengths.values():
        expected = max(lengths.values())
    odd = next(name for name, length in lengths.items() if length != expected)
    raise DataError(
        f"{path}: {odd!r} has {lengths[odd]:,} rows, unlike other arrays, and the episodes end at {frames:,}.",
        odd,
        remedy="Give each array a row for each frame, or leave it out with --skip (skip=).",
    )
