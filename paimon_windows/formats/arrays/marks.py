"""The arrays that mark where a file's episodes end: flags, a number for each frame, or a list of ends or lengths."""

from __future__ import annotations

from itertools import product
from typing import NamedTuple

import numpy as np

from ... import arguments
from ...errors import ArgumentError, DataError
from ...table.source import MAX_EPISODES
from ..faults import BadInput
from .tree import Array, IsSkipped, Tree, has, joined, most_rows

OPTION = "--episodes-by (episodes_by=)"
ENDS = ("meta/episode_ends", "episode_ends")
_LAST_FLAGS = (
    *("done", "dones", "terminal", "timeout", "is_last", "is_terminal"),
    *("terminated", "truncated", "terminations", "truncations"),
)
_STARTS = ("is_first", "episode_start", "episode_starts")  # flags, or a list of rows
_NUMBERS = ("episode", "episode_id", "episode_idx", "ep_idx", "episode_index", "traj_id")
_LENGTHS = ("episode_lengths", "traj_lengths")


class Marks(NamedTuple):
    """What some arrays say of the episodes."""

    names: list[str]
    starts: set[int]  # the rows at which an episode seems to start, but for the first
    is_clear: bool  # whether they can mean nothing else


def ends_by(tree: Tree, names: list[str], is_skipped: IsSkipped) -> list[int]:
    """The episodes' ends by one array, or by several that flag last frames."""
    lists = [_list(tree, name) for name in names]
    if len({len(each) for each in lists}) > 1:
        raise DataError(f"{tree.path}: {' and '.join(names)} differ in length.", remedy=f"Name one in {OPTION}.")
    name = names[0]
    values = lists[0]
    own_name = _own_name(name)
    are_flags = _are_flags(name, values)
    if own_name in _LENGTHS:
        ends = _rising(tree, name, np.cumsum(values))
    elif own_name in _STARTS and are_flags:
        ends = _before(np.flatnonzero(values[1:]) + 1, len(values))
    elif own_name in _STARTS:
        frames = most_rows(tree.arrays("", is_skipped))
        ends = _rising(tree, name, _before(values[values != 0], frames))
    elif name in ENDS or ("end" in own_name.lower() and not are_flags):
        ends = _rising(tree, name, values)
    elif are_flags:
        is_last = np.any(lists, 0)
        ends = _before(np.flatnonzero(is_last[:-1]) + 1, len(values))
    else:
        ends = _before(_changes(values), len(values))
    if len(ends) > MAX_EPISODES:
        raise DataError(
            f"{tree.path}: {name!r} gives over {MAX_EPISODES:,} episodes.", remedy=f"Name another in {OPTION}."
        )
    return list(map(int, ends))


def find_marks(tree: Tree, is_skipped: IsSkipped) -> list[str]:
    """The arrays that divide the file, for `ends_by`, or none. It refuses if they may mean something else."""
    lists = {}
    for group, own_name in product(("", "data", "meta"), (*_NUMBERS, *_LENGTHS, *_STARTS, *_LAST_FLAGS)):
        name = joined(group, own_name)
        array = _find_array(tree, name)
        if array is not None and array.shape and _is_list_of_numbers(array):
            lists[name] = _list(tree, name)
    dividing = [name for name, values in lists.items() if _starts_by(name, values)]
    if not dividing:
        return []

    frames = most_rows(tree.arrays("", is_skipped))
    candidates = [_marks_of(name, values, frames) for name, values in lists.items() if not _are_last(name, values)]
    last_flags = {name: values for name, values in lists.items() if _are_last(name, values)}
    if last_flags:
        candidates.append(_marks_of_last_flags(last_flags, frames))
    all_starts = set().union(*(marks.starts for marks in candidates))
    clear = [marks for marks in candidates if marks.is_clear]
    # Flags of last frames may miss an episode that was broken off. The other kinds tell of every episode.
    complete = [marks for marks in clear if marks.names[0] not in last_flags] or clear
    if complete and all(marks.starts == all_starts for marks in complete):
        return complete[0].names
    raise ArgumentError(
        f"{tree.path} may hold several episodes, as {dividing[0]!r} seems to mark their ends.",
        remedy=f"If it does, give {dividing[0]!r} to {OPTION}. If the file is one episode, give 'file'.",
    )


def _starts_by(name: str, values: np.ndarray) -> set[int]:
    own_name = _own_name(name)
    if own_name in _LENGTHS:
        starts = np.cumsum(values)[:-1]
    elif not _are_flags(name, values):
        starts = values if own_name in _STARTS else _changes(values)
    elif own_name in _STARTS:
        starts = np.flatnonzero(values[1:] > values[:-1]) + 1
    else:
        starts = np.flatnonzero(values[1:] < values[:-1]) + 1
    return set(starts.tolist()) - {0}


def _marks_of(name: str, values: np.ndarray, frames: int) -> Marks:
    own_name = _own_name(name)
    starts = _starts_by(name, values)
    if own_name in _LENGTHS:
        is_clear = values.sum() == frames
    elif own_name in _STARTS and _are_flags(name, values):
        is_clear = len(values) == frames and values[0] and _are_apart(values)
    elif own_name in _STARTS:
        is_clear = values[0] == 0 and values[-1] < frames and (np.diff(values) > 0).all()
    else:
        each_comes_once = len(np.unique(values)) == len(starts) + 1
        is_clear = own_name in _NUMBERS and len(values) == frames and each_comes_once and len(starts) + 1 < frames
    return Marks([name], starts, bool(is_clear))


def _marks_of_last_flags(flags: dict[str, np.ndarray], frames: int) -> Marks:
    """A flag that stays on, or that the last row lacks, may as well say that a goal is reached."""
    starts = set().union(*(_starts_by(name, values) for name, values in flags.items()))
    is_clear = False
    if all(len(values) == frames for values in flags.values()):
        is_last = np.any(list(flags.values()), 0)
        is_clear = bool(is_last[-1]) and _are_apart(is_last)
    return Marks(list(flags), starts, is_clear)


def _are_apart(flags: np.ndarray) -> bool:
    return not np.logical_and(flags[1:], flags[:-1]).any()


def _changes(values: np.ndarray) -> np.ndarray:
    """The rows whose value differs from the one before."""
    return np.flatnonzero(values[1:] != values[:-1]) + 1


def _before(starts: np.ndarray, frames: int) -> np.ndarray:
    """The ends, from the starts of all episodes but the first."""
    return np.append(starts, frames)


def _rising(tree: Tree, name: str, ends: np.ndarray) -> np.ndarray:
    falls = (np.diff(ends, prepend=0) < 0).any()
    has_fractions = (ends != np.rint(ends)).any()
    if falls or has_fractions:
        raise DataError(f"{tree.path}: {name!r} must rise, as it counts the frames so far.", name, remedy="Correct it.")
    return ends.astype(np.int64)


def _own_name(name: str) -> str:
    return name.rpartition("/")[2]


def _are_flags(name: str, values: np.ndarray) -> bool:
    return _own_name(name) not in _NUMBERS and bool(np.isin(values, (0, 1)).all())


def _are_last(name: str, values: np.ndarray) -> bool:
    return _own_name(name) in _LAST_FLAGS and _are_flags(name, values)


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
            remedy=f"{OPTION} takes the path of one, or 'file' or 'groups'.{suggestion}",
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
