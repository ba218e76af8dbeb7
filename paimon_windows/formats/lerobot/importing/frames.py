"""Holds a LeRobot episode's rows against its metadata, and finds their frames in the videos."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from .... import arguments
from ....errors import DataError, PaimonWindowsError
from ....media.video.survey import VideoSurvey
from ....table.scan.contents import EPISODE, FRAME
from ....writing.appends.recording import CHUNK_BYTES, Chunk
from ....writing.appends.staging import Clip
from ...intake import Doubts
from ...video.surveys import Surveys
from .episodes import ListedEpisode, Span
from .features import ImportedFeature
from .folder import Folder
from .labels import Labels
from .rows import REMEDY, DataFileRows

_MOST_BATCH_ROWS = 1 << 14
_FRAME_TOLERANCE = 0.25  # of a step, between a row's time and its video frame's
# Timestamps contradict the folder's fps once they drift from it by this share, and by over so many steps.
_MOST_DRIFT, _JITTER = 0.02, 1.5


class FrameReader:
    def __init__(
        self,
        folder: Folder,
        features: Mapping[str, ImportedFeature],
        labels: Sequence[Labels],
        annotations: Sequence[str],
        checks_rate: bool,
    ):
        self._checks_rate = checks_rate
        self._folder, self._annotations = folder, annotations
        self._stored = {name: feature for name, feature in features.items() if feature.dtype != "video"}
        self._labels = {each.key: each for each in labels}
        batch_rows = CHUNK_BYTES // sum(feature.row_bytes for feature in self._stored.values())
        self.rows = DataFileRows(folder, list(self._stored.values()), min(max(batch_rows, 1), _MOST_BATCH_ROWS))
        self.surveys = Surveys()
        self.doubts = Doubts("episodes")

    def chunks(self, episode: ListedEpisode) -> Iterator[Chunk]:
        paths = [self._folder.file(span.file, str(episode)) for span in episode.videos.values()]
        videos = dict(zip(episode.videos, self.surveys.of(paths, str(episode)), strict=True))
        firsts = {camera: self._first_frame(episode, episode.videos[camera], videos[camera]) for camera in videos}
        count, start, tasks = 0, None, set()
        for batch in self.rows.of(episode, partial(self._converted, episode)):
            values = dict(zip(batch.schema.names, batch.columns, strict=True))
            self._check_annotations(episode, values)
            frames, times = np.arange(count, count := count + len(batch)), np.asarray(values["timestamp"], np.float64)
            if (is_wrong := (stated := np.asarray(values.pop(FRAME, frames))) != frames).any():
                at = is_wrong.argmax()
                raise DataError(
                    f"{episode} of {self._folder.path} has frame_index {stated[at]} where {frames[at]} should come. "
                    "Rows are missing or out of order.",
                    remedy=REMEDY,
                )
            start = times[0] if start is None else start
            if count == episode.length and self._checks_rate:
                self._check_rate(episode, count - 1, times[-1] - start)
            tasks.update(values["task_index"].unique().to_pylist())
            numbers = {
                camera: self._by_time(episode, camera, videos[camera], frames, times)
                if first is None
                else first + frames
                for camera, first in firsts.items()
            }
            yield Chunk(values, {camera: Clip(videos[camera].source, numbers[camera]) for camera in videos})
        self._check_tasks(episode, [self._labels["task_index"].texts[number] for number in sorted(tasks)])

    def _doubt(self, kind: str, episode: ListedEpisode, text: str) -> None:
        self.doubts.add(kind, episode.number, f"{episode} of {self._folder.path} {text}")

    def _converted(self, episode: ListedEpisode, batch: pa.RecordBatch) -> pa.RecordBatch:
        columns = {}
        for name in (name for name in batch.schema.names if name not in (EPISODE, "index")):
            try:
                columns[name] = self._stored[name].convert(batch[name], self._folder, str(episode))
                if name in self._labels:
                    self._labels[name].require_texts(np.asarray(columns[name]))
            except PaimonWindowsError:
                raise
            except (ValueError, pa.ArrowException) as fault:
                raise DataError(f"{episode} of {self._folder.path}: {name!r} {fault}. {REMEDY}", name) from None
        return pa.record_batch(columns)

    def _check_annotations(self, episode: ListedEpisode, columns: Mapping[str, pa.Array]) -> None:
        for name in self._annotations:
            for number in self._labels["task_index"].unknown_among(np.asarray(columns[name]), may_lack=True)[:1]:
                self._doubt(
                    name,
                    episode,
                    f"has {number} in {name!r}, which is no task. As in GR00T, that column's other numbers are taken "
                    "for tasks, and follow theirs in the table. If they are none, rename the feature in the folder.",
                )

    def _check_tasks(self, episode: ListedEpisode, of_rows: list[str]) -> None:
        listed = [task for task in episode.tasks if isinstance(task, str)]
        if listed and not {task.strip() for task in listed}.intersection(task.strip() for task in of_rows):
            self._doubt(
                "tasks",
                episode,
                f"is listed with the task {arguments.listing(listed, 3)}, but its rows have "
                f"{arguments.listing(of_rows, 3)}, as after a faulty merge. The rows' is taken, as LeRobot does. "
                '`paimon-windows label TABLE --episodes N "task=..."` sets another.',
            )

    def _check_rate(self, episode: ListedEpisode, steps: int, seconds: float) -> None:
        fps = self._folder.fps
        if abs(seconds * fps - steps) <= max(_JITTER, _MOST_DRIFT * steps):
            return
        measured = f", or --fps {steps / seconds:.4g} to go by the timestamps" if seconds > 0 else ""
        raise DataError(
            f"{episode} of {self._folder.path} takes {seconds:g} s for {steps} steps by its timestamps, which is not "
            f"the {fps:g} fps of meta/info.json. Offsets in seconds depend on which is right.",
            remedy=f"Give --fps {fps:g} (fps=) to keep that rate{measured}.",
        )

    def _first_frame(self, episode: ListedEpisode, span: Span, video: VideoSurvey) -> int | None:
        """If the episode's part of the video has one frame for each row. Then a real clock's timestamps do no harm."""
        if video.damaged or np.isnan(video.times[0]):
            return None
        start, stop = video.times.searchsorted(np.array(span[1:]) - 0.5 / self._folder.fps)
        return int(start) if stop - start == episode.length else None

    def _by_time(
        self, episode: ListedEpisode, camera: str, video: VideoSurvey, frames: np.ndarray, times: np.ndarray
    ) -> np.ndarray:
        """As in LeRobot, a row's frame is the one that is shown at its timestamp."""
        span = episode.videos[camera]
        wanted, tolerance = span.start + times, _FRAME_TOLERANCE / self._folder.fps
        shown = np.fmax.accumulate(np.nan_to_num(video.times, nan=-np.inf)) if video.damaged else video.times
        numbers = np.minimum(shown.searchsorted(wanted - tolerance), len(shown) - 1)
        is_found = (np.abs(video.times[numbers] - wanted) <= tolerance) & (wanted + tolerance < span.stop)
        if not is_found.all():
            at = is_found.argmin()
            if wanted[at] + tolerance >= span.stop:
                cause = f"is shorter than its rows: the metadata ends the episode's part at {span.stop:g} s"
            elif wanted[at] > shown[-1] and (video.is_cut_short or not video.damaged):
                cause = f"is shorter than its rows: it has {len(shown):,} frames, the last at {shown[-1]:g} s"
            else:
                cause = "is damaged there, or has no frame at that time"
            raise DataError(
                f"{episode}: frame {frames[at]} of {camera!r} is at {wanted[at]:g} s of "
                f"{self._folder.path / span.file}, but the video {cause}. {REMEDY}",
                camera,
                episode.number,
                int(frames[at]),
            )
        return numbers
