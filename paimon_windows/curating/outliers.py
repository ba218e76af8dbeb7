"""Finds the episodes in which a column has a NaN, or a value far outside those of the other episodes."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from .matrices import all_numbers, as_matrix

_MOST_COMPONENTS = 128  # that are judged each on its own. More are taken for an array of like values
_LEAST_EPISODES = 3
_FAR = 2  # times the range of the ordinary episodes, beyond its ends
_FEW_EPISODES = 12  # the range of so few is uncertain, and "far" is one such range further
_APART = 0.5  # times the range of all other episodes
_MOST_ROUNDS = 20


class ColumnExtremes:
    """Keeps three numbers for each episode and component: the lowest value, the highest, and the greatest step."""

    def __init__(self, is_measure: bool):
        """Of a column that is no measure, such as a flag or a count, only NaNs are of interest."""
        self._is_measure = is_measure
        self._with_nan: set[int] = set()
        self._extremes: dict[int, np.ndarray] = {}  # by the episode's place, each of `(3, components)`

    def add(self, place: int, values: pa.Array) -> None:
        flat = all_numbers(values)
        if not np.isfinite(flat).all():
            self._with_nan.add(place)
        if not self._is_measure or not len(flat):
            return
        matrix = as_matrix(values)
        is_ragged = matrix is not None and np.isfinite(matrix).sum() < np.isfinite(flat).sum()
        if matrix is None or is_ragged or matrix.shape[1] > _MOST_COMPONENTS:
            matrix = flat.astype(np.float64)[:, None]
        matrix = np.where(np.isfinite(matrix), matrix, np.nan)
        with np.errstate(over="ignore"):
            step = np.fmax.reduce(np.abs(np.diff(matrix, axis=0)), initial=0)
        self._extremes[place] = np.stack([np.fmin.reduce(matrix), np.fmax.reduce(matrix), step])

    def outlying(self) -> set[int]:
        """The places of those episodes."""
        extremes = self._extremes
        if len({each.shape for each in extremes.values()}) > 1:  # lists of varying length
            extremes = {place: _as_one_component(each) for place, each in extremes.items()}
        if len(extremes) < _LEAST_EPISODES:
            return self._with_nan
        lows, highs, steps = np.stack(list(extremes.values()), axis=2)  # each of `(components, episodes)`
        with np.errstate(over="ignore", invalid="ignore"):
            is_far = _far_outside(lows, highs, steps)
        return self._with_nan | set(np.array(list(extremes))[is_far].tolist())


def _as_one_component(extremes: np.ndarray) -> np.ndarray:
    low, high, step = extremes
    return np.array([[np.fmin.reduce(low)], [np.fmax.reduce(high)], [step.max()]])


def _far_outside(lows: np.ndarray, highs: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """For each episode, whether any component is."""
    known = [row for row in range(len(lows)) if np.isfinite(lows[row]).sum() >= _LEAST_EPISODES]
    ranges = {row: _ordinary_range(lows[row], highs[row]) for row in known}
    widest = max((high - low for low, high in ranges.values()), default=0.0)

    is_far = np.zeros(lows.shape[1], bool)
    for row, (low, high) in ranges.items():
        width = high - low
        # A joint that most episodes leave alone has only the range of its noise. To use it is no fault.
        is_left_alone = np.nanmedian(2 * steps[row] - (highs[row] - lows[row])) >= 0
        if width == 0:
            width = max(widest, abs(high), 1.0)
        elif is_left_alone:
            width = widest
        is_far |= _beyond(lows[row], highs[row], low, high, width)
    return is_far


def _ordinary_range(lows: np.ndarray, highs: np.ndarray) -> tuple[float, float]:
    """Without the quarter of the episodes that go furthest each way, so that outliers do not hide each other."""
    lows = np.sort(lows[np.isfinite(lows)])
    highs = np.sort(highs[np.isfinite(highs)])
    left_out = max(len(lows) // 4, 1)
    return float(lows[left_out]), float(highs[-1 - left_out])


def _beyond(lows: np.ndarray, highs: np.ndarray, low: float, high: float, width: float) -> np.ndarray:
    """Far from the ordinary range, and apart from all other episodes. So the end of a long tail is no outlier."""
    margin = (_FAR + _FEW_EPISODES / len(lows)) * width
    is_far = (lows < low - margin) | (highs > high + margin)
    for _ in range(_MOST_ROUNDS):
        others_low = np.fmin.reduce(lows[~is_far], initial=low)
        others_high = np.fmax.reduce(highs[~is_far], initial=high)
        gap = _APART * (others_high - others_low)
        is_still_far = is_far & ((lows < others_low - gap) | (highs > others_high + gap))
        if np.array_equal(is_still_far, is_far):
            break
        is_far = is_still_far
    return np.asarray(is_far)
