"""Gives an episode's frames their times, and each the latest reading of the streams that its features need."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from ...errors import DataError
from ...writing.recording import Chunk
from ..intake import MAX_FRAMES
from . import clock
from .episodes import InputEpisode, InputTiming
from .freshness import Freshness, Sighting, is_at_the_very_end
from .gathering import ChosenRows, gathered
from .plan import TAKE_IT_OUT, FeaturePlan
from .tally import FrameTally

_WITHOUT_FPS = "Without --fps (fps=), the frames keep their own times."


@dataclass
class AlignedEpisode:
    chunks: Iterable[Chunk]
    times: np.ndarray | None = None  # of the frames in those, if they have any
    tally: FrameTally = field(default_factory=FrameTally)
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
        sightings = self._sightings(episode, episode.times, used)
        tally = FrameTally(too_early, _count_too_late(times, used, sightings))
        times = times[: len(times) - tally.too_late]
        for subject, own_times in used.items():
            freshness = self._freshness[subject]
            sightings[subject] = freshness.used(sightings[subject], own_times, times, int(episode.times[0]))

        rate = self._fps or clock.usual_rate(times)
        for subject in (self._frames, *map(repr, self._cameras)):
            if subject in used and rate and clock.whole_ratio(used[subject], rate) == 1:
                tally.skipped[subject], tally.repeated[subject] = clock.skips_and_repeats(used[subject], times)

        is_of_bag = bool(episode.streams)  # which has no fps that could be wrong
        if self._fps and not is_of_bag and len(all_times) != len(episode.times):
            tally.at_own_rate = len(episode.times)
            tally.on_the_clock = len(all_times)

        chunks = episode.chunks
        if self._fps:
            chunks = self._chunks(episode, clock.latest_rows(episode.times, times), times)
        elif self._plan.streams or tally.too_late:
            chunks = self._chunks(episode, too_early + np.arange(len(times)), times)
        return AlignedEpisode(chunks, times, tally, sightings)

    def _sightings(
        self, episode: InputEpisode, frame_times: np.ndarray, used: Mapping[str, np.ndarray]
    ) -> dict[str, Sighting]:
        """Of the cameras, and of the streams that are used."""
        cameras = {repr(name): readings.times for name, readings in episode.streams.items() if name in self._cameras}
        sightings = {}
        for subject, own_times in {**cameras, **used}.items():
            freshness = self._freshness.setdefault(subject, Freshness(subject, TAKE_IT_OUT))
            end = int(frame_times[-1])
            if subject == self._frames:  # only the streams show that it has ended too early
                end = max([end, *(int(readings.times[-1]) for readings in episode.streams.values())])
            sightings[subject] = freshness.examine(episode.name, own_times, int(frame_times[0]), end)
        return sightings

    def _frame_times(self, episode: InputEpisode, own_times: np.ndarray) -> np.ndarray:
        if not self._fps:
            return own_times
        if (np.diff(own_times) < 0).any():
            remedy = f"{_WITHOUT_FPS} In a table, `copy --recorded-fps` (recorded_fps=) replaces wrong ones."
            raise DataError(f"{episode.name}: the times of its frames go back.", remedy=remedy)
        if clock.tick_count(own_times, self._fps) > MAX_FRAMES:
            raise DataError(
                f"{episode.name} would have over {MAX_FRAMES:,} frames at {self._fps:g} fps.",
                remedy="Give a lower --fps (fps=).",
            )
        cameras = [
            readings.times
            for name, readings in episode.streams.items()
            if name in self._cameras and name in self._plan.streams
        ]
        return clock.ticks(own_times, self._fps, cameras)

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


def _count_too_late(times: np.ndarray, used: Mapping[str, np.ndarray], sightings: Mapping[str, Sighting]) -> int:
    """The frames after the last reading of a stream that stops at the very end, and would be stale in the last."""
    start, end = times[[0, -1]].tolist()
    count = 0
    for subject, own_times in used.items():
        last = int(own_times[-1])
        if end - last > sightings[subject].limit and is_at_the_very_end(last, start, end):
            count = max(count, int((times > last).sum()))
    return count
