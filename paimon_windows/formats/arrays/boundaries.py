"""Finds the episodes of a file: its groups, ranges of its rows, or all of it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from ... import arguments
from ...errors import ArgumentError, DataError
from ...writing.recording import ACTIONS
from .marks import ENDS, OPTION, ends_by, find_marks
from .tree import Array, IsSkipped, Tree, has, joined, most_rows

_NUMBERED = re.compile(r"\d+|(demo|episode|ep|traj|trajectory|trial|rollout|run|take|seq|sequence)[_ -]?\d.*", re.I)
_D4RL = ("terminals", "timeouts")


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


class Division(NamedTuple):
    episodes: list[ArrayEpisode]
    marks: Sequence[str] = ()  # the arrays that were taken to divide the file, where no format says so


def episodes_in(tree: Tree, by: str | None, is_skipped: IsSkipped) -> Division:
    """`by` is "file", "groups", the name of an array, or None to go by what the file has."""
    whole_file = Division([ArrayEpisode(tree.path, 0)])
    if by == "file":
        return whole_file
    if by is not None and by != "groups":
        return Division(_ranges(tree, ends_by(tree, [by], is_skipped)))
    if by is None:
        for name in ENDS:
            if has(tree, name):
                return Division(_ranges(tree, ends_by(tree, [name], is_skipped)))
        groups = _groups_that_are_episodes(tree)
    else:
        groups = _all_groups(tree)
    if groups:
        return Division([ArrayEpisode(tree.path, place, group) for place, group in enumerate(groups)])

    flags = [name for name in _D4RL if has(tree, name)]
    if flags:
        ends = ends_by(tree, flags, is_skipped)
        if by is None and len(ends) == 1:
            return whole_file
        return Division(_ranges(tree, ends))
    marks = find_marks(tree, is_skipped)
    if marks:
        return Division(_ranges(tree, ends_by(tree, marks, is_skipped)), marks)
    _refuse_groups_like_episodes(tree)
    return whole_file


def _ranges(tree: Tree, ends: list[int]) -> list[ArrayEpisode]:
    bounds = pairwise([0, *ends])
    return [ArrayEpisode(tree.path, place, rows=range(start, end)) for place, (start, end) in enumerate(bounds)]


def is_observation(name: str) -> bool:
    """Whether the name is one of an observation, which is a series and never a constant."""
    return name.partition("/")[0] in ("obs", "observation", "observations", "next_obs", "env_states")


def _all_groups(tree: Tree) -> list[str]:
    """Those in `data/` if there is one, and else those at the top."""
    top = tree.groups("")
    if not top:
        raise ArgumentError(f"{tree.path} has no groups.", remedy=f"Leave out {OPTION}, or give it 'file'.")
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


def names_beside(tree: Tree, episodes: list[ArrayEpisode]) -> list[str]:
    """Where the episodes are groups: all else in the file, apart from robomimic's masks."""
    taken = {episode.group for episode in episodes}
    if not taken or "" in taken:
        return []
    parents = sorted({"", *(group.rpartition("/")[0] for group in taken)})
    names = [joined(parent, name) for parent in parents for name in tree.names(parent)]
    return [name for name in names if name not in taken and name not in (*parents, "mask")]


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
            remedy=f"If each is one, give 'groups' to {OPTION}. If they are parts of one episode, give 'file'.",
        )


class FlatArrays(NamedTuple):
    """The arrays of a file whose episodes are ranges of rows."""

    series: dict[str, Array]  # those with a row for each frame
    others: dict[str, Array]
    is_in_data: bool  # whether the series are in that group, which their names leave out


def split_series(arrays: Mapping[str, Array], frames: int, path: Path) -> FlatArrays:
    rest = {name: array for name, array in arrays.items() if name not in ENDS}
    series = {name: array for name, array in rest.items() if name.startswith("data/")}
    is_in_data = bool(series)
    if not is_in_data:
        series = {name: array for name, array in rest.items() if _is_shaped_like_series(array, frames)}
        series |= {name: array for name, array in rest.items() if name in ACTIONS or is_observation(name)}
    _require_one_length(series, frames, path)
    others = {name: array for name, array in rest.items() if name not in series}
    return FlatArrays({name.removeprefix("data/"): array for name, array in series.items()}, others, is_in_data)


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
