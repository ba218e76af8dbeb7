"""The videos beside a replay buffer. Diffusion Policy films at the camera's rate, and steps at a lower one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ...errors import DataError
from ...writing.appends.staging import Clip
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
        self._cameras, self._fps, self._intake = cameras, fps, intake
        self.surveys = Surveys()

    def clips(self, paths: Mapping[str, Path], outline: EpisodeShapes, timestamps: Array | None) -> dict[str, Clip]:
        """For each camera, the frame of each of the episode's steps."""
        episode, clips = outline.episode, {}
        for camera in self._cameras:
            if camera not in paths or not paths[camera].exists():
                raise DataError(f"{episode} lacks {paths.get(camera, 'the video')} of {camera!r}. {_REMEDY}", camera)
        found = self.surveys.of(
            [require_content(paths[camera], str(episode)) for camera in self._cameras], str(episode)
        )
        for camera, video in zip(self._cameras, found, strict=True):
            subject, frames = f"{episode} has {outline.length:,} steps, but {paths[camera]}", np.arange(outline.length)
            if video.damaged or video.is_cut_short:
                raise DataError(f"{subject} is damaged or cut short. {_REMEDY}", camera)
            if len(video.times) != outline.length:
                if (wanted := self._times(outline, timestamps)) is None or np.isnan(video.times[0]):
                    raise DataError(
                        f"{subject} has {len(video.times):,} frames, and no rising times say which belong to the "
                        "steps. Give the steps' rate in --fps (fps=), or leave the camera out with --skip (skip=).",
                        camera,
                    )
                frames = (video.times - video.times[0]).searchsorted(wanted - _SLACK_SECONDS)
                if frames[-1] == len(video.times):
                    ends = f"ends at {video.times[-1] - video.times[0]:g} s, before the last step at {wanted[-1]:g} s"
                    raise DataError(f"{subject} {ends}. {_REMEDY}", camera)
                self._intake.notes += [_BY_TIME] * (_BY_TIME not in self._intake.notes)
            clips[camera] = Clip(video.source, frames)
        return clips

    def _times(self, outline: EpisodeShapes, timestamps: Array | None) -> np.ndarray | None:
        """Of the steps, in seconds from the first."""
        if self._fps:
            return np.arange(outline.length) / self._fps
        if timestamps is None or timestamps.dtype.kind != "f" or timestamps.shape[1:] not in ((), (1,)):
            return None
        rows = outline.episode.rows or range(outline.length)
        times = timestamps.read(rows.start, rows.stop).reshape(-1).astype(np.float64)
        return times - times[0] if (np.diff(times) > 0).all() else None
