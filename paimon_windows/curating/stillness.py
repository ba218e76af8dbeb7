"""Tells rest from motion in numbers of unknown units and noise, by what is usual in a sample of episodes.

A window of frames is still if two things hold:

- No component moves further than its noise allows. This alone would take any rough motion for noise.
- Most components move far less than they usually do in so many frames. This alone would miss a lone gripper.

Slow motion drowns in the noise of a short window, which is then never far quieter than usual. So longer ones are tried.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .matrices import quantile

LEAST_FRAMES = 7  # of a rest, unless the caller says otherwise
_LONGER_WINDOWS = (15, 30, 60)
_USUAL = 0.8  # the quantile that stands for ordinary motion, as the robot may rest most of the time
_NOISE_ORDER = 4  # of the differences in which smooth motion has vanished
_NOISE_QUANTILE = 0.75
_NOISE_QUANTILE_IN_SIGMAS = 1.15
_NOISE_SIGMAS = 7  # the furthest that noise takes a window's values apart
_NOISE_MARGIN = 1.5  # for a measure of it from few frames
_ABOVE_NOISE = 3  # sigmas, by which a component that is seen to move goes further than its greatest step
_TREMOR_OF_USUAL = 0.05  # a hand on a leader arm is never quite still
_TREMOR_OF_SPAN = 0.002
_FAR_LESS = 0.25  # of the usual excursion


class _WindowLength(NamedTuple):
    frames: int
    usual: np.ndarray  # each component's excursion in so many frames
    telling: np.ndarray  # the components that usually move, and so tell whether a window is quieter than usual


@dataclass(frozen=True)
class Stillness:
    """Its methods take an episode as `(frames, components)`, in which a NaN is never still."""

    is_velocity: np.ndarray  # such a component rests only at zero
    tolerance: np.ndarray  # the greatest excursion of each component in a still window
    span: np.ndarray  # each component's usual excursion in a whole episode
    windows: list[_WindowLength]  # the shortest first

    @classmethod
    def of(cls, episodes: Sequence[np.ndarray], is_velocity: np.ndarray, least_frames: int) -> Stillness:
        sigma = _noise_of(episodes)
        span = quantile(np.vstack([excursions(episode, len(episode), is_velocity) for episode in episodes]), _USUAL)
        shortest = max(least_frames, 2)
        lengths = [shortest, *(longer for longer in _LONGER_WINDOWS if longer > shortest)]
        windows = [_measured_window(episodes, frames, is_velocity, sigma, span) for frames in lengths]
        tremor = np.maximum(_TREMOR_OF_USUAL * windows[0].usual, _TREMOR_OF_SPAN * span)
        lenient = cls(is_velocity, np.maximum(_NOISE_SIGMAS * sigma, tremor), span, windows)

        # Rough motion has counted as noise so far. The rests show what the noise really is.
        in_rests = []
        for episode in episodes:
            rests = rests_of(lenient.still_steps(episode), _LONGER_WINDOWS[0])
            in_rests += [_noise_of([episode[rest.start : rest.stop]]) for rest in rests]
        if in_rests:
            sigma = np.minimum(sigma, _NOISE_MARGIN * quantile(np.array(in_rests), _USUAL))
        return cls(is_velocity, np.maximum(_NOISE_SIGMAS * sigma, tremor), span, windows)

    def still_steps(self, episode: np.ndarray) -> np.ndarray:
        """For each step from one frame to the next, whether it lies in a still window."""
        is_still = np.zeros(len(episode) - 1, bool)
        for window in self.windows:
            moved = excursions(episode, window.frames, self.is_velocity)
            is_within_noise = (moved <= self.tolerance).all(axis=1)
            if not is_within_noise.any():
                break  # nor is a longer window
            far_less = (moved <= _FAR_LESS * window.usual)[:, window.telling]
            is_quiet = far_less.sum(axis=1) >= _majority(far_less.shape[1])
            is_still |= _covered(is_within_noise & is_quiet, window.frames - 1)
        return is_still

    def brisk_steps(self, episode: np.ndarray) -> np.ndarray:
        """The steps of a motion that a camera should see: not those of a rest, nor those of a crawl."""
        moves = ~self.still_steps(episode)
        frames, usual, telling = self.windows[0]
        if len(episode) < frames or not telling.any():
            return moves
        is_brisk = (excursions(episode, frames, self.is_velocity) > _FAR_LESS * usual)[:, telling].any(axis=1)
        return moves & ~_covered(~is_brisk, frames - 1)


def _noise_of(episodes: Sequence[np.ndarray]) -> np.ndarray:
    """Each component's standard deviation, if it is white. Rare jumps, such as a gripper's, do not count."""
    roughness = np.vstack([np.abs(np.diff(episode, _NOISE_ORDER, axis=0)) for episode in episodes])
    gain = math.sqrt(math.comb(2 * _NOISE_ORDER, _NOISE_ORDER))  # of those differences
    return quantile(roughness, _NOISE_QUANTILE) / _NOISE_QUANTILE_IN_SIGMAS / gain


def _measured_window(
    episodes: Sequence[np.ndarray], frames: int, is_velocity: np.ndarray, sigma: np.ndarray, span: np.ndarray
) -> _WindowLength:
    some = slice(None, None, frames // 2)
    moved = np.vstack([excursions(episode, frames, is_velocity)[some] for episode in episodes])
    steps = [np.abs(np.diff(episode, axis=0)) for episode in episodes]
    jumped = np.vstack([_in_windows(np.maximum, each, frames - 1)[some] for each in steps])
    usual = quantile(moved, _USUAL)

    # Neither noise nor a gripper that is open or closed goes much further than it does in one step.
    is_gradual = quantile(moved - jumped, _USUAL) > _ABOVE_NOISE * sigma
    # What is as large as the others' motion is no noise, but the jitter of a policy that explores.
    is_large = usual > _FAR_LESS * span[is_gradual].max(initial=0)
    is_jitter = is_large & (usual < 2 * _NOISE_SIGMAS * sigma)
    if not is_gradual.any():
        return _WindowLength(frames, usual, is_large)
    return _WindowLength(frames, usual, is_gradual | is_jitter)


def _majority(count: int) -> int:
    return min(count // 2 + 1, count)


def excursions(episode: np.ndarray, frames: int, is_velocity: np.ndarray) -> np.ndarray:
    """For each window of so many frames, how far each component's values lie apart, and a velocity's from zero."""
    highest = _in_windows(np.maximum, episode, frames)
    lowest = _in_windows(np.minimum, episode, frames)
    if is_velocity.any():
        highest = np.where(is_velocity, np.maximum(highest, 0), highest)
        lowest = np.where(is_velocity, np.minimum(lowest, 0), lowest)
    return np.asarray(highest - lowest)


def _in_windows(extreme: np.ufunc, values: np.ndarray, length: int) -> np.ndarray:
    """The maximum or the minimum of each window, from those of windows that are half as long."""
    covered = 1
    while covered < length:
        shift = min(covered, length - covered)
        values = extreme(values[:-shift], values[shift:])
        covered += shift
    return values


def _covered(starts: np.ndarray, length: int) -> np.ndarray:
    """The steps that lie in a window of that many, of which one begins wherever `starts` is true."""
    return np.convolve(starts, np.ones(length, int)) > 0


def runs_of(is_member: np.ndarray) -> list[range]:
    """The unbroken runs of true entries."""
    edges = np.flatnonzero(np.diff(is_member, prepend=False, append=False)).tolist()
    return list(map(range, edges[::2], edges[1::2]))


def rests_of(still_steps: np.ndarray, least_frames: int) -> list[range]:
    """The frames of each unbroken run of still steps, if they are enough."""
    rests = [range(run.start, run.stop + 1) for run in runs_of(still_steps)]
    return [rest for rest in rests if len(rest) >= least_frames]
