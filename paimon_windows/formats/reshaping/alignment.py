"""Gives an episode's frames their times, and each the latest reading of the streams that its features need."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from ...errors import DataError
from ...writing.recording import Chunk
from ..intake import MAX_FRAMES
from . import clock
from .episodes import InputEpisode, InputTiming
from .freshness import Freshness, Sighting
from .gathering import ChosenRows, gathered
from .plan import TAKE_IT_OUT, FeaturePlan

_WITHOUT_FPS = "Without --fps (fps=), the frames keep their own times."


@dataclass
class AlignedEpisode:
    chunks: Iterable[Chunk]
    times: np.ndarray | None = None  # of the frames in those, if they have any
    too_early: int = 0  # the frames that were left out, as some feature had no value yet
    sightings: dict[str, Sighting] = field(default_factory=dict)  # by what a message calls each stream


class Aligner:
    def __init__(self, plan: FeaturePlan, timing: InputTiming, fps: float | None):
        self._plan = plan
        self._fps = fps
        self._cameras = [name for name, stream in timing.streams.items() if stream.is_camera]
        self._clock = timing.clock
        self._frames = "the recording"  # what a message calls them
        if timing.clock is not None:
            self._frames = repr(timing.clock)
        self._freshness: dict[str, Freshness] = {self._frames: Freshness(self._frames, _WITHOUT_FPS)}

    def aligned(self, episode: InputEpisode) -> AlignedEpisode:
        """It is a `DataError` if some frame could get only a stale value."""
        if episode.times is None:
            return AlignedEpisode(episode.chunks)
        all_times = self._frame_times(episode, episode.times)
        too_early = self._count_too_early(episode, all_times)
        times = all_times[too_early:]

        used = self._used_streams(episode)
        if self._fps:
            used[self._frames] = episode.times
        cameras = {repr(name): readings.times for name, readings in episode.streams.items() if name in self._cameras}
        sightings = {}
        for subject, own_times in (cameras | used).items():
            freshness = self._freshness.setdefault(subject, Freshness(subject, TAKE_IT_OUT))
            end = int(episode.times[-1])
            if subject == self._frames:  # only the streams show that it has ended too early
                end = max([end, *(int(readings.times[-1]) for readings in episode.streams.values())])
            sightings[subject] = freshness.examine(episode.name, own_times, int(episode.times[0]), end)
            if subject in used:
                sightings[subject] = freshness.used(sightings[subject], own_times, times, int(episode.times[0]))

        chunks = episode.chunks
        if self._fps:
            chunks = self._chunks(episode, clock.latest_rows(episode.times, times), times)
        elif self._plan.streams:
            chunks = self._chunks(episode, np.arange(too_early, len(all_times)), times)
        return AlignedEpisode(chunks, times, too_early, sightings)

    def _frame_times(self, episode: InputEpisode, own_times: np.ndarray) -> np.ndarray:
        if not self._fps:
            return own_times
        if (np.diff(own_times) < 0).any():
            raise DataError(f"{episode.name}: the times of its frames go back.", remedy=_WITHOUT_FPS)
        if clock.tick_count(own_times, self._fps) > MAX_FRAMES:
            raise DataError(
                f"{episode.name} would have over {MAX_FRAMES:,} frames at {self._fps:g} fps.",
                remedy="Give a lower --fps (fps=).",
            )
        return clock.ticks(own_times, self._fps)

    def _count_too_early(self, episode: InputEpisode, times: np.ndarray) -> int:
        count = 0
        for name, columns in self._plan.streams.items():
            begins = len(times)
            if name in episode.streams:
                begins = int(times.searchsorted(episode.streams[name].times[0]))
            if begins == len(times):
                cause = f"{episode.name} has no value of {name!r} up to its last frame."
                raise DataError(cause, columns[0], remedy=TAKE_IT_OUT)
            count = max(count, begins)
        return count

    def _used_streams(self, episode: InputEpisode) -> dict[str, np.ndarray]:
        """The times of each that a feature needs, and of those of its items that come apart."""
        used = {repr(name): episode.streams[name].times for name in self._plan.streams}
        for name in self._plan.used_streams:
            readings = episode.streams[name]
            flaws = {column: flaw for column, flaw in readings.column_flaws.items() if column in self._plan.used}
            if readings.flaw:
                flaws = {name: readings.flaw}
            for subject, flaw in flaws.items():
                raise DataError(
                    f"{episode.name}: no feature can be made of {subject!r}, as {flaw}.", remedy=TAKE_IT_OUT
                )
            used |= {f"{part} of {name!r}": times for part, times in readings.parts.items()}
        return used

    def _chunks(self, episode: InputEpisode, frame_rows: np.ndarray, times: np.ndarray) -> Iterator[Chunk]:
        streams = []
        for name, columns in self._plan.streams.items():
            readings = episode.streams[name]
            streams.append(ChosenRows(readings.chunks(), clock.latest_rows(readings.times, times), columns))
        return gathered(ChosenRows(episode.chunks, frame_rows), streams, len(times))

    def add(self, episode: AlignedEpisode) -> None:
        """For one that has come in."""
        for subject, sighting in episode.sightings.items():
            self._freshness[subject].add(sighting)

    def finish(self) -> list[str]:
        """A sentence on each camera that has drop-outs."""
        for freshness in self._freshness.values():
            freshness.require_fresh_in_hindsight()
        subjects = [repr(name) for name in self._cameras]
        if self._clock is None:
            subjects.append(self._frames)
        reports = [self._freshness[subject].drop_outs() for subject in subjects if subject in self._freshness]
        return [report for report in reports if report]
