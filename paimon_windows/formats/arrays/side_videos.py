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

_SLACK_SECONDS = 0.001  # for times that were rounded
_REMEDY = "Copy it again, or leave the camera out with --skip (skip=)."
_BY_TIME = (
    "The videos have more frames than the episodes have steps. As in Diffusion Policy, each video is taken to start "
    "with its episode, and a step gets the first frame at or after its time. --skip videos leaves them out."
)


class SideVideos:
    def __init__(self, cameras: Sequence[str], intake: Intake):
        self._cameras = cameras
        self._intake = intake
        self.surveys = Surveys()

    def clips(
        self, paths: Mapping[str, Path], outline: EpisodeShapes, step_times: np.ndarray | None
    ) -> dict[str, Clip]:
        """For each camera, the frame of each of the episode's steps. Their times are in seconds from the first."""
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
                frames = _frames_by_time(video.times, step_times, subject, camera)
                self._intake.note_once(_BY_TIME)
            clips[camera] = Clip(video.source, frames)
        return clips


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
