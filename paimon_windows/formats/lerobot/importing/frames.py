"""Reads a LeRobot episode as chunks, and holds its rows against its metadata."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from ....errors import DataError, PaimonWindowsError
from ....table.key_columns import EPISODE, FRAME, INDEX, TASK_INDEX, TIMESTAMP
from ....writing.recording import CHUNK_BYTES, Chunk
from ...video.surveys import Surveys
from .episodes import ListedEpisode
from .features import ImportedFeature
from .folder import Folder
from .labels import Labels
from .places import REMEDY
from .rates import keep_to
from .rows import DataFileRows
from .tasks import TaskChecks
from .values import converted
from .video_frames import EpisodeVideo

_MOST_BATCH_ROWS = 1 << 14


class FrameReader:
    def __init__(
        self,
        folder: Folder,
        features: Mapping[str, ImportedFeature],
        labels: Sequence[Labels],
        tasks: TaskChecks,
        checks_rate: bool,
    ):
        self._folder = folder
        self._features = {name: feature for name, feature in features.items() if not feature.is_video}
        self._labels = {each.key: each for each in labels}
        self._tasks = tasks
        self._checks_rate = checks_rate
        self._surveys = Surveys()
        fitting_rows = CHUNK_BYTES // sum(feature.row_bytes for feature in self._features.values())
        self.rows = DataFileRows(folder, self._features, min(max(fitting_rows, 1), _MOST_BATCH_ROWS))

    def chunks(self, episode: ListedEpisode) -> Iterator[Chunk]:
        videos = self._videos_of(episode)
        task_numbers: set[int] = set()
        first_time = 0.0
        frames_read = 0
        for batch in self.rows.of(episode, partial(self._converted, episode)):
            values = dict(zip(batch.schema.names, batch.columns, strict=True))
            values[TASK_INDEX] = self._tasks.task_numbers(episode, values)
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
        self._tasks.require_agreement(episode, task_numbers)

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
        if keep_to(fps, steps, seconds):
            return
        choices = f"--fps {fps:g} (fps=) to keep that rate"
        if seconds > 0:
            choices += f", or --fps {steps / seconds:.4g} to go by the timestamps"
        raise DataError(
            f"{episode} of {self._folder.path} takes {seconds:g} s for {steps} steps by its timestamps, which is not "
            f"the {fps:g} fps of meta/info.json. Offsets in seconds depend on which is right.",
            remedy=f"Give {choices}.",
        )
