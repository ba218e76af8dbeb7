"""The episodes that a LeRobot dataset's metadata lists, and where their rows and videos are."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import pyarrow as pa

from ....errors import DataError
from ....table.key_columns import EPISODE
from ....table.source import MAX_EPISODES
from ...intake import Intake
from .content import as_mapping, integer_in, number_in
from .folder import INFO, Folder

_V2_LIST = "meta/episodes.jsonl"
_V2_CHUNK_EPISODES = 1000  # unless the info says otherwise
_BATCH_ROWS = 1024


class VideoPart(NamedTuple):
    """An episode's part of a video file, in seconds."""

    file: str
    start: float
    stop: float


@dataclass(frozen=True, slots=True)
class ListedEpisode:
    number: int  # in the folder
    length: int
    data_file: str
    videos: dict[str, VideoPart]
    tasks: list[str]  # the instructions that the list gives it

    def __str__(self) -> str:
        return f"Episode {self.number}"

    @property
    def files(self) -> list[str]:
        """Those that the metadata names for its frames."""
        if self.length <= 0:
            return []
        return [self.data_file, *(part.file for part in self.videos.values())]


def list_episodes(folder: Folder, cameras: Sequence[str], intake: Intake) -> list[ListedEpisode]:
    """All that are listed, in the order of their numbers."""
    listed = _list_v3(folder, cameras, intake) if folder.is_v3 else _list_v2(folder, cameras)
    episodes = sorted(listed, key=lambda episode: episode.number)
    for earlier, episode in pairwise(episodes):
        if earlier.number == episode.number:
            raise DataError(f"{episode} is listed twice in the metadata of {folder.path}.", remedy="Remove one entry.")
    numbers = {episode.number for episode in episodes} | set(intake.skipped)
    if not numbers:
        raise DataError(
            f"The metadata of {folder.path} lists no episodes.", remedy="Record some, or download it again."
        )
    unlisted = _check_total(folder, numbers, intake)
    intake.require_wanted_among(numbers.union(unlisted), folder.path)
    return episodes


def _check_total(folder: Folder, numbers: set[int], intake: Intake) -> list[int]:
    """Returns the episodes that the info counts but the list lacks, each of which fails if it is wanted."""
    stated = folder.info.get("total_episodes", len(numbers))
    if stated == len(numbers):
        return []
    fault = f"{folder.path / INFO} has total_episodes = {stated!r}, but the metadata lists {len(numbers):,}."
    remedy = "Correct the total, or download the dataset again."
    lacks_some = isinstance(stated, int) and len(numbers) < stated <= MAX_EPISODES
    if not lacks_some:
        if intake.takes_all:
            raise DataError(f"{fault} Episode {max(numbers)} is the last.", remedy=remedy)
        return []
    unlisted = [number for number in range(stated) if number not in numbers]
    for number in unlisted:
        if intake.wants(number):
            intake.fail(number, DataError(f"{fault} Episode {number} is not listed.", remedy=remedy))
    return unlisted


def metadata_batches(folder: Folder, with_stats: bool, is_strict: bool) -> Iterator[tuple[str, pa.RecordBatch]]:
    """Format 3.0's table of episodes, with each batch's file. Unless `is_strict`, a bad file is passed over."""
    for name in folder.parquet_names("meta/episodes"):
        try:
            with folder.reading(name), folder.parquet(name) as file:
                columns = file.schema_arrow.names
                if not with_stats:
                    columns = [column for column in columns if not column.startswith("stats/")]
                for batch in file.iter_batches(_BATCH_ROWS, columns=columns, use_threads=False):
                    yield name, batch
        except DataError:
            if is_strict:
                raise


def _episode(row: object, data_file: str, videos: dict[str, VideoPart]) -> ListedEpisode:
    tasks = as_mapping(row).get("tasks")
    if not isinstance(tasks, list):
        tasks = [tasks]
    texts = [task for task in tasks if isinstance(task, str)]
    return ListedEpisode(integer_in(row, EPISODE), integer_in(row, "length"), data_file, videos, texts)


def _list_v2(folder: Folder, cameras: Sequence[str]) -> Iterator[ListedEpisode]:
    chunk_episodes = _V2_CHUNK_EPISODES
    if "chunks_size" in folder.info:
        with folder.reading(INFO):
            chunk_episodes = max(1, integer_in(folder.info, "chunks_size"))
    with folder.reading(_V2_LIST):
        for row in folder.lines(_V2_LIST):
            number = integer_in(row, EPISODE)
            place = {"episode_index": number, "episode_chunk": number // chunk_episodes}
            videos = {}
            for camera in cameras:
                file = folder.name_from("video_path", video_key=camera, **place)
                videos[camera] = VideoPart(file, 0.0, math.inf)
            yield _episode(row, folder.name_from("data_path", **place), videos)


def _list_v3(folder: Folder, cameras: Sequence[str], intake: Intake) -> Iterator[ListedEpisode]:
    for name, batch in metadata_batches(folder, with_stats=False, is_strict=intake.takes_all):
        for row in batch.to_pylist():
            with folder.reading(name):
                number = integer_in(row, EPISODE)
            # A fault in the row of an episode that is not wanted does no harm.
            faults = intake.reading(number) if intake.wants(number) else suppress(DataError)
            with faults, folder.reading(name, f"Episode {number}"):
                yield _v3_episode(folder, row, cameras)


def _v3_episode(folder: Folder, row: object, cameras: Sequence[str]) -> ListedEpisode:
    videos = {}
    for camera in cameras:
        prefix = f"videos/{camera}"
        file = folder.name_from("video_path", video_key=camera, **_file_numbers(row, prefix))
        start = float(number_in(row, f"{prefix}/from_timestamp"))
        stop = float(number_in(row, f"{prefix}/to_timestamp"))
        videos[camera] = VideoPart(file, start, stop)
    episode = _episode(row, folder.name_from("data_path", **_file_numbers(row, "data")), videos)
    indices = number_in(row, "dataset_to_index") - number_in(row, "dataset_from_index")
    if indices != episode.length:
        raise ValueError(f"its length is {episode.length}, but its range of indices has {indices} frames")
    return episode


def _file_numbers(row: object, prefix: str) -> dict[str, int]:
    numbers = {}
    for key in ("chunk_index", "file_index"):
        column = f"{prefix}/{key}"
        if column not in as_mapping(row) and f"{prefix}_{key}" in as_mapping(row):  # as some other writers spell it
            column = f"{prefix}_{key}"
        numbers[key] = integer_in(row, column)
    return numbers
