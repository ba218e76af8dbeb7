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


class _HeldAction(NamedTuple):
    """Some frames in which the action stays the same."""

    episode: int  # its place in the sample
    frames: range
    is_zero: np.ndarray  # for each component


def find_velocities(actions: Sequence[np.ndarray], states: Sequence[np.ndarray]) -> np.ndarray:
    """By what the `states` of the same episodes do meanwhile. Without any, by where the action comes to rest."""
    holds = _holds(actions)
    if not states:
        return _by_stopping_at_zero(actions, holds)

    drives_state = _follow_state_speeds(actions, states)
    stillness = _as_positions(states)
    is_still = [stillness.still_steps(state) for state in states]
    rests = []
    has_cruise = False
    for hold in holds:
        if is_still[hold.episode][hold.frames.start : hold.frames.stop - 1].any():
            rests.append(hold)
        elif len(hold.frames) > _SETTLING_FRAMES:
            has_cruise = True

    is_velocity_action = has_cruise or drives_state.any()
    if rests and is_velocity_action:
        return np.asarray(_share_at_zero(rests) >= _NEARLY_ALL)
    if rests or drives_state.any():
        return drives_state
    return _by_stopping_at_zero(actions, holds)  # a state that never rests may be a counter


def _as_positions(episodes: Sequence[np.ndarray]) -> Stillness:
    return Stillness.of(episodes, np.zeros(episodes[0].shape[1], bool), LEAST_FRAMES)


def _holds(actions: Sequence[np.ndarray]) -> list[_HeldAction]:
    stillness = _as_positions(actions)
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


def _by_stopping_at_zero(actions: Sequence[np.ndarray], holds: Sequence[_HeldAction]) -> np.ndarray:
    """Velocities take both signs, as a gripper may not, and often come back to zero, as positions seldom do."""
    values = np.vstack(actions)
    highest = np.fmax.reduce(values)
    lowest = np.fmin.reduce(values)
    has_both_signs = np.minimum(highest, -lowest) > _ZERO_OF_SPAN * (highest - lowest)
    stops = [hold for hold in holds if hold.frames.start > 0]  # a position may well begin at zero
    if stops:
        is_velocity = has_both_signs & (_share_at_zero(stops) >= _OFTEN)
        if 2 * is_velocity.sum() > has_both_signs.sum():
            return np.asarray(is_velocity)
    return np.zeros(len(highest), bool)
