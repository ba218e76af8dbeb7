"""Chooses the time of each message: its header's stamp where those are sound, and else when the bag received it."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

_SECOND = 10**9
_MOST_DELAY = 2 * _SECOND  # between a topic's stamps and the others' clock, as a rule
_MOST_STALL = 30 * _SECOND  # and for a single message
_MOST_DISORDER = _SECOND


class Times(NamedTuple):
    """Of one topic's messages in the order of their arrival, in nanoseconds."""

    received: np.ndarray
    stamps: np.ndarray | None  # None if they have no header

    @property
    def delay(self) -> int:
        return 0 if self.stamps is None else int(np.sort(self.received - self.stamps)[len(self.stamps) // 2])


def choose(
    topics: Mapping[str, Times], used: Collection[str], mode: str
) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """The times of each topic, and what is wrong with the stamps of those `used` that do not get them.

    The stamps may all go by another clock than the recorder's, such as a simulation's, as long as it is one clock.
    """
    if mode != "auto":
        return {
            name: stamps if mode == "header" and stamps is not None else received
            for name, (received, stamps) in topics.items()
        }, {}
    shift = next((topics[name].delay for name in used), 0)
    if abs(shift) <= _MOST_DELAY or any(topics[name].stamps is None or _fault(topics[name], shift) for name in used):
        shift = 0
    faults = {name: _fault(times, shift) for name, times in topics.items()}
    chosen = {
        name: received - shift if stamps is None or faults[name] else stamps
        for name, (received, stamps) in topics.items()
    }
    return chosen, {name: fault for name, fault in faults.items() if fault and name in used}


def _fault(times: Times, shift: int) -> str | None:
    if (stamps := times.stamps) is None:
        return None
    if not stamps[1:].all() or not (stamps.any() or times.received[0] < _MOST_DELAY):  # a simulation starts at 0
        return "are zero"
    if 2 * len(np.unique(stamps)) <= len(stamps) - 2 or (len(stamps) > 1 and stamps.min() == stamps.max()):
        return "stand still"
    if (back := int((np.maximum.accumulate(stamps) - stamps).max())) > _MOST_DISORDER:
        return f"jump back by {back / _SECOND:,.3f} s"
    if abs(off := times.delay - shift) > _MOST_DELAY:
        return f"are {abs(off) / _SECOND:,.3f} s {'behind' if off > 0 else 'ahead of'} the recorder's clock"
    if (jump := int(np.abs(times.received - stamps - times.delay).max())) > _MOST_STALL:
        return f"jump by {jump / _SECOND:,.3f} s"
    return None


def strictly_rising(times: np.ndarray) -> np.ndarray:
    """Sorted times, for a join. Of several that are equal the last stays, and the others are nanoseconds earlier."""
    steps = np.arange(len(times))
    return np.minimum.accumulate((times - steps)[::-1])[::-1] + steps
