"""Finds the components of an action that are velocities. To hold such a one at anything but zero is to move."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .stillness import LEAST_FRAMES, Stillness, rests_of

_CORRELATED = 0.8
_SETTLING_FRAMES = 30  # within which a robot has reached a position that is held
_ZERO_OF_SPAN = 0.02
_ZERO_IN_SIGMAS = 3
_NEARLY_ALL = 0.9
_OFTEN = 0.15
_NEAR_AN_END = 0.1  # of a gripper's range
_MOSTLY = 0.8


class _HeldAction(NamedTuple):
    """Some frames in which the action stays the same."""

    episode: int  # its place in the sample
    frames: range
    is_zero: np.ndarray  # for each component


def find_velocities(actions: Sequence[np.ndarray], states: Sequence[np.ndarray]) -> np.ndarray:
    """By what the `states` of the same episodes do meanwhile. Without any, by where the action comes to rest."""
    as_positions = _as_positions(actions)
    holds = _holds(actions, as_positions)
    found = np.zeros(actions[0].shape[1], bool)
    if states:
        found = _follow_state_speeds(actions, states)
        rests, has_cruise = _rests_of_state(holds, states)
        if rests:
            return np.asarray((has_cruise or found.any()) & (_share_at_zero(rests) >= _NEARLY_ALL))

    # A state that never rests may be a counter, so it says nothing against the action.
    values = np.vstack(actions)
    if not found.any():
        found = _stop_at_zero(values, holds)
    if not found.any():
        return found
    moves = as_positions.span > as_positions.tolerance
    return np.asarray(found | (moves & ~_are_open_or_closed(values)))


def _rests_of_state(holds: Sequence[_HeldAction], states: Sequence[np.ndarray]) -> tuple[list[_HeldAction], bool]:
    """The holds in which the state comes to rest, and whether it goes on moving all through a long one."""
    stillness = _as_positions(states)
    is_still = [stillness.still_steps(state) for state in states]
    rests = []
    has_cruise = False
    for hold in holds:
        if is_still[hold.episode][hold.frames.start : hold.frames.stop - 1].any():
            rests.append(hold)
        elif len(hold.frames) > _SETTLING_FRAMES:
            has_cruise = True
    return rests, has_cruise


def _as_positions(episodes: Sequence[np.ndarray]) -> Stillness:
    return Stillness.of(episodes, np.zeros(episodes[0].shape[1], bool), LEAST_FRAMES)


def _holds(actions: Sequence[np.ndarray], stillness: Stillness) -> list[_HeldAction]:
    holds = []
    for place, action in enumerate(actions):
        for frames in rests_of(stillness.still_steps(action), LEAST_FRAMES):
            held = action[frames.start : frames.stop]
            nearly_zero = np.maximum(_ZERO_OF_SPAN * stillness.span, _ZERO_IN_SIGMAS * held.std(axis=0))
            holds.append(_HeldAction(place, frames, np.abs(held.mean(axis=0)) <= nearly_zero))
    return holds


def _share_at_zero(holds: Sequence[_HeldAction]) -> np.ndarray:
    return np.asarray(np.mean([hold.is_zero for hold in holds], axis=0))


def _follow_state_speeds(actions: Sequence[np.ndarray], states: Sequence[np.ndarray]) -> np.ndarray:
    """The components that rise and fall with the speed of the state's component in the same place."""
    shared = min(actions[0].shape[1], states[0].shape[1])
    commanded = np.vstack([action[:-1, :shared] for action in actions])
    speeds = np.vstack([np.diff(state[:, :shared], axis=0) for state in states])
    is_known = ~np.isnan(commanded + speeds).any(axis=1)

    follows = np.zeros(actions[0].shape[1], bool)
    if is_known.any():
        commanded = commanded[is_known] - commanded[is_known].mean(axis=0)
        speeds = speeds[is_known] - speeds[is_known].mean(axis=0)
        covariance = (commanded * speeds).mean(axis=0)
        follows[:shared] = covariance > _CORRELATED * commanded.std(axis=0) * speeds.std(axis=0)
    return follows


def _stop_at_zero(values: np.ndarray, holds: Sequence[_HeldAction]) -> np.ndarray:
    """Velocities take both signs, as a gripper may not, and often come back to zero, as positions seldom do."""
    highest = np.fmax.reduce(values)
    lowest = np.fmin.reduce(values)
    has_both_signs = np.minimum(highest, -lowest) > _ZERO_OF_SPAN * (highest - lowest)
    stops = [hold for hold in holds if hold.frames.start > 0]  # a position may well begin at zero
    if stops:
        is_velocity = has_both_signs & (_share_at_zero(stops) >= _OFTEN)
        if 2 * is_velocity.sum() > has_both_signs.sum():
            return np.asarray(is_velocity)
    return np.zeros(len(highest), bool)


def _are_open_or_closed(values: np.ndarray) -> np.ndarray:
    """The components that are mostly at one end of their range or the other, as a gripper beside velocities is."""
    highest = np.fmax.reduce(values)
    lowest = np.fmin.reduce(values)
    is_near_an_end = np.minimum(values - lowest, highest - values) <= _NEAR_AN_END * (highest - lowest)
    return np.asarray(is_near_an_end.mean(axis=0) >= _MOSTLY)
