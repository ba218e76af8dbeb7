"""The episodes and tasks of one version of a table. They come from its frames, as the companions show the latest."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..cache.settings import Cache
from ..dataset.window_dataset import WindowDataset
from ..errors import TableError
from ..loader.window_loader import WindowLoader
from ..table.lerobot import TASK, task_join
from ..table.source import Source
from .features import KEYS

TASK_INDEX = "task_index"
_MOST_EPISODE_NUMBER = 5_000_000
_FRAMES_AT_ONCE = 1 << 16


def read_column(source: Source, column: str, cache: Cache) -> np.ndarray:
    """A number or a text for each frame, by episode and then by frame."""
    dataset = WindowDataset(source, columns=[column], frame_offsets={column: 0}, cache=cache)
    batches = WindowLoader(dataset, _FRAMES_AT_ONCE, world_size=1, num_workers=0)
    values = (batch[column] for batch in batches)
    return np.concatenate([np.array(each, object) if isinstance(each, list) else each.numpy() for each in values])


def episode_lengths(source: Source, cache: Cache, gaps: str = "error") -> dict[Any, int]:
    snapshot = source.open()
    others = [name for name in snapshot.column_names if name not in KEYS]
    plain = sorted(others, key=lambda name: name in snapshot.blobs)[:1]  # a dataset needs one, though none is read
    frames = WindowDataset(source, columns=plain, gaps=gaps, cache=cache)
    frames._reader.require_windows()
    return dict(zip(frames.episodes, frames.episode_lengths, strict=True))


def list_episodes(source: Source, cache: Cache, has_index: bool) -> tuple[list[tuple[int, str]], dict[str, list[Any]]]:
    """Each task as its number and its text, and the columns of LeRobot's `meta/episodes`.

    LeRobot finds an episode by its place in that list, so a deleted one keeps a row, with the length 0.
    `has_index` says that the column `index` counts the frames as LeRobot does.
    """
    found = episode_lengths(source, cache)
    numbers, lengths = np.array(list(found)), np.array(list(found.values()))
    if numbers.dtype.kind not in "iu" or numbers[0] < 0 or numbers[-1] > _MOST_EPISODE_NUMBER:
        raise TableError(
            f"LeRobot counts episodes from 0, and those of {source.location} run from {min(found)!r} to "
            f"{max(found)!r}.",
            remedy=f"Number them from 0 to at most {_MOST_EPISODE_NUMBER:,}.",
        )
    starts = np.cumsum(lengths) - lengths
    texts, task_of_frame = _tasks(source, cache, int(lengths.sum()))
    first_indices = starts
    if has_index:
        counter = WindowDataset(source, columns=["index"], frame_offsets={"index": 0}, cache=cache)
        first_indices = np.array([sample["index"].item() for sample in counter.__getitems__(starts)])
    count = int(numbers[-1]) + 1
    tasks: list[list[str]] = [[] for _ in range(count)]
    for number, own in zip(numbers, np.split(task_of_frame, starts[1:]), strict=True):
        tasks[number] = [texts[task] for task in dict.fromkeys(own.tolist())]
    length, first = np.zeros((2, count), np.int64)
    length[numbers], first[numbers] = lengths, first_indices
    columns = {"episode_index": list(range(count)), "tasks": tasks, "length": length.tolist()}
    columns |= {"dataset_from_index": first.tolist(), "dataset_to_index": (first + length).tolist()}
    return list(texts.items()), columns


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
    samples = WindowDataset(source, columns=[TASK], frame_offsets={TASK: 0}, cache=cache).__getitems__(first_frames)
    return {int(number): sample[TASK] for number, sample in zip(used, samples, strict=True)}, numbers
