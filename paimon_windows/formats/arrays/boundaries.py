"""Finds the episodes of a file: its groups, ranges of its rows, or all of it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ... import arguments
from ...errors import ArgumentError, DataError
from ...table.source import MAX_EPISODES
from ...writing.appends.recording import ACTIONS
from .tree import Array, Tree, joined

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
        part = self.group or (f"{self.place}" if self.rows is not None else "")
        return f"Episode {part} of {self.path}" if part else f"Episode {self.path}"


def episodes_in(tree: Tree, by: str | None) -> list[ArrayEpisode]:
    """`by` is "file", "groups", the name of an array, or None to go by what the file has."""
    if by == "file":
        return [ArrayEpisode(tree.path, 0)]
    marks = [by] if by not in (None, "groups") else [name for name in _ENDS if by is None and has(tree, name)][:1]
    if not marks and (groups := _groups(tree, by == "groups")):
        return [ArrayEpisode(tree.path, place, group) for place, group in enumerate(groups)]
    marks = marks or [name for name in _D4RL if has(tree, name)]
    if not marks:
        _refuse_marks_of_several(tree)
        _refuse_groups_like_episodes(tree)
        return [ArrayEpisode(tree.path, 0)]
    ends = _ends(tree, marks)
    if by is None and marks[0] in _D4RL and len(ends) == 1:
        return [ArrayEpisode(tree.path, 0)]
    return [
        ArrayEpisode(tree.path, place, "", range(*pair))
        for place, pair in enumerate(zip([0, *ends], ends, strict=False))
    ]


def is_observation(name: str) -> bool:
    """So surely a series, and no constant."""
    return name.partition("/")[0] in ("obs", "observation", "observations", "next_obs", "env_states")


def has(tree: Tree, name: str) -> bool:
    group, _, last = name.rpartition("/")
    return (not group or (has(tree, group) and tree.is_group(group))) and last in tree.names(group)


def _groups(tree: Tree, takes_all: bool) -> list[str]:
    """robomimic's groups in `data/`, or groups at the top with names such as traj_7, and others that are like them."""
    top = tree.groups("") if takes_all or not _has_actions(tree, "") else []
    if "data" in top:
        inner = tree.groups("data")
        if takes_all or "env_args" in tree.attributes("data") or any(map(_NUMBERED.fullmatch, inner)):
            return [f"data/{name}" for name in inner]
    if takes_all and not top:
        raise ArgumentError(f"{tree.path} has no groups.", remedy=f"Leave out {_OPTION}, or give it 'file'.")
    if takes_all or not (numbered := list(filter(_NUMBERED.fullmatch, top))):
        return top if takes_all else []
    model = set(tree.names(numbered[0]))
    return [
        name for name in top if _NUMBERED.fullmatch(name) or set(tree.names(name)) == model or _has_actions(tree, name)
    ]


def _has_actions(tree: Tree, group: str) -> bool:
    return any(has(tree, joined(group, name)) for name in ACTIONS)


def groups_beside(tree: Tree, episodes: list[ArrayEpisode]) -> list[str]:
    """Where the episodes are groups at the top: the others there, apart from robomimic's masks."""
    taken = {episode.group for episode in episodes}
    if not taken or any("/" in group or not group for group in taken):
        return []
    return [name for name in tree.groups("") if name not in taken and name != "mask"]


def _ends(tree: Tree, names: list[str]) -> list[int]:
    """From a list of them, from flags on the last frames, or from a number for each frame."""
    name, lists = names[0], [_list(tree, name) for name in names]
    if len({len(each) for each in lists}) > 1:
        raise DataError(f"{tree.path}: {' and '.join(names)} differ in length.", remedy=f"Name one in {_OPTION}.")
    values = lists[0]
    if name in _ENDS or ("end" in name.rpartition("/")[2].lower() and not _are_flags(name, values)):
        if (np.diff(values, prepend=0) < 0).any() or (values != np.rint(values)).any():
            raise DataError(f"{tree.path}: {name!r} must rise, as it counts the frames so far. Correct it.", name)
        ends = values.astype(np.int64)
    else:
        is_last = np.any(lists, 0) if _are_flags(name, values) else np.append(values[1:] != values[:-1], True)
        ends = np.append(np.flatnonzero(is_last[:-1]) + 1, len(values))
    if len(ends) > MAX_EPISODES:
        raise DataError(
            f"{tree.path}: {name!r} gives over {MAX_EPISODES:,} episodes.", remedy=f"Name another in {_OPTION}."
        )
    return list(map(int, ends))


def _are_flags(name: str, values: np.ndarray) -> bool:
    return name.rpartition("/")[2] not in _NUMBERS and bool(np.isin(values, (0, 1)).all())


def _list(tree: Tree, name: str) -> np.ndarray:
    if not has(tree, name) or (array := tree.array(name)) is None:
        raise ArgumentError(
            f"{tree.path} has no array {name!r}. {_OPTION} takes the path of one, or 'file' or 'groups'."
            f"{arguments.suggestion(name, tree.arrays('', lambda name: False))}"
        )
    if array.shape[1:] not in ((), (1,)) or array.dtype.kind not in "biuf":
        raise DataError(
            f"{tree.path}: {name!r} must be a list of numbers, but has the shape {array.shape}.", remedy="Correct it."
        )
    try:
        values = array.whole().reshape(-1)
    except ValueError as fault:
        raise DataError(f"{tree.path}: {name!r} {fault}. Split the file.", name) from None
    return values.astype(np.int64) if values.dtype.kind == "u" else values


def _refuse_marks_of_several(tree: Tree) -> None:
    for name in (joined(group, last) for group in ("", "data") for last in (*_FLAGS, *_NUMBERS)):
        if (
            has(tree, name)
            and (array := tree.array(name))
            and array.shape[1:] in ((), (1,))
            and array.dtype.kind in "biuf"
        ):
            values = _list(tree, name)
            if (values[1:] < values[:-1] if _are_flags(name, values) else values[1:] != values[:-1]).any():
                raise ArgumentError(
                    f"{tree.path} may hold several episodes, as {name!r} seems to mark their ends.",
                    remedy=f"If it does, give {name!r} to {_OPTION}. If the file is one episode, give 'file'.",
                )


def _refuse_groups_like_episodes(tree: Tree) -> None:
    """Groups that are alike and equally long, such as one for each arm, are parts of one episode unless each acts."""
    groups = [] if _has_actions(tree, "") else tree.groups("")
    contents = Counter(frozenset(tree.names(group)) for group in groups)
    if not contents or min(contents.values()) == 1:
        return
    arrays = [tree.arrays(group, lambda name: False).values() for group in groups]
    lengths = {max((array.shape[0] for array in each if array.shape), default=0) for each in arrays}
    if len(lengths) > 1 or any(_has_actions(tree, group) for group in groups):
        raise ArgumentError(
            f"{tree.path} may hold several episodes, as its groups {arguments.listing(groups, 5)} are alike.",
            remedy=f"If each is one, give 'groups' to {_OPTION}. If they are parts of one episode, give 'file'.",
        )


def series_of(arrays: Mapping[str, Array], frames: int, path: Path) -> tuple[dict[str, Array], dict[str, Array]]:
    """Of a file whose episodes are ranges: the arrays that have a row for each frame, and the others."""
    rest = {name: array for name, array in arrays.items() if name not in _ENDS}
    if any(name.startswith("data/") for name in rest):
        series = {name: array for name, array in rest.items() if name.startswith("data/")}
    else:
        series = {name: each for name, each in rest.items() if each.shape[:1] in ((), (frames,)) or len(each.shape) > 3}
        series |= {name: rest[name] for name in rest if name in ACTIONS or is_observation(name)}
    lengths = {name: array.shape[0] for name, array in series.items() if array.shape}
    if len(set(lengths.values())) > 1:
        odd = next(
            name
            for name in lengths
            if lengths[name] != (frames if frames in lengths.values() else max(lengths.values()))
        )
        raise DataError(
            f"{path}: {odd!r} has {lengths[odd]:,} rows, unlike other arrays, and the episodes end at {frames:,}. Give "
            "each array a row for each frame, or leave it out with --skip (skip=).",
            odd,
        )
    others = {name: array for name, array in rest.items() if name not in series}
    return {name.removeprefix("data/"): array for name, array in series.items()}, others
