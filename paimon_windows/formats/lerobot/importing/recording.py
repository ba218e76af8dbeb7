"""A LeRobot dataset as the input of an import. Whatever its format, the tables are those of format 3.0."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from ....errors import DataError
from ....table.info import Info
from ....table.key_columns import EPISODE, SOURCE_EPISODE, SUBTASK_INDEX, TASK_INDEX, TIMESTAMP
from ....table.statistics.entries import Entries
from ....writing.appends.staging import Before
from ....writing.commits.fields import is_optional, optional
from ....writing.recording import Chunk, Findings, Recording
from ...importer import Input
from ...intake import Intake, warn
from ...reshaping.episodes import InputEpisode, InputEpisodes, InputTiming
from ...spool import Spool
from ..features import KEYS
from .depth import require_same_scales
from .details import detail_schema, read_details
from .episodes import ListedEpisode, list_episodes
from .features import described_features, list_features, task_columns
from .folder import INFO, MODALITY
from .former_columns import FormerColumns, read_provenance
from .frames import FrameReader
from .hub import open_folder
from .labels import Labels
from .places import REMEDY
from .rates import times_off_the_clock
from .statistics import has_statistics, read_statistics
from .tasks import TaskChecks
from .usable import usable_episodes

_ONLY_IN_FORMAT_2 = ("total_videos", "total_chunks")  # entries of the info


class LeRobotInput(Input):
    timing = InputTiming(seconds_column=TIMESTAMP)
    has_fixed_places = True

    def __init__(
        self,
        given: str | os.PathLike[str],
        follow_links: bool,
        intake: Intake,
        fps: float | None = None,
        tasks_from: str | None = None,
    ):
        """`fps` is the table's. The folder's timestamps may then contradict its own."""
        folder = open_folder(given, follow_links)
        features = list_features(folder, intake.skip)
        self.name = str(folder.path)
        self.intake = intake
        self._folder = folder
        self._features = features
        self._fps = fps or folder.fps
        self._is_fps_given = fps is not None

        intake.require_renamed_among(list(features), (*KEYS, SUBTASK_INDEX))
        videos = [name for name, feature in features.items() if feature.is_video]
        self._own_videos = videos
        self._schema = intake.schema((feature.field for feature in features.values()), videos)
        self._provenance = read_provenance(folder)
        self._videos = tuple(map(intake.name_of, videos))
        self._listed = list_episodes(folder, videos, intake)
        folder.fetch(name for episode in self._listed if intake.wants(episode.number) for name in episode.files)

        tasks = Labels(folder, "tasks")
        self._require_total("total_tasks", len(tasks.texts), counted_in=tasks.file)
        self._labels = {"tasks": tasks}
        if SUBTASK_INDEX in features and folder.is_v3 and folder.has("meta/subtasks.parquet"):
            self._labels["subtasks"] = Labels(folder, "subtasks")
        annotations = task_columns(folder, features)
        self._task_columns = tuple(map(intake.name_of, annotations))

        self._replaces_tasks = tasks_from == "list"
        task_checks = TaskChecks(folder, tasks, self._listed, annotations, tasks_from, intake)
        self._reader = FrameReader(folder, features, list(self._labels.values()), task_checks, checks_rate=fps is None)
        self._usable = usable_episodes(folder, self._listed, intake, self._reader.rows.finder.file_of)
        self.episode_count = len(self._usable)
        if folder.is_v3 and self._usable:
            self.detail_schema = detail_schema(folder, intake)

    def read(self, before: Before) -> tuple[Recording, InputEpisodes]:
        self._former = FormerColumns(self._provenance, self._features, before.table, self.intake)
        schema = self.intake.schema(self._former.fields.values(), self._own_videos)
        ordinary = [name for name, field in self._former.fields.items() if not is_optional(field)]
        entries = {name: entry for name, entry in described_features(self._folder).items() if name in ordinary}
        entries = self.intake.renamed(entries)
        adds_numbers = self._adds_numbers(before)
        if adds_numbers or SOURCE_EPISODE in schema.names:  # the latter in a folder that was exported
            others = [field for field in schema if field.name != SOURCE_EPISODE]
            schema = pa.schema([*others, optional(SOURCE_EPISODE, pa.int64())])
            entries.pop(SOURCE_EPISODE, None)
        recording = Recording(
            name=self.name,
            schema=schema,
            videos=self._videos,
            fps=self._fps,
            texts={kind: labels.texts for kind, labels in self._labels.items()},
            task_columns=self._task_columns,
            has_statistics=has_statistics(self._folder),
            refitted=tuple(map(self.intake.name_of, self._former.refitted)),
        )
        return recording, self._read_episodes(before, entries, adds_numbers)

    def details(self) -> Iterable[pa.Table]:
        if not self._folder.is_v3:
            return ()
        return read_details(self._folder, self.intake, [episode.number for episode in self._taken()])

    def _taken(self) -> list[ListedEpisode]:
        """Once all episodes were read, those that have come in."""
        return [episode for episode in self._usable if episode.number not in self.intake.skipped]

    def _adds_numbers(self, before: Before) -> bool:
        """Whether the rows get `source_episode`. A whole folder that is appended keeps its order, and needs none."""
        has_gaps = self._usable[-1].number != self.episode_count - 1
        if has_gaps or self.intake.skips_errors:
            return True
        if before.schema is None:
            return False
        only_the_table_has_it = SOURCE_EPISODE in before.schema.names and SOURCE_EPISODE not in self._schema.names
        return self.intake.wanted is not None or only_the_table_has_it

    def _read_episodes(self, before: Before, entries: dict[str, Any], adds_numbers: bool) -> InputEpisodes:
        """`entries` are those of the table's `features`, by column."""
        require_same_scales(entries, before.info.get("features", {}), self.name)
        with closing(self._reader.rows):
            for episode in self._usable:
                chunks = self.intake.renamed_chunks(self._chunks(episode, adds_numbers))
                take = self._provenance.take_of(episode.number)
                own = InputEpisode(episode.number, f"{episode} of {self.name}", chunks, exported_take=take)
                if self._is_fps_given:
                    yield from self._with_times(own)
                else:
                    yield own
        if self.intake.wanted is None:
            self._fail_unlisted_episodes()
        taken = self._taken()
        if not taken:
            return Findings()
        return self._findings(taken, entries)

    def _with_times(self, episode: InputEpisode) -> Iterator[InputEpisode]:
        """Unless it is left out. It is put aside until all its timestamps are known."""
        timestamps = []
        with Spool() as spool:
            with self.intake.reading(episode.number):
                for chunk in episode.chunks:
                    timestamps.append(np.array(chunk.values[TIMESTAMP]))
                    spool.add(chunk)
            if episode.number not in self.intake.skipped:
                times = times_off_the_clock(np.concatenate(timestamps), self._folder.fps, self._fps)
                yield episode._replace(chunks=spool.chunks(), times=times)

    def _chunks(self, episode: ListedEpisode, adds_numbers: bool) -> Iterator[Chunk]:
        for as_read in self._reader.chunks(episode):
            chunk = self._former.converted(as_read, f"{episode} of {self.name}")
            if adds_numbers:
                chunk.values[SOURCE_EPISODE] = pa.repeat(episode.number, len(chunk.values[TIMESTAMP]))
            yield chunk

    def _fail_unlisted_episodes(self) -> None:
        listed = {episode.number for episode in self._listed}
        for number, file in self._reader.rows.finder.unlisted(listed):
            if number not in self.intake.skipped:
                cause = (
                    f"Episode {number} has rows after or among the listed episodes' in {self._folder.path / file}. "
                    "The metadata does not list it."
                )
                self.intake.fail(number, DataError(cause, remedy=REMEDY))

    def _require_total(self, key: str, count: int, counted_in: str) -> None:
        stated = self._folder.info.get(key, count)
        if stated != count and self.intake.takes_all:
            raise DataError(
                f"{self._folder.path / INFO} has {key} = {stated!r}, but there are {count:,} in {counted_in}.",
                remedy=(
                    "Correct the total, or download the dataset again. --on-error skip (on_error=) ignores the totals."
                ),
            )

    def _findings(self, taken: list[ListedEpisode], entries: dict[str, Any]) -> Findings:
        first = taken[0].number
        last = taken[-1].number
        frames = sum(episode.length for episode in taken)
        # This check comes last, since an episode with a wrong length has the better message.
        self._require_total("total_frames", frames, counted_in=f"episode {first} to episode {last}")
        is_renumbered = last != len(taken) - 1
        if is_renumbered and self.intake.wanted is None and not self.intake.skipped:
            warn(
                f"The {len(taken):,} episodes of {self.name} have numbers from {first} to {last}. In the table they "
                f"are numbered without gaps, and the column {SOURCE_EPISODE} has the former numbers."
            )

        is_all_training = self._folder.info.get("splits") in (None, {}, {"train": f"0:{len(self._listed)}"})
        info = self._info(entries)
        if is_renumbered or len(taken) < len(self._listed):  # the folder's splits would name other episodes
            info["splits"] = {"train": "0:0"} if is_all_training else {}
        return Findings(
            fps=self._fps,
            info_update=partial(_info_update, info, self.name),
            statistics=self._statistics(taken, frames, entries),
            is_renumbered=is_renumbered,
            is_all_training=is_all_training,
        )

    def _statistics(self, taken: list[ListedEpisode], frames: int, entries: dict[str, Any]) -> Entries:
        """By column. An empty entry is measured in the table."""
        if not has_statistics(self._folder):
            return {}
        is_whole = len(taken) == len(self._listed) and not self.intake.skipped
        numbers = [episode.number for episode in taken]
        by_feature = read_statistics(self._folder, self._features, numbers, frames if is_whole else None)
        statistics = {column: entry for column, entry in self.intake.renamed(by_feature).items() if column in entries}
        for column in self._task_columns:
            if column in statistics:
                statistics[column] = {}  # as the table may give the tasks other numbers
        if self._replaces_tasks and TASK_INDEX in statistics:
            statistics[TASK_INDEX] = {}
        return statistics or {EPISODE: {}}

    def _info(self, entries: dict[str, Any]) -> dict[str, Any]:
        info = {key: value for key, value in self._folder.info.items() if key not in _ONLY_IN_FORMAT_2}
        info.update(fps=self._fps, codebase_version="v3.0", features=entries)
        if self._folder.has(MODALITY):
            info["modality"] = self._folder.json(MODALITY)
        return info


def _info_update(own: Mapping[str, Any], dataset: str, stored: Info) -> Mapping[str, Any]:
    """A table keeps the info of its first import."""
    require_same_scales(own["features"], stored.get("features", {}), dataset)
    if "features" in stored:
        return {}
    return own
