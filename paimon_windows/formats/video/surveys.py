"""The surveys of an episode's videos, for any format that has some."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ... import runtime
from ...media.video.survey import VideoSurvey, survey
from ...runtime import machine


class Surveys:
    """It keeps those of the latest episode, as the next one often has the same files."""

    def __init__(self) -> None:
        self._latest: dict[Path, VideoSurvey] = {}

    def of(self, paths: Sequence[Path], user: str) -> list[VideoSurvey]:
        """`user` names the episode for a message."""
        self._latest = {path: found for path, found in self._latest.items() if path in paths}
        new = [path for path in dict.fromkeys(paths) if path not in self._latest]
        if new:
            found = runtime.each(partial(survey, user=user), new, machine.cores(), "Reading videos", 0, timed=False)
            self._latest.update(zip(new, found, strict=True))
        return [self._latest[path] for path in paths]
