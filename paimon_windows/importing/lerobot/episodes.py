"""The episodes that a LeRobot dataset's metadata lists, and where their rows and videos are."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import pyarrow as pa

from ...errors import DataError
from ..paths import by_numbers
from .folder import INFO, Folder

_V2_LIST = "meta/episodes.jsonl"
_BATCH_ROWS = 1024


class Span(NamedTuple):
    """An episode's part of a video file, in seconds."""

    file: str
    start: float
    stop: float


@dataclass(frozen=True, slots=True)
class Episode:
    number: int  # in the folder
    length: int
    data_file: str
    videos: dict[str, Span]

    def __str__(self) -> str:
        return f"Episode {self.number}"


def list_episodes(folder: Folder, cameras: Sequence[str]) -> list[Episode]:
    """In the order of their numbers. All their files exist, and the totals are those of `meta/info.json`."""
    episodes = sorted((_v3 if folder.is_v3 else _v2)(folder, cameras), key=lambda each: each.number)
    if not episodes:
        raise DataError(f"The metadata of {folder.path} lists no episodes. Record some, or download it again.")
    for earlier, episode in pairwise(episodes):
        if earlier.number == episode.number:
            raise DataError(f"{episode} is listed twice in the metadata of {folder.path}. Remove one entry.")
    checked: set[str] = set()
    for episode in episodes:
        if episode.length < 1:
            raise DataError(f"{episode} of {folder.path} has a length of {episode.length}. Correct it, or remove it.")
        for name in (episode.data_file, *(span.file for span in episode.videos.values())):
            if name not in checked:
                folder.file(name, str(episode))
                checked.add(name)
    if (stated := folder.info.get("total_episodes", len(episodes))) != len(episodes):
        numbers = {episode.number for episode in episodes}
        missing = next(number for number in range(len(numbers) + 1) if number not in numbers)
        which = f"Episode {missing} is not listed" if isinstance(stated, int) and missing < stated else episodes[-1]
        raise DataError(
            f"{folder.path / INFO} has total_episodes = {stated!r}, but the metadata lists {len(episodes):,}. {which}"
            f"{'' if isinstance(which, str) else ' is the last'}. Correct the total, or download the dataset again."
        )
    return episodes


def metadata_batches(folder: Folder, with_stats: bool) -> Iterator[tuple[str, pa.RecordBatch]]:
    """Format 3.0's table of episodes, with the name of each batch's file."""
    names = [str(path.relative_to(folder.path)) for path in (folder.path / "meta/episodes").glob("*/[!.]*.parquet")]
    for name in sorted(names, key=by_numbers):
        with folder.reading(name), folder.parquet(name) as file:
            columns = [each for each in file.schema_arrow.names if with_stats or not each.startswith("stats/")]
            for batch in file.iter_batches(_BATCH_ROWS, columns=columns, use_threads=False):
                yield name, batch


def _episode(row: dict[str, Any], data_file: str, videos: dict[str, Span]) -> Episode:
    number, length = operator.index(row["episode_index"]), operator.index(row["length"])
    return Episode(number, length, data_file, videos)


def _v2(folder: Folder, cameras: Sequence[str]) -> Iterator[Episode]:
    with folder.reading(INFO):
        chunk_size = max(1, operator.index(folder.info.get("chunks_size", 1000)))
    with folder.reading(_V2_LIST):
        for row in folder.lines(_V2_LIST):
            place = {"episode_index": row["episode_index"], "episode_chunk": row["episode_index"] // chunk_size}
            files = {name: folder.name_from("video_path", video_key=name, **place) for name in cameras}
            videos = {name: Span(file, 0.0, math.inf) for name, file in files.items()}
            yield _episode(row, folder.name_from("data_path", **place), videos)


def _v3(folder: Folder, cameras: Sequence[str]) -> Iterator[Episode]:
    def file_of(row: dict[str, Any], template: str, prefix: str, **more: str) -> str:
        place = {key: operator.index(row[f"{prefix}/{key}"]) for key in ("chunk_index", "file_index")}
        return folder.name_from(template, **place, **more)

    for name, batch in metadata_batches(folder, with_stats=False):
        for row in batch.to_pylist():
            with folder.reading(name, f"Episode {row.get('episode_index')}"):
                videos = {
                    camera: Span(
                        file_of(row, "video_path", f"videos/{camera}", video_key=camera),
                        *(float(row[f"videos/{camera}/{end}_timestamp"]) for end in ("from", "to")),
                    )
                    for camera in cameras
                }
                episode = _episode(row, file_of(row, "data_path", "data"), videos)
                if (rows := row["dataset_to_index"] - row["dataset_from_index"]) != episode.length:
                    raise ValueError(f"its length is {episode.length}, but its range of indices has {rows} frames")
            yield episode
