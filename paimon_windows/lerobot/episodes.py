"""The episodes and tasks of one version of a table. They come from its frames, as the companions may show another."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..cache.settings import Cache
from ..dataset.window_dataset import WindowDataset
from ..errors import TableError
from ..loader.window_loader import WindowLoader
from ..table.key_columns import EPISODE, INDEX, TASK_INDEX
from ..table.lerobot import TASK, task_join
from ..table.source import Source
from .features import WINDOW_KEYS

_MOST_EPISODE_NUMBER = 5_000_000
_FRAMES_AT_ONCE = 1 << 16


def read_column(source: Source, column: str, cache: Cache) -> np.ndarray:
    """A number or a text for each frame, by episode and then by frame."""
    parts = []
    for batch in WindowLoader(_single_frames(source, column, cache), _FRAMES_AT_ONCE, world_size=1, num_workers=0):
        values = batch[column]
        if isinstance(values, list):
            parts.append(np.array(values, object))
        else:
            parts.append(values.numpy())
    return np.concatenate(parts)


def episode_lengths(source: Source, cache: Cache, gaps: str = "error") -> dict[Any, int]:
    snapshot = source.open()
    # A dataset needs a column, though none is read. One that is no BLOB is the cheapest to open.
    columns = [name for name in snapshot.column_names if name not in WINDOW_KEYS]
    columns.sort(key=lambda name: name in snapshot.blobs)
    frames = WindowDataset(source, columns=columns[:1], gaps=gaps, cache=cache)
    frames._reader.require_windows()
    return dict(zip(frames.episodes, frames.episode_lengths, strict=True))


def list_episodes(source: Source, cache: Cache, has_index: bool) -> tuple[list[tuple[int, str]], dict[str, list[Any]]]:
    """Each task as its number and its text, and the columns of LeRobot's `meta/episodes`.

    LeRobot finds an episode by its place in that list, so a deleted one keeps a row, with the length 0.
    `has_index` says that the column `index` counts the frames as LeRobot does.
    """
    found = episode_lengths(source, cache)
    numbers = np.array(list(found))
    if numbers.dtype.kind not in "iu" or numbers[0] < 0 or numbers[-1] > _MOST_EPISODE_NUMBER:
        raise TableError(
            f"LeRobot counts episodes from 0, and those of {source.location} run from {min(found)!r} to "
            f"{max(found)!r}.",
            remedy=f"Number them from 0 to at most {_MOST_EPISODE_NUMBER:,}.",
        )
    lengths = np.array(list(found.values()))
    starts = np.cumsum(lengths) - lengths
    texts, task_of_frame = _tasks(source, cache, int(lengths.sum()))
    first_indices = starts
    if has_index:
        first_frames = _single_frames(source, INDEX, cache).__getitems__(starts)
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


def _single_frames(source: Source, column: str, cache: Cache) -> WindowDataset:
    return WindowDataset(source, columns=[column], frame_offsets={column: 0}, cache=cache)


def _tasks(source: Source, cache: Cache, frames: int) -> tuple[dict[int, str], np.ndarray]:
    """The text of each task's number, and each frame's number."""
    snapshot = source.open()
    if TASK in snapshot.column_names:
        texts, numbers = np.unique(read_column(source, TASK, cache), return_inverse=True)
        return dict(enumerate(texts.tolist())), numbers
    if task_join(source, snapshot) is None:
        return {0: ""}, np.zeros(frames, np.int64)
    numbers = read_column(source, TASK_INDEX, cache)
    used, first_frames = np.unique(numbers, return_index=True)
    samples = _single_frames(source, TASK, cache).__getitems__(first_frames)
    return {int(number): sample[TASK] for number, sample in zip(used, samples, strict=True)}, numbers
