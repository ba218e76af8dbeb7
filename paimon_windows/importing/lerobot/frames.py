"""Reads a LeRobot dataset's rows in order, holds them against its metadata, and finds their frames in the videos."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, pairwise

import numpy as np
import pyarrow as pa

from ... import arguments, tasks
from ...cache import machine
from ...errors import DataError, PaimonWindowsError, PaimonWindowsWarning
from ...writing.contents import EPISODE, FRAME
from ...writing.recording import CHUNK_BYTES, Chunk
from ...writing.staging import Clip
from ...writing.video.survey import Survey, survey
from .episodes import Episode
from .features import Feature
from .folder import Folder
from .labels import Labels

_REMEDY = "Correct the metadata, or copy or download the dataset again."
_MOST_BATCH_ROWS = 1 << 14
_FRAME_TOLERANCE = 0.25  # of a step, between a row's time and its video frame's
_RATE_TOLERANCE = 0.02  # between the timestamps' rate and the stated one, once they are over half a step apart


class FrameReader:
    def __init__(self, folder: Folder, features: Mapping[str, Feature], labels: Sequence[Labels]):
        self._folder = folder
        self._stored = {name: feature for name, feature in features.items() if feature.dtype != "video"}
        self._labels = {each.key: each for each in labels}
        self._surveys: dict[str, Survey] = {}  # of the latest episode's videos, by file
        self._has_warned = False

    def episodes(self, episodes: Sequence[Episode]) -> Iterator[Iterator[Chunk]]:
        """The data files are read as one stream, in which the episodes follow each other."""
        found = groupby(self._runs(episodes), key=lambda run: run[0])
        for episode in episodes:
            number, runs = next(found, (None, iter(())))
            if number != episode.number:
                instead = "" if number is None else f" In their place are rows of episode {number}."
                raise DataError(
                    f"{episode} has no rows in {self._folder.path / episode.data_file}, but a length of "
                    f"{episode.length} in the metadata.{instead} {_REMEDY}"
                )
            self._survey_videos(episode)
            yield self._chunks(episode, (batch for _, batch in runs))
        for number, _ in found:
            raise DataError(
                f"Episode {number} has rows after those of the last episode that the metadata of {self._folder.path} "
                f"lists, which is {episodes[-1].number}. {_REMEDY}"
            )

    def _survey_videos(self, episode: Episode) -> None:
        """Those that the episode before it did not have, side by side."""

        def surveyed(name: str) -> Survey:
            return survey(self._folder.file(name, str(episode)), str(episode))

        names = dict.fromkeys(span.file for span in episode.videos.values())
        self._surveys = {name: found for name, found in self._surveys.items() if name in names}
        if new := [name for name in names if name not in self._surveys]:
            surveys = tasks.each(surveyed, new, machine.cores(), "Reading videos", 0, timed=False)
            self._surveys.update(zip(new, surveys, strict=True))

    def _runs(self, episodes: Sequence[Episode]) -> Iterator[tuple[int, pa.RecordBatch]]:
        """Neighbouring rows of one episode, with its number."""
        row_bytes = sum(feature.row_bytes for feature in self._stored.values())
        batch_rows = min(max(CHUNK_BYTES // row_bytes, 1), _MOST_BATCH_ROWS)
        first_users = {episode.data_file: str(episode) for episode in reversed(episodes)}
        for name in dict.fromkeys(episode.data_file for episode in episodes):
            with self._folder.parquet(name, first_users[name]) as file, self._folder.reading(name, first_users[name]):
                self._check_columns(file.schema_arrow.names, name)
                for batch in file.iter_batches(batch_rows, columns=list(self._stored), use_threads=False):
                    numbers = np.asarray(self._stored[EPISODE].convert(batch[EPISODE], self._folder, name))
                    bounds = [0, *(np.flatnonzero(np.diff(numbers)) + 1).tolist(), len(batch)]
                    runs = [(int(numbers[start]), slice(start, stop)) for start, stop in pairwise(bounds)]
                    try:
                        converted = self._converted(batch, first_users[name])
                    except DataError:  # again, to find the episode
                        for number, rows in runs:
                            self._converted(batch[rows], f"Episode {number}")
                        raise
                    yield from ((number, converted[rows]) for number, rows in runs)

    def _converted(self, batch: pa.RecordBatch, user: str) -> pa.RecordBatch:
        columns = {}
        for name, feature in self._stored.items():
            try:
                columns[name] = feature.convert(batch[name], self._folder, user)
                if name in self._labels:
                    self._labels[name].require_texts(np.asarray(columns[name]))
            except PaimonWindowsError:
                raise
            except (ValueError, pa.ArrowException) as fault:
                raise DataError(f"{user} of {self._folder.path}: {name!r} {fault}. {_REMEDY}", name) from None
        return pa.record_batch(columns)

    def _check_columns(self, columns: list[str], file: str) -> None:
        if missing := [name for name in self._stored if name not in columns]:
            raise ValueError(f"it lacks the features {arguments.listing(missing)}")
        unknown = [name for name in columns if name not in self._folder.info["features"] and not name.startswith("__")]
        if unknown and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"{self._folder.path / file} has the columns {arguments.listing(unknown)}, which are no features in "
                "meta/info.json. They are left out.",
                PaimonWindowsWarning,
                stacklevel=2,
            )

    def _chunks(self, episode: Episode, batches: Iterator[pa.RecordBatch]) -> Iterator[Chunk]:
        count, start = 0, None
        for batch in batches:
            values = {name: batch[name] for name in self._stored if name not in (EPISODE, "index")}
            frames, times = np.asarray(values.pop(FRAME)), np.asarray(values["timestamp"], np.float64)
            expected = np.arange(count, count := count + len(batch))
            if count > episode.length:
                count += sum(map(len, batches))
                break
            if (is_wrong := frames != expected).any():
                at = is_wrong.argmax()
                raise DataError(
                    f"{episode} of {self._folder.path} has frame_index {frames[at]} where {expected[at]} should come. "
                    f"Rows are missing or out of order. {_REMEDY}"
                )
            start = times[0] if start is None else start
            self._check_rate(episode, int(frames[-1]), times[-1] - start)
            yield Chunk(values, {camera: self._clip(episode, camera, frames, times) for camera in episode.videos})
        if count != episode.length:
            raise DataError(
                f"{episode} has {count:,} rows in {self._folder.path / episode.data_file}, but a length of "
                f"{episode.length:,} in the metadata. {_REMEDY}"
            )

    def _check_rate(self, episode: Episode, steps: int, seconds: float) -> None:
        fps = self._folder.fps
        if not abs(seconds * fps - steps) <= max(0.5, _RATE_TOLERANCE * steps):
            raise DataError(
                f"{episode} of {self._folder.path} takes {seconds:g} s for {steps} steps by its timestamps, which is "
                f"not the {fps:g} fps of meta/info.json. {_REMEDY}"
            )

    def _clip(self, episode: Episode, camera: str, frames: np.ndarray, times: np.ndarray) -> Clip:
        """As in LeRobot, a row's frame is the one that is shown at its timestamp."""
        span = episode.videos[camera]
        video = self._surveys[span.file]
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
                f"{self._folder.path / span.file}, but the video {cause}. {_REMEDY}",
                camera,
                episode.number,
                int(frames[at]),
            )
        return Clip(video.source, numbers)
