"""The columns that `check=True` adds, from one pass through the episodes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import xxhash

from .. import runtime
from ..plan.rates import contradict
from ..table.key_columns import FRAME
from ..table.scan.episodes import Selection
from ..table.scan.ordering import EpisodeKey
from . import roles
from .cameras import CameraSearch
from .matrices import WholeEpisode, all_numbers, whole_episodes
from .motion import Motion
from .outliers import ColumnExtremes
from .stillness import runs_of
from .summaries import Summaries

IDLE_START = "idle_start"
IDLE_END = "idle_end"
FROZEN = "frozen"
DUPLICATE_OF = "duplicate_of"
OUTLIERS = "outliers"
MEASURED_FPS = "measured_fps"
CHECK_COLUMNS = (IDLE_START, IDLE_END, FROZEN, DUPLICATE_OF, OUTLIERS, MEASURED_FPS)
USUAL_FPS = 30  # which a table that has neither a rate nor times is taken to have


@dataclass(frozen=True)
class Checked:
    columns: dict[str, pa.Array]
    motion_columns: list[str]  # those that have told when the robot moves, if any


def check_episodes(selection: Selection, summaries: Summaries) -> Checked:
    keys = summaries.episodes.to_pylist()
    motion = _motion(selection, keys)
    numbers = _NumberChecks(selection, summaries)
    rates = _TimestampCheck(selection)
    camera_columns = roles.camera_candidates(selection)
    cameras = CameraSearch(selection.snapshot, camera_columns)

    idle_ends: list[tuple[int | None, int | None]] = []
    columns = [*numbers.columns, *rates.columns, *camera_columns]
    reading = whole_episodes(selection, selection.episodes_among(set(keys)), columns)
    with closing(reading), runtime.progress("Checking", len(keys), "episodes") as bar:
        for place, episode in enumerate(reading):
            numbers.add(place, episode)
            rates.add(episode)
            ends, is_moving = _movements(motion, episode, wants_steps=bool(camera_columns))
            idle_ends.append(ends)
            cameras.add(place, episode, is_moving, float(np.nan_to_num(summaries.fps[place], nan=USUAL_FPS)))
            bar.update(1)
            _sum_up_counters()
        frozen = cameras.frozen(len(keys))

    names = pa.list_(pa.string())
    found = {
        IDLE_START: pa.array([start for start, _ in idle_ends], pa.int64()),
        IDLE_END: pa.array([end for _, end in idle_ends], pa.int64()),
        FROZEN: pa.array(frozen, names),
        DUPLICATE_OF: pa.array(numbers.originals, summaries.episodes.type),
        OUTLIERS: pa.array(numbers.outliers(), names),
        MEASURED_FPS: pa.array(rates.measured, pa.float64()),
    }
    return Checked(found, [] if motion is None else motion.columns)


def _sum_up_counters() -> None:
    """They have an entry for each read, and would grow with the table."""
    activity = runtime.current_activity()
    assert activity is not None
    activity.counters.counts[:] = activity.counters.summed().counts


def _motion(selection: Selection, episodes: Sequence[EpisodeKey]) -> Motion | None:
    """By the action, or by the state in a table whose action is missing or only fills the place."""
    actions = roles.action_columns(selection)
    states = roles.state_columns(selection)
    of_action = None
    if actions:
        of_action = Motion.measure(selection, episodes, actions, states)
    if not states or (of_action is not None and of_action.ever_moves):
        return of_action
    return Motion.measure(selection, episodes, states) or of_action


def _movements(
    motion: Motion | None, episode: WholeEpisode, wants_steps: bool
) -> tuple[tuple[int | None, int | None], np.ndarray]:
    """Its idle ends, and the steps in which the robot moves. If nothing tells, it is taken to move all the time."""
    is_moving = np.ones(len(episode.array(FRAME)) - 1, bool)
    values = None if motion is None else episode.matrix(motion.columns)
    if motion is None or values is None or not motion.fits(values):
        return (None, None), is_moving
    if wants_steps:
        is_moving = motion.brisk_steps(values)
    return motion.idle_ends(values), is_moving


class _NumberChecks:
    """Duplicates and outliers."""

    def __init__(self, selection: Selection, summaries: Summaries):
        robots_own = [*roles.action_columns(selection), *roles.state_columns(selection)]
        self._identifying = []
        self._extremes = {}
        for name in roles.number_columns(selection):
            kind = selection.types[name]
            is_label = name in summaries.labels and name not in robots_own
            is_added = name in selection.snapshot.optional and name not in robots_own
            is_count_or_flag = pa.types.is_integer(kind) or pa.types.is_boolean(kind)
            if not (is_label or is_added):
                self._identifying.append(name)
            if not (is_label and is_added):
                self._extremes[name] = ColumnExtremes(is_measure=name in robots_own or not is_count_or_flag)
        self.columns = list(self._extremes)
        self.originals: list[EpisodeKey | None] = []
        self._first_by_digest: dict[bytes, EpisodeKey] = {}

    def add(self, place: int, episode: WholeEpisode) -> None:
        for name, extremes in self._extremes.items():
            extremes.add(place, episode.array(name))
        self.originals.append(self._original_of(episode))

    def _original_of(self, episode: WholeEpisode) -> EpisodeKey | None:
        flat = [all_numbers(episode.array(name)) for name in self._identifying]
        if not any(map(len, flat)):
            return None
        digest = xxhash.xxh3_128(np.array([len(episode.array(FRAME)), *map(len, flat)]).tobytes())
        for values in flat:
            digest.update(values.tobytes())
        first = self._first_by_digest.setdefault(digest.digest(), episode.key)
        return None if first == episode.key else first

    def outliers(self) -> list[list[str]]:
        outlying = {name: extremes.outlying() for name, extremes in self._extremes.items()}
        return [[name for name in outlying if place in outlying[name]] for place in range(len(self.originals))]


class _TimestampCheck:
    """`measured` has the rate that each episode's times show if they contradict the table's, and else None."""

    def __init__(self, selection: Selection):
        self._fps = selection.tables.metadata.fps
        self._times = roles.time_column(selection) if self._fps else None
        self.columns = [] if self._times is None else [self._times[0]]
        self.measured: list[float | None] = []

    def add(self, episode: WholeEpisode) -> None:
        self.measured.append(self._contradicting_rate(episode))

    def _contradicting_rate(self, episode: WholeEpisode) -> float | None:
        if self._times is None or self._fps is None:
            return None
        column, unit_seconds = self._times
        if episode.array(column).null_count == len(episode.array(column)):
            return None
        times = episode.array(column).to_numpy(zero_copy_only=False)
        is_contradicted = False
        steps = 0
        seconds = 0.0
        for run in runs_of(np.diff(np.asarray(episode.array(FRAME))) == 1):  # a filter may leave gaps
            with np.errstate(invalid="ignore", over="ignore"):
                elapsed = (times[run.start : run.stop + 1] - times[run.start]).astype(np.float64) * unit_seconds
            is_contradicted |= contradict(elapsed, self._fps)
            steps += len(run)
            seconds += float(elapsed[-1])
        if not is_contradicted:
            return None
        return steps / seconds if 0 < seconds < math.inf else 0.0
