"""A LeRobot dataset as a recording. Whatever its format, the tables are those of format 3.0."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from ....errors import DataError
from ....table.info import Info
from ....table.key_columns import EPISODE
from ....table.statistics.entries import Entries
from ....writing.appends.fields import optional
from ....writing.appends.recording import Chunk, EpisodesAndFindings, Findings, Recording
from ....writing.appends.staging import Before
from ...importer import Input
from ...intake import Intake, warn
from .depth import require_same_scales
from .episodes import ListedEpisode, list_episodes, metadata_batches, usable_episodes
from .features import REQUIRED, described_features, list_features, task_columns
from .folder import INFO, Folder
from .frames import FrameReader
from .labels import Labels
from .rows import REMEDY
from .statistics import has_statistics, read_statistics

SOURCE_EPISODE = "source_episode"
_MODALITY = "meta/modality.json"  # in which GR00T names the parts of the state and the action


class LeRobotRecording(Input):
    def __init__(self, given: Any, follow_links: bool, intake: Intake, fps: float | None = None):
        """`fps` takes the place of the folder's, whatever its timestamps say."""
        self._folder = folder = Folder(given, follow_links)
        self._features = features = list_features(folder, intake.skip)
        self.name = str(folder.path)
        self.intake = intake
        self._fps = fps or folder.fps
        intake.require_renamed_among(list(features), (*REQUIRED, "subtask_index"))
        cameras = [name for name, feature in features.items() if feature.dtype == "video"]
        self._schema = intake.schema((feature.field for feature in features.values()), cameras)
        self._videos = tuple(map(intake.name_of, cameras))
        self._described = intake.renamed(
            {name: each for name, each in described_features(folder).items() if name in features}
        )

        self._listed = list_episodes(folder, cameras, intake)
        self._taken: list[int] = []  # the episodes that have come in

        labels = {"tasks": Labels(folder, "tasks")}
        if "subtask_index" in features and folder.is_v3 and folder.has("meta/subtasks.parquet"):
            labels["subtasks"] = Labels(folder, "subtasks")
        self._texts = {kind: each.texts for kind, each in labels.items()}
        self._require_total("total_tasks", len(labels["tasks"].texts), labels["tasks"].file)
        annotations = task_columns(folder, features)
        self._task_columns = tuple(map(intake.name_of, annotations))
        self._reader = FrameReader(folder, features, list(labels.values()), annotations, checks_rate=fps is None)
        self._episodes = usable_episodes(folder, self._listed, intake, self._reader.rows.file_of)
        self.episode_count = len(self._episodes)
        self._has_statistics = has_statistics(folder)
        self._is_all_training = folder.info.get("splits") in (None, {}, {"train": f"0:{len(self._listed)}"})
        if folder.is_v3 and self._episodes:
            stored = next(metadata_batches(folder, True, intake.takes_all))[1].schema
            storable = (field for field in stored if _is_storable(field.type))
            self.detail_schema = pa.schema(field.with_name(self._detail_name(field.name)) for field in storable)

    def _require_total(self, key: str, count: int, counted_in: str) -> None:
        if (stated := self._folder.info.get(key, count)) != count and self.intake.takes_all:
            raise DataError(
                f"{self._folder.path / INFO} has {key} = {stated!r}, but there are {count:,} in {counted_in}.",
                remedy=(
                    "Correct the total, or download the dataset again. --on-error skip (on_error=) ignores the totals."
                ),
            )

    def read(self, before: Before) -> tuple[Recording, EpisodesAndFindings]:
        schema = self._schema
        features = dict(self._described)
        adds_numbers = self._adds_numbers(before)
        if adds_numbers or SOURCE_EPISODE in schema.names:  # the latter in a folder that was exported
            others = (field for field in schema if field.name != SOURCE_EPISODE)
            schema = pa.schema([*others, optional(SOURCE_EPISODE, pa.int64())])
            features.pop(SOURCE_EPISODE, None)
        recording = Recording(
            self.name,
            schema,
            self._videos,
            self._fps,
            self._texts,
            self._task_columns,
            has_statistics=self._has_statistics,
        )
        return recording, self._read_episodes(before, features, adds_numbers)

    def _adds_numbers(self, before: Before) -> bool:
        """Whether the rows get `source_episode`. A whole folder that is appended keeps its order, and needs none."""
        has_gaps = self._episodes[-1].number != self.episode_count - 1
        is_shifted = before.schema is not None and self.intake.wanted is not None
        is_kept = before.schema is not None and SOURCE_EPISODE in before.schema.names
        has_its_own = SOURCE_EPISODE in self._schema.names
        return has_gaps or is_shifted or self.intake.skips_errors or (is_kept and not has_its_own)

    def _read_episodes(self, before: Before, features: dict[str, Any], adds_numbers: bool) -> EpisodesAndFindings:
        require_same_scales(features, before.info.get("features", {}), self.name)
        with closing(self._reader.rows):
            episodes = ((episode.number, self._chunks(episode, adds_numbers)) for episode in self._episodes)
            yield from self.intake.admitted(episodes)
        for number, file in self._reader.rows.unlisted({episode.number for episode in self._listed}):
            if self.intake.wanted is None and number not in self.intake.skipped:
                fault = f"Episode {number} has rows after or among the listed episodes' in {self._folder.path / file}."
                self.intake.fail(number, DataError(f"{fault} The metadata does not list it.", remedy=REMEDY))
        taken = [episode for episode in self._episodes if episode.number not in self.intake.skipped]
        if not taken:
            return Findings()
        return self._findings(taken, features)

    def _chunks(self, episode: ListedEpisode, adds_numbers: bool) -> Iterator[Chunk]:
        for values, clips in self._reader.chunks(episode):
            former = pa.repeat(episode.number, len(values["timestamp"]))
            yield Chunk(values | ({SOURCE_EPISODE: former} if adds_numbers else {}), clips)

    def _findings(self, taken: list[ListedEpisode], features: dict[str, Any]) -> Findings:
        self._taken, frames = [episode.number for episode in taken], sum(episode.length for episode in taken)
        # Only now, since an episode with a wrong length has the better message.
        self._require_total("total_frames", frames, f"episode {self._taken[0]} to episode {self._taken[-1]}")
        self._reader.doubts.warn()
        is_renumbered = self._taken[-1] != len(taken) - 1
        if is_renumbered and self.intake.wanted is None and not self.intake.skipped:
            warn(
                f"The {len(taken):,} episodes of {self.name} have numbers from {self._taken[0]} to {self._taken[-1]}. "
                f"In the table they are numbered without gaps, and the column {SOURCE_EPISODE} has the former numbers."
            )
        statistics: Entries = {}
        if self._has_statistics:
            total = frames if len(taken) == len(self._listed) and not self.intake.skipped else None
            found = self.intake.renamed(read_statistics(self._folder, self._features, self._taken, total))
            found = {name: each for name, each in found.items() if name in features} or {EPISODE: {}}
            statistics = found | {name: {} for name in self._task_columns if name in found}
        info_update = partial(_info_update, self._info(features, is_renumbered), self.name)
        return Findings(self._fps, info_update, statistics, is_renumbered, self._is_all_training)

    def _info(self, features: dict[str, Any], is_renumbered: bool) -> dict[str, Any]:
        kept = {key: value for key, value in self._folder.info.items() if key not in ("total_videos", "total_chunks")}
        kept["fps"] = self._fps
        if is_renumbered or len(self._taken) < len(self._listed):  # its splits would name other episodes
            kept["splits"] = {"train": "0:0"} if self._is_all_training else {}
        kept |= {"modality": self._folder.json(_MODALITY)} if self._folder.has(_MODALITY) else {}
        return kept | {"codebase_version": "v3.0", "features": features}

    def _detail_name(self, name: str) -> str:
        """Such as stats/FEATURE/mean."""
        kind, _, rest = name.partition("/")
        return f"{kind}/{self.intake.name_of(rest)}" if kind in ("stats", "videos") and rest else name

    def details(self) -> Iterator[pa.Table]:
        for name, batch in metadata_batches(self._folder, True, self.intake.takes_all) if self._folder.is_v3 else ():
            with self._folder.reading(name):
                batch = batch.filter(np.isin(np.asarray(batch[EPISODE]), self._taken))
                places = np.searchsorted(self._taken, np.asarray(batch[EPISODE]))
            columns = dict(zip(map(self._detail_name, batch.schema.names), batch.columns, strict=True))
            yield pa.table(columns | {EPISODE: places})


def _info_update(own: Mapping[str, Any], dataset: str, stored: Info) -> Mapping[str, Any]:
    """A table keeps the info of its first import."""
    require_same_scales(own["features"], stored.get("features", {}), dataset)
    if "features" in stored:
        return {}
    return own


def _is_storable(kind: pa.DataType) -> bool:
    while pa.types.is_list(kind):
        kind = kind.value_type
    return bool(pa.types.is_signed_integer(kind) or kind in (pa.bool_(), pa.float32(), pa.float64(), pa.string()))
