"""Where a table's robot rests and moves, measured against a sample of its episodes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from ..table.scan.episodes import Selection
from ..table.scan.ordering import EpisodeKey
from .matrices import whole_episodes
from .stillness import LEAST_FRAMES, Stillness, excursions, rests_of
from .velocities import find_velocities

_SAMPLED_EPISODES = 100
_SAMPLED_VALUES = 50_000  # of each, from its start
_LEAST_SAMPLED_FRAMES = 100


@dataclass(frozen=True)
class Motion:
    """Its methods take the `columns` of an episode side by side, as `(frames, components)`."""

    columns: list[str]
    stillness: Stillness
    least_frames: int  # of a rest
    threshold: float | None  # the greatest step of a rest, if the user has named it

    @classmethod
    def measure(
        cls,
        selection: Selection,
        episodes: Sequence[EpisodeKey],
        columns: Sequence[str],
        state_columns: Sequence[str] = (),
        least_frames: int = LEAST_FRAMES,
        threshold: float | None = None,
    ) -> Motion | None:
        """`episodes` are those of the selection. None if none of the sample has those columns."""
        samples = _sample(selection, episodes, columns, state_columns)
        actions = _of_usual_width({key: action for key, (action, _) in samples.items()})
        if not actions:
            return None
        states = _of_usual_width({key: samples[key][1] for key in actions})
        witnessed = [actions[key] for key in states or actions]
        is_velocity = find_velocities(witnessed, list(states.values()))
        stillness = Stillness.of(list(actions.values()), is_velocity, least_frames)
        return cls(list(columns), stillness, least_frames, threshold)

    @property
    def ever_moves(self) -> bool:
        return bool(self.stillness.span.any())

    def fits(self, values: np.ndarray) -> bool:
        return values.shape[1] == len(self.stillness.span)

    def rests(self, values: np.ndarray) -> list[range]:
        """The frames of each."""
        values = _cleaned(values)
        if self.threshold is None:
            return rests_of(self.stillness.still_steps(values), self.least_frames)
        steps = excursions(values, 2, self.stillness.is_velocity)
        return rests_of(np.asarray((steps <= self.threshold).all(axis=1)), self.least_frames)

    def idle_ends(self, values: np.ndarray) -> tuple[int, int]:
        """How many frames rest at the start and at the end. If all do, they count at both."""
        rests = self.rests(values)
        at_start = [len(rest) for rest in rests[:1] if rest.start == 0]
        at_end = [len(rest) for rest in rests[-1:] if rest.stop == len(values)]
        return sum(at_start), sum(at_end)

    def brisk_steps(self, values: np.ndarray) -> np.ndarray:
        return self.stillness.brisk_steps(_cleaned(values))


def _sample(
    selection: Selection, episodes: Sequence[EpisodeKey], columns: Sequence[str], state_columns: Sequence[str]
) -> dict[EpisodeKey, tuple[np.ndarray, np.ndarray | None]]:
    """The values and the state of episodes from all through the selection."""
    chosen = set(episodes[:: len(episodes) // _SAMPLED_EPISODES + 1])
    parts = selection.episodes_among(chosen)
    samples = {}
    with closing(whole_episodes(selection, parts, [*columns, *state_columns])) as reading:
        for episode in reading:
            values = episode.matrix(columns)
            if values is None:
                continue
            state = episode.matrix(state_columns)
            width = max(values.shape[1], 0 if state is None else state.shape[1])
            frames = max(_SAMPLED_VALUES // width, _LEAST_SAMPLED_FRAMES)
            if state is not None:
                state = _cleaned(state[:frames])
            samples[episode.key] = (_cleaned(values[:frames]), state)
    return samples


def _of_usual_width(matrices: dict[EpisodeKey, np.ndarray | None]) -> dict[EpisodeKey, np.ndarray]:
    present = {key: matrix for key, matrix in matrices.items() if matrix is not None}
    widths = Counter(matrix.shape[1] for matrix in present.values())
    usual = max(widths, key=widths.__getitem__, default=0)
    return {key: matrix for key, matrix in present.items() if matrix.shape[1] == usual}


def _cleaned(values: np.ndarray) -> np.ndarray:
    """A copy with NaN for an infinity. A component that never has a number, as a missing sensor, does not move."""
    is_number = np.abs(values) < np.finfo(np.float32).max  # beyond which a square could overflow
    cleaned = np.where(is_number, values, np.nan)
    if is_number.any():
        cleaned[:, ~is_number.any(axis=0)] = 0
    return cleaned
