"""Finds the frames of an episode's rows in one camera's video."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ....errors import DataError
from ....media.video.files import EpisodeShare
from ....media.video.survey import VideoSurvey
from ....writing.recording import Clip
from .episodes import ListedEpisode
from .folder import Folder
from .places import REMEDY

_TOLERANCE = 0.25  # of a step, between a row's time and its video frame's


class EpisodeVideo:
    def __init__(self, folder: Folder, episode: ListedEpisode, camera: str, video: VideoSurvey):
        self._folder = folder
        self._episode = episode
        self._camera = camera
        self._video = video
        self._part = episode.videos[camera]
        self._tolerance = _TOLERANCE / folder.fps
        self._ordered_times = video.times
        if video.damaged:  # such frames have no time, and take that of the one before for a search
            self._ordered_times = np.fmax.accumulate(np.nan_to_num(video.times, nan=-np.inf))
        self._first_frame = self._first_of_one_for_each_row()
        self._source = video.source
        if folder.is_v3:  # before that format, each episode has a video of its own
            self._source = replace(video.source, share=EpisodeShare(self._own_frames(), len(video.times)))

    def clip(self, frames: np.ndarray, times: np.ndarray) -> Clip:
        """For the rows that have those places in the episode, and those timestamps."""
        if self._first_frame is None:
            return Clip(self._source, self._shown_at(frames, times))
        return Clip(self._source, self._first_frame + frames)

    def _own_frames(self) -> range:
        if self._first_frame is not None:
            return range(self._first_frame, self._first_frame + self._episode.length)
        ends = np.array([self._part.start, self._part.stop]) - self._tolerance
        return range(*self._ordered_times.searchsorted(ends))

    def _first_of_one_for_each_row(self) -> int | None:
        """If the episode's part of the video has one frame for each row. Then a real clock's timestamps do no harm."""
        video = self._video
        if video.damaged or np.isnan(video.times[0]):
            return None
        half_a_frame = 0.5 / self._folder.fps
        start, stop = video.times.searchsorted([self._part.start - half_a_frame, self._part.stop - half_a_frame])
        if stop - start != self._episode.length:
            return None
        return int(start)

    def _shown_at(self, frames: np.ndarray, times: np.ndarray) -> np.ndarray:
        """As in LeRobot, a row's frame is the one that is shown at its timestamp."""
        video = self._video
        wanted = self._part.start + times
        ordered_times = self._ordered_times
        numbers = np.minimum(ordered_times.searchsorted(wanted - self._tolerance), len(ordered_times) - 1)
        is_near = np.abs(video.times[numbers] - wanted) <= self._tolerance
        is_within_part = wanted + self._tolerance < self._part.stop
        is_found = is_near & is_within_part
        if not is_found.all():
            place = is_found.argmin()
            raise self._not_found(int(frames[place]), wanted[place], last_time=ordered_times[-1])
        return numbers

    def _not_found(self, frame: int, time: float, last_time: float) -> DataError:
        video = self._video
        is_end_known = video.is_cut_short or not video.damaged
        if time + self._tolerance >= self._part.stop:
            fault = f"is shorter than its rows: the metadata ends the episode's part at {self._part.stop:g} s"
        elif time > last_time and is_end_known:
            fault = f"is shorter than its rows: it has {len(video.times):,} frames, the last at {last_time:g} s"
        else:
            fault = "is damaged there, or has no frame at that time"
        return DataError(
            f"{self._episode}: frame {frame} of {self._camera!r} is at {time:g} s of "
            f"{self._folder.path / self._part.file}, but the video {fault}.",
            self._camera,
            self._episode.number,
            frame,
            remedy=REMEDY,
        )
