"""The episodes that a LeRobot dataset's metadata lists, and where their rows and videos are."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import pyarrow as pa

from ....errors import DataError
from ....table.source import MAX_EPISODES
from ...intake import MAX_FRAMES, Intake, warn
from .folder import INFO, Folder

_V2_LIST = "meta/episodes.jsonl"
_BATCH_ROWS = 1024


class Span(NamedTuple):
    """An episode's part of a video file, in seconds."""

    file: str
    start: float
    stop: float


@dataclass(frozen=True, slots=True)
class ListedEpisode:
    number: int  # in the folder
    length: int
    data_file: str
    videos: dict[str, Span]
    tasks: list[Any]  # the instructions that the list gives it

    def __str__(self) -> str:
        return f"Episode {self.number}"


def list_episodes(folder: Folder, cameras: Sequence[str], intake: Intake) -> list[ListedEpisode]:
    """All that are listed, in the order of their numbers."""
    listed = _v3(folder, cameras, intake) if folder.is_v3 else _v2(folder, cameras)
    episodes = sorted(listed, key=lambda each: each.number)
    for earlier, episode in pairwise(episodes):
        if earlier.number == episode.number:
            raise DataError(f"{episode} is listed twice in the metadata of {folder.path}.", remedy="Remove one entry.")
    numbers = {episode.number for episode in episodes} | set(intake.skipped)
    if not numbers:
        raise DataError(
            f"The metadata of {folder.path} lists no episodes.", remedy="Record some, or download it again."
        )
    stated = folder.info.get("total_episodes", len(numbers))
    fault = f"{folder.path / INFO} has total_episodes = {stated!r}, but the metadata lists {len(numbers):,}."
    remedy = "Correct the total, or download the dataset again."
    if isinstance(stated, int) and len(numbers) < stated <= MAX_EPISODES:
        for number in (number for number in range(stated) if number not in numbers):
            numbers.add(number)
            if intake.wants(number):
                intake.fail(number, DataError(f"{fault} Episode {number} is not listed.", remedy=remedy))
    elif stated != len(numbers) and intake.takes_all:
        raise DataError(f"{fault} {episodes[-1]} is the last.", remedy=remedy)
    intake.require_wanted_among(numbers, folder.path)
    return episodes


def usable_episodes(
    folder: Folder, listed: Sequence[ListedEpisode], intake: Intake, find_rows: Callable[[ListedEpisode], object]
) -> list[ListedEpisode]:
    """The wanted ones that have frames, rows, and videos of their own."""
    usable, found, rivals = [], set[str](), _rivals(listed, folder.fps)
    for episode in (episode for episode in listed if intake.wants(episode.number)):
        if episode.length == 0:
            intake.skipped[episode.number] = f"{episode} of {folder.path} has no frames."
            continue
        with intake.reading(episode.number):
            if not 0 < episode.length <= MAX_FRAMES:
                raise DataError(
                    f"{episode} of {folder.path} has a length of {episode.length:,}, and not one from 1 to "
                    f"{MAX_FRAMES:,}.",
                    remedy="Correct it, or remove it.",
                )
            find_rows(episode)
            for name in (span.file for span in episode.videos.values() if span.file not in found):
                folder.file(name, str(episode))
                found.add(name)
            if episode.number in rivals:
                other, file = rivals[episode.number]
                claim = f"{episode} and episode {other} overlap in {folder.path / file}: both claim the same frames"
                if intake.wants(other):
                    raise DataError(
                        f"{claim}, as after a faulty merge.",
                        remedy="Correct the metadata, or name the one that they belong to in --episodes (episodes=).",
                    )
                warn(f"{claim}. They are taken to be those of episode {episode.number}.")
            usable.append(episode)
    return usable


def _rivals(episodes: Sequence[ListedEpisode], fps: float) -> dict[int, tuple[int, str]]:
    """For each episode that shares frames of a video with another: that one, and the file."""
    claims = sorted(
        (span.file, camera, span.start, min(span.stop, span.start + episode.length / fps), episode.number)
        for episode in episodes
        for camera, span in episode.videos.items()
        if episode.length > 0
    )
    rivals: dict[int, tuple[int, str]] = {}
    for (file, _), of_file in groupby(claims, key=lambda claim: claim[:2]):
        end, holder = -math.inf, 0
        for *_, start, stop, number in of_file:
            if start < end - 0.5 / fps:
                rivals |= {number: (holder, file), holder: rivals.get(holder, (number, file))}
            end, holder = max((end, holder), (stop, number))
    return rivals


def metadata_batches(folder: Folder, with_stats: bool, is_strict: bool) -> Iterator[tuple[str, pa.RecordBatch]]:
    """Format 3.0's table of episodes, with each batch's file. Those of a file that is passed over are not listed."""
    for name in folder.parquet_names("meta/episodes"):
        with nullcontext() if is_strict else suppress(DataError), folder.reading(name), folder.parquet(name) as file:
            columns = [each for each in file.schema_arrow.names if with_stats or not each.startswith("stats/")]
            for batch in file.iter_batches(_BATCH_ROWS, columns=columns, use_threads=False):
                yield name, batch


def _episode(row: dict[str, Any], data_file: str, videos: dict[str, Span]) -> ListedEpisode:
    number, length = operator.index(row["episode_index"]), operator.index(row["length"])
    tasks = row.get("tasks")
    return ListedEpisode(number, length, data_file, videos, tasks if isinstance(tasks, list) else [tasks])


def _v2(folder: Folder, cameras: Sequence[str]) -> Iterator[ListedEpisode]:
    with folder.reading(INFO):
        chunk_size = max(1, operator.index(folder.info.get("chunks_size", 1000)))
    with folder.reading(_V2_LIST):
        for row in folder.lines(_V2_LIST):
            number = operator.index(row["episode_index"])
            place = {"episode_index": number, "episode_chunk": number // chunk_size}
            files = {name: folder.name_from("video_path", video_key=name, **place) for name in cameras}
            videos = {name: Span(file, 0.0, math.inf) for name, file in files.items()}
            yield _episode(row, folder.name_from("data_path", **place), videos)


def _v3(folder: Folder, cameras: Sequence[str], intake: Intake) -> Iterator[ListedEpisode]:
    def file_of(row: dict[str, Any], template: str, prefix: str, **more: str) -> str:
        place = {key: operator.index(row[f"{prefix}/{key}"]) for key in ("chunk_index", "file_index")}
        return folder.name_from(template, **place, **more)

    def episode_of(row: dict[str, Any]) -> ListedEpisode:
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
        return episode

    for name, batch in metadata_batches(folder, False, intake.takes_all):
        for row in batch.to_pylist():
            with folder.reading(name):
                number = operator.index(row["episode_index"])
            reading = intake.reading(number) if intake.wants(number) else suppress(DataError)
            with reading, folder.reading(name, f"Episode {number}"):
                yield episode_of(row)
