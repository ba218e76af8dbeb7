"""The episodes and tasks of one version of a table. They come from its frames, as the companions may show another."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import ArgumentError, TableError
from ..table.key_columns import EPISODE, INDEX, TASK_INDEX
from ..table.lerobot import TASK, task_join
from .frames import SelectedFrames

_MOST_EPISODE_NUMBER = 5_000_000


def list_episodes(whole: SelectedFrames, has_index: bool) -> tuple[list[tuple[int, str]], dict[str, list[Any]]]:
    """Each task as its number and its text, and the columns of LeRobot's `meta/episodes`.

    LeRobot finds an episode by its place in that list, so a deleted one keeps a row, with the length 0.
    `has_index` says that the column `index` counts the frames as LeRobot does.
    """
    found = whole.episode_lengths()
    numbers = np.array(list(found))
    if numbers.dtype.kind not in "iu" or numbers[0] < 0 or numbers[-1] > _MOST_EPISODE_NUMBER:
        raise TableError(
            f"LeRobot counts episodes from 0, and those of {whole.source.location} run from {min(found)!r} to "
            f"{max(found)!r}.",
            remedy=f"Number them from 0 to at most {_MOST_EPISODE_NUMBER:,}.",
        )
    lengths = np.array(list(found.values()))
    starts = np.cumsum(lengths) - lengths
    texts, task_of_frame = _tasks(whole, int(lengths.sum()))
    first_indices = starts
    if has_index:
        first_frames = whole.single(INDEX).__getitems__(starts)
        first_indices = np.array([frame[INDEX].item() for frame in first_frames])

    rows = int(numbers[-1]) + 1
    task_column: list[list[str]] = [[] for _ in range(rows)]
    for number, tasks in zip(numbers, np.split(task_of_frame, starts[1:]), strict=True):
        task_column[number] = [texts[task] for task in dict.fromkeys(tasks.tolist())]
    length_column = np.zeros(rows, np.int64)
    length_column[numbers] = lengths
    index_column = np.zeros(rows, np.int64)
    index_column[numbers] = first_indices
    return list(texts.items()), {
        EPISODE: list(range(rows)),
        "tasks": task_column,
        "length": length_column.tolist(),
        "dataset_from_index": index_column.tolist(),
        "dataset_to_index": (index_column + length_column).tolist(),
    }


def _tasks(whole: SelectedFrames, frames: int) -> tuple[dict[int, str], np.ndarray]:
    """The text of each task's number, and each frame's number."""
    snapshot = whole.source.open()
    if TASK in snapshot.column_names:
        texts, numbers = numbered_tasks(whole.read(TASK))
        return dict(enumerate(texts.tolist())), numbers
    if task_join(whole.source, snapshot) is None:
        return {0: ""}, np.zeros(frames, np.int64)
    numbers = whole.read(TASK_INDEX)
    used, first_frames = np.unique(numbers, return_index=True)
    samples = whole.single(TASK).__getitems__(first_frames)
    return {int(number): sample[TASK] for number, sample in zip(used, samples, strict=True)}, numbers


def numbered_tasks(texts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct ones, and the number of each among those. A frame without a task has the empty text."""
    return np.unique(np.array([text or "" for text in texts], object), return_inverse=True)


def held_out_episodes(selected: Sequence[int], tasks: Sequence[Sequence[str]], share: float) -> set[int]:
    """Those that LeRobot will keep for evaluation, which the statistics must know first: the last of each task."""
    by_task: dict[str, list[int]] = {}
    for number in selected:
        by_task.setdefault(tasks[number][0], []).append(number)
    held_out: set[int] = set()
    for numbers in by_task.values():
        trained = len(numbers) - math.ceil(share * len(numbers))
        held_out.update(numbers[trained:])
    if held_out.issuperset(selected):
        raise ArgumentError(
            f"--dataset.eval_split={share} holds out all {len(held_out)} episodes, as it takes some of each task.",
            remedy="Lower it, or select more episodes.",
        )
    return held_out
