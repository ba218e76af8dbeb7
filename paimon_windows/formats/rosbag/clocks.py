"""Chooses the time of each message: its header's stamp where those are sound, and else when the bag received it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

_SECOND = 10**9
_MOST_DELAY = 2 * _SECOND  # between a topic's stamps and the others' clock, as a rule
_MOST_STALL = 30 * _SECOND  # and for a single message
_MOST_DISORDER = _SECOND
_MOST_LEAD = _SECOND // 10  # by which a topic's stamps may come after its messages' arrival, unless all topics' do
_MOST_SETBACK = _SECOND // 4  # of the recorder's own clock


class Times(NamedTuple):
    """Of one topic's messages in the order of their arrival, in nanoseconds."""

    received: np.ndarray
    stamps: np.ndarray | None  # None if they have no header

    @property
    def delay(self) -> int:
        """The median time from a message's stamp to its arrival."""
        if self.stamps is None:
            return 0
        delays = np.sort(self.received - self.stamps)
        return int(delays[len(delays) // 2])


def choose(topics: Mapping[str, Times], used: Sequence[str], mode: str) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """The times of each topic, and what is wrong with the stamps of those `used` that do not get them."""
    chosen = {}
    if mode != "auto":
        for name, (received, stamps) in topics.items():
            if mode == "header" and stamps is not None:
                chosen[name] = stamps
            else:
                chosen[name] = received
        return chosen, {}

    shift = _common_shift([topics[name] for name in used])
    some_go_by_the_recorder = not shift and any(topics[name].delay >= 0 for name in used)
    faults = {}
    for name, times in topics.items():
        fault = _fault(times, shift)
        if not fault and some_go_by_the_recorder and times.delay < -_MOST_LEAD:
            fault = f"are {-times.delay / _SECOND:,.3f} s ahead of the recorder's clock"
        if times.stamps is None or fault:
            chosen[name] = times.received - shift
        else:
            chosen[name] = times.stamps
        if fault and name in used:
            faults[name] = fault
    return chosen, faults


def _common_shift(topics: Sequence[Times]) -> int:
    """How far the stamps are behind the recorder, if they all go by one other clock, such as a simulation's."""
    if not topics:
        return 0
    shift = topics[0].delay
    if abs(shift) <= _MOST_DELAY:
        return 0
    if any(times.stamps is None or _fault(times, shift) for times in topics):
        return 0
    return shift


def _fault(times: Times, shift: int) -> str | None:
    """What is wrong with the stamps, as the end of a sentence."""
    stamps = times.stamps
    if stamps is None:
        return None
    # Only the first stamp may be zero, as in a simulation. If it is the only one, the bag must start at zero too.
    has_later_zero = not stamps[1:].all()
    is_unset = not stamps.any() and times.received[0] >= _MOST_DELAY
    if has_later_zero or is_unset:
        return "are zero"

    distinct = len(np.unique(stamps))
    most_repeat = 2 * distinct <= len(stamps) - 2
    all_are_equal = distinct == 1 and len(stamps) > 1
    if most_repeat or all_are_equal:
        return "stand still"

    back = int((np.maximum.accumulate(stamps) - stamps).max())
    if back > _MOST_DISORDER:
        return f"jump back by {back / _SECOND:,.3f} s"

    lag = times.delay - shift
    if abs(lag) > _MOST_DELAY:
        direction = "behind" if lag > 0 else "ahead of"
        return f"are {abs(lag) / _SECOND:,.3f} s {direction} the recorder's clock"

    jump = int(np.abs(times.received - stamps - times.delay).max())
    if jump > _MOST_STALL:
        return f"jump by {jump / _SECOND:,.3f} s"
    return None


def setback(arrivals: Iterable[int]) -> float:
    """The seconds by which the recorder's clock was set back between messages in the order of their writing, or 0."""
    times = np.fromiter(arrivals, np.float64)
    back = (np.maximum.accumulate(times) - times).max(initial=0)
    if back <= _MOST_SETBACK:
        return 0
    return float(back / _SECOND)


def strictly_rising(times: np.ndarray) -> np.ndarray:
    """Sorted times, for a join. Of several that are equal the last stays, and the others are nanoseconds earlier."""
    steps = np.arange(len(times))
    return least_from_here_on(times - steps) + steps


def least_from_here_on(values: np.ndarray) -> np.ndarray:
    """For each place, the least of the values at it and after it."""
    return np.minimum.accumulate(values[::-1])[::-1]
