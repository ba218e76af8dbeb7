"""Reads a LeRobot episode as chunks, and holds its rows against its metadata."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from .... import arguments
from ....errors import DataError, PaimonWindowsError
from ....table.key_columns import EPISODE, FRAME, INDEX, TASK_INDEX, TIMESTAMP
from ....writing.recording import CHUNK_BYTES, Chunk
from ...intake import Doubts
from ...video.surveys import Surveys
from .episodes import ListedEpisode
from .features import ImportedFeature
from .folder import Folder
from .labels import Labels
from .places import REMEDY
from .rows import DataFileRows
from .values import converted
from .video_frames import EpisodeVideo

_MOST_BATCH_ROWS = 1 << 14
# Timestamps contradict the folder's fps once they drift from it by this share, and by over so many steps.
_MOST_DRIFT = 0.02
_MOST_JITTER = 1.5


class FrameReader:
    """`annotations` are the features beside `task_index` whose numbers stand for tasks."""

    def __init__(
        self,
        folder: Folder,
        features: Mapping[str, ImportedFeature],
        labels: Sequence[Labels],
        annotations: Sequence[str],
        checks_rate: bool,
    ):
        self._folder = folder
        self._features = {name: feature for name, feature in features.items() if not feature.is_video}
        self._labels = {each.key: each for each in labels}
        self._annotations = annotations
        self._checks_rate = checks_rate
        self._surveys = Surveys()
        fitting_rows = CHUNK_BYTES // sum(feature.row_bytes for feature in self._features.values())
        self.rows = DataFileRows(folder, self._features, min(max(fitting_rows, 1), _MOST_BATCH_ROWS))
        self.doubts = Doubts("episodes")

    def chunks(self, episode: ListedEpisode) -> Iterator[Chunk]:
        videos = self._videos_of(episode)
        task_numbers: set[int] = set()
        first_time = 0.0
        frames_read = 0
        for batch in self.rows.of(episode, partial(self._converted, episode)):
            values = dict(zip(batch.schema.names, batch.columns, strict=True))
            self._check_annotations(episode, values)
            frames = np.arange(frames_read, frames_read + len(batch))
            if FRAME in values:
                self._check_frame_numbers(episode, np.asarray(values.pop(FRAME)), frames)
            times = np.asarray(values[TIMESTAMP], np.float64)
            if frames_read == 0:
                first_time = times[0]
            frames_read += len(batch)
            if self._checks_rate and frames_read == episode.length:
                self._check_rate(episode, seconds=times[-1] - first_time)
            task_numbers.update(values[TASK_INDEX].unique().to_pylist())
            yield Chunk(values, {camera: video.clip(frames, times) for camera, video in videos.items()})
        texts = self._labels[TASK_INDEX].texts
        self._check_tasks(episode, [texts[number] for number in sorted(task_numbers)])

    def _videos_of(self, episode: ListedEpisode) -> dict[str, EpisodeVideo]:
        paths = [self._folder.file(part.file, str(episode)) for part in episode.videos.values()]
        surveys = self._surveys.of(paths, str(episode))
        return {
            camera: EpisodeVideo(self._folder, episode, camera, survey)
            for camera, survey in zip(episode.videos, surveys, strict=True)
        }

    def _converted(self, episode: ListedEpisode, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Without the columns that the table numbers anew."""
        columns = {}
        for name in batch.schema.names:
            if name in (EPISODE, INDEX):
                continue
            try:
                columns[name] = converted(self._features[name], batch[name], self._folder, str(episode))
                if name in self._labels:
                    self._labels[name].require_texts(np.asarray(columns[name]))
            except PaimonWindowsError:
                raise
            except (ValueError, pa.ArrowException) as fault:
                raise DataError(f"{episode} of {self._folder.path}: {name!r} {fault}.", name, remedy=REMEDY) from None
        return pa.record_batch(columns)

    def _check_frame_numbers(self, episode: ListedEpisode, stated: np.ndarray, expected: np.ndarray) -> None:
        is_wrong = stated != expected
        if is_wrong.any():
            place = is_wrong.argmax()
            raise DataError(
                f"{episode} of {self._folder.path} has frame_index {stated[place]} where {expected[place]} should "
                "come. Rows are missing or out of order.",
                remedy=REMEDY,
            )

    def _check_rate(self, episode: ListedEpisode, seconds: float) -> None:
        fps = self._folder.fps
        steps = episode.length - 1
        if abs(seconds * fps - steps) <= max(_MOST_JITTER, _MOST_DRIFT * steps):
            return
        choices = f"--fps {fps:g} (fps=) to keep that rate"
        if seconds > 0:
            choices += f", or --fps {steps / seconds:.4g} to go by the timestamps"
        raise DataError(
            f"{episode} of {self._folder.path} takes {seconds:g} s for {steps} steps by its timestamps, which is not "
            f"the {fps:g} fps of meta/info.json. Offsets in seconds depend on which is right.",
            remedy=f"Give {choices}.",
        )

    def _check_annotations(self, episode: ListedEpisode, columns: Mapping[str, pa.Array]) -> None:
        for name in self._annotations:
            unknown = self._labels[TASK_INDEX].unknown_among(np.asarray(columns[name]), may_lack=True)
            if unknown:
                self._doubt(
                    name,
                    episode,
                    f"has {unknown[0]} in {name!r}, which is no task. As in GR00T, that column's other numbers are "
                    "taken for tasks, and follow theirs in the table. If they are none, rename the feature in the "
                    "folder.",
                )

    def _check_tasks(self, episode: ListedEpisode, tasks_of_rows: list[str]) -> None:
        listed = {task.strip() for task in episode.tasks}
        if listed and listed.isdisjoint(task.strip() for task in tasks_of_rows):
            self._doubt(
                "tasks",
                episode,
                f"is listed with the task {arguments.listing(episode.tasks, 3)}, but its rows have "
                f"{arguments.listing(tasks_of_rows, 3)}, as after a faulty merge. The rows' is taken, as LeRobot does. "
                '`paimon-windows label TABLE --episodes N "task=..."` sets another.',
            )

    def _doubt(self, kind: str, episode: ListedEpisode, text: str) -> None:
        self.doubts.add(kind, episode.number, f"{episode} of {self._folder.path} {text}")
