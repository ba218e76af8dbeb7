"""The videos beside a replay buffer. Diffusion Policy films at the camera's rate, and steps at a lower one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ...errors import DataError
from ...writing.recording import Clip
from ..intake import Intake
from ..paths import require_content
from ..video.surveys import Surveys
from .layout import EpisodeShapes
from .tree import Array

_SLACK_SECONDS = 0.001  # for times that were rounded
_REMEDY = "Copy it again, or leave the camera out with --skip (skip=)."
_BY_TIME = (
    "The videos have more frames than the episodes have steps. As in Diffusion Policy, each video is taken to start "
    "with its episode, and a step gets the first frame at or after its time. --skip videos leaves them out."
)


class SideVideos:
    def __init__(self, cameras: Sequence[str], fps: float | None, intake: Intake):
        self._cameras = cameras
        self._fps = fps
        self._intake = intake
        self.surveys = Surveys()

    def clips(self, paths: Mapping[str, Path], outline: EpisodeShapes, timestamps: Array | None) -> dict[str, Clip]:
        """For each camera, the frame of each of the episode's steps."""
        episode = outline.episode
        for camera in self._cameras:
            if camera not in paths or not paths[camera].exists():
                cause = f"{episode} lacks {paths.get(camera, 'the video')} of {camera!r}."
                raise DataError(cause, camera, remedy=_REMEDY)
        files = [require_content(paths[camera], str(episode)) for camera in self._cameras]
        videos = self.surveys.of(files, str(episode))

        clips = {}
        for camera, video in zip(self._cameras, videos, strict=True):
            subject = f"{episode} has {outline.length:,} steps, but {paths[camera]}"
            if video.damaged or video.is_cut_short:
                raise DataError(f"{subject} is damaged or cut short.", camera, remedy=_REMEDY)
            if len(video.times) == outline.length:
                frames = np.arange(outline.length)
            else:
                step_times = self._step_times(outline, timestamps)
                frames = _frames_by_time(video.times, step_times, subject, camera)
                self._intake.note_once(_BY_TIME)
            clips[camera] = Clip(video.source, frames)
        return clips

    def _step_times(self, outline: EpisodeShapes, timestamps: Array | None) -> np.ndarray | None:
        """In seconds from the first step, or None if nothing gives rising times."""
        if self._fps:
            return np.arange(outline.length) / self._fps
        if timestamps is None or timestamps.dtype.kind != "f" or not timestamps.has_one_value_per_row:
            return None
        times = timestamps.read(outline.rows.start, outline.rows.stop).reshape(-1).astype(np.float64)
        if not len(times) or not (np.diff(times) > 0).all():
            return None
        from_first: np.ndarray = times - times[0]
        return from_first


def _frames_by_time(frame_times: np.ndarray, step_times: np.ndarray | None, subject: str, camera: str) -> np.ndarray:
    """For each step, the first frame at or after its time."""
    if step_times is None or not len(frame_times) or np.isnan(frame_times[0]):
        raise DataError(
            f"{subject} has {len(frame_times):,} frames, and no rising times say which belong to the steps.",
            camera,
            remedy="Give the steps' rate in --fps (fps=), or leave the camera out with --skip (skip=).",
        )
    from_first = frame_times - frame_times[0]
    frames: np.ndarray = from_first.searchsorted(step_times - _SLACK_SECONDS)
    if frames[-1] == len(frame_times):
        cause = f"{subject} ends at {from_first[-1]:g} s, before the last step at {step_times[-1]:g} s."
        raise DataError(cause, camera, remedy=_REMEDY)
    return frames
