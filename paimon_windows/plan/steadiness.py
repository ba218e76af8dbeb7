"""Tells a sensor on a clock from a stream of events, by the gaps between its readings.

    steady    o o o o o o o o o o o o o o o o             o o o o o o o o o      the silence is a drop-out
    batched   ooo   ooo   ooo   ooo   ooo   ooo   ooo   ooo   ooo   ooo          steady, with a batch for a period
    events    o          oooo                     o              ooooo           the silence says that nothing changed

Gaps are counted in classes of about equal length. Counts add up, so the order of storage makes no difference.
A band of classes holds a key's *beats*, and a gap of over `STALE_PERIODS` of those is a *pause*.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .frames import bounds_of

STALE_PERIODS = 10
NEVER = np.iinfo(np.int64).max

_PER_DOUBLING = 8
_CLASSES = 1024  # more than any gap needs, so that a band never reaches the next key's classes
_LENGTHS = np.rint(2 ** ((np.arange(63 * _PER_DOUBLING) + 0.5) / _PER_DOUBLING)).astype(np.int64)
_BAND = _PER_DOUBLING + 2  # wide enough for jitter, and for the double gap of a lost reading

_LEAST_BEATS = 8
_LONG_RUN = 100  # beats between pauses, which is more than a command has while it changes
# What people do can be roughly even, but is slow. So slow beats must fill more of the time outside pauses.
_SLOW_NANOSECONDS = 1.1e9
_LEAST_SHARE_IF_FAST = 1 / 3
_LEAST_SHARE_IF_SLOW = 0.95


class GapCounts(NamedTuple):
    """How many gaps of a class belong to an owner, such as a key."""

    owners: np.ndarray
    classes: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, owners: np.ndarray, gaps: np.ndarray) -> GapCounts:
        """From positive nanoseconds. The result is in order of the owners."""
        classes = (np.log2(gaps) * _PER_DOUBLING).astype(np.int64)
        codes, counts = np.unique(owners * _CLASSES + classes, return_counts=True)
        return cls(codes // _CLASSES, codes % _CLASSES, counts)


class _Histograms:
    """Of all keys, which give the number and the total length of a key's gaps in any range of classes."""

    def __init__(self, gaps: GapCounts):
        self._codes, places = np.unique(gaps.owners * _CLASSES + gaps.classes, return_inverse=True)
        self.keys, self.classes = np.divmod(self._codes, _CLASSES)
        counts = np.bincount(places, gaps.counts).astype(np.int64)
        self._counts = bounds_of(counts)
        self._lengths = bounds_of(counts * _LENGTHS[self.classes])  # it may wrap around, which differences undo

    def between(self, keys: np.ndarray, low: np.ndarray | int, high: np.ndarray | int) -> tuple[np.ndarray, np.ndarray]:
        start = self._codes.searchsorted(keys * _CLASSES + low)
        stop = self._codes.searchsorted(keys * _CLASSES + high)
        return self._counts[stop] - self._counts[start], self._lengths[stop] - self._lengths[start]

    def pauses(self, keys: np.ndarray, periods: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        return self.between(keys, _LENGTHS.searchsorted(STALE_PERIODS * periods, "right"), _CLASSES)


def stale_after(gaps: GapCounts, key_count: int) -> np.ndarray:
    """For each key, the nanoseconds for which a reading stays fresh, or `NEVER` if it does not go stale.

    The keys are one sensor's episodes, so they vote on what it is. One with too few readings to show a period then
    takes the usual one, and a command that has changed only once in some episode is not taken for a dead sensor.
    """
    histograms = _Histograms(gaps)
    keys = np.arange(key_count)
    periods, is_certain = _periods(histograms, key_count)
    has_period = periods > 0
    limits = np.full(key_count, NEVER)
    if not has_period.any():
        return limits

    usual = float(np.median(periods[has_period]))
    gap_count, length = histograms.between(keys, 0, _CLASSES)
    _, paused = histograms.pauses(keys, usual)
    # An episode that is merely short has no vote. Among slow readings, though, a few are just what events look like.
    is_short = (gap_count < _LEAST_BEATS) & (paused < length - paused) & (usual <= _SLOW_NANOSECONDS)
    votes_against = ~has_period & ~is_short
    is_steady = is_certain | (has_period.sum() >= votes_against.sum())
    nanoseconds = STALE_PERIODS * np.where(has_period, periods, usual)
    limits[is_steady] = np.minimum(nanoseconds[is_steady], NEVER // 2)
    return limits


def _periods(histograms: _Histograms, key_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each key's period or 0, and whether its runs are so long that it is steady whatever the other keys are."""
    keys, lowest = histograms.keys, histograms.classes  # a band is tried from each class that a key has
    beats, beating = histograms.between(keys, lowest, lowest + _BAND)
    period = beating / beats
    pauses, paused = histograms.pauses(keys, period)
    running = histograms.between(keys, 0, _CLASSES)[1] - paused

    least_share = np.where(period > _SLOW_NANOSECONDS, _LEAST_SHARE_IF_SLOW, _LEAST_SHARE_IF_FAST)
    is_even = (beats >= _LEAST_BEATS) & (beating >= least_share * running)
    has_long_runs = beats >= _LONG_RUN * (pauses + 1)
    fitting = np.flatnonzero(is_even & (has_long_runs | (paused < running)))

    # Of a key's bands that fit, the one that fills the most time: batches, and not the readings within one.
    ranked = fitting[np.lexsort((-beating[fitting], keys[fitting]))]
    best = ranked[np.diff(keys[ranked], prepend=-1) != 0]
    periods = np.zeros(key_count)
    is_certain = np.zeros(key_count, bool)
    periods[keys[best]] = period[best]
    is_certain[keys[best]] = has_long_runs[best]
    return periods, is_certain
