"""Whether a stream's latest reading still holds at a frame's time, by the rule that joined streams have."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...errors import DataError
from ...plan.steadiness import NEVER, STALE_PERIODS, GapCounts, stale_after
from .clock import SECOND, latest_rows

_VOTERS = 100  # the earlier episodes that have a say in what a stream is, while the later ones are unknown
DROP_OUT_PERIODS = 3  # a camera's gap is reported if it is longer
_ENDING_SECONDS = 2
_ENDING_SHARE = 0.1


def is_at_the_very_end(time: int, start: int, end: int) -> bool:
    """Whether a stream that stops then was switched off just before the recorder, and has not died in the episode."""
    return end - time <= min(_ENDING_SECONDS * SECOND, _ENDING_SHARE * (end - start))


class Sighting(NamedTuple):
    """A stream in one episode."""

    episode: str
    gaps: GapCounts
    limit: int  # the nanoseconds for which a reading holds
    oldest: int = 0  # the greatest age of a reading that a frame has got
    longest_gap: int = 0
    longest_gap_at: int = 0  # from the episode's start


class Freshness:
    """Of one stream, over the episodes. `subject` names it, and `remedy` is for when it goes stale."""

    def __init__(self, subject: str, remedy: str):
        self._subject = subject
        self._remedy = remedy
        self._sightings: list[Sighting] = []

    def examine(self, episode: str, times: np.ndarray, start: int, end: int) -> Sighting:
        """`start` and `end` are the episode's."""
        steps = np.diff(times)
        positive = steps[steps > 0]
        gaps = GapCounts.of(np.zeros(len(positive), np.int64), positive)
        earlier = [each.gaps for each in self._sightings[-_VOTERS:]]
        limit = int(_limits([*earlier, gaps])[-1])

        silence_at_end = end - int(times[-1])
        if silence_at_end <= limit:  # topics never end together
            silence_at_end = 0
        steps = np.append(steps, silence_at_end)
        longest = int(steps.argmax())
        return Sighting(episode, gaps, limit, 0, int(steps[longest]), int(times[longest]) - start)

    def holds_throughout(self, times: np.ndarray, start: int, end: int) -> bool:
        """Whether readings at those times are never stale in an episode, on whatever clock its frames are."""
        sighting = self.examine("", times, start, end)
        self.add(sighting)
        first = max(int(times.searchsorted(start, "right")) - 1, 0)
        within = times[first : times.searchsorted(end, "right")]
        return bool(np.diff(within, append=end).max(initial=0) <= sighting.limit)

    def used(self, sighting: Sighting, times: np.ndarray, used_at: np.ndarray, start: int) -> Sighting:
        """Frames at `used_at` get the latest of the readings at `times`. A stale one is a `DataError`."""
        read_at = times[latest_rows(times, used_at).clip(0)]
        ages = used_at - read_at
        place = int(ages.argmax())
        if ages[place] > sighting.limit:
            since = (read_at[place] - start) / SECOND
            raise DataError(
                f"{sighting.episode}: {self._subject} drops out at {since:.3f} s, and has no new value for "
                f"{ages[place] / SECOND:.3f} s. As a rule it has one every {_period(sighting.limit):.3g} s.",
                remedy=self._remedy,
            )
        return sighting._replace(oldest=int(ages[place]))

    def add(self, sighting: Sighting) -> None:
        """For an episode that has come in."""
        self._sightings.append(sighting)

    def require_fresh_in_hindsight(self) -> None:
        """A sensor that dies at once in the first episode shows its period only in the later ones."""
        for sighting, limit in self._with_final_limits():
            if sighting.oldest > limit:
                raise DataError(
                    f"{sighting.episode}: {self._subject} has no new value for {sighting.oldest / SECOND:.3f} s. The "
                    f"later episodes show that as a rule it has one every {_period(limit):.3g} s.",
                    remedy=f"{self._remedy} Or leave that episode out with --episodes (episodes=).",
                )

    def drop_outs(self) -> str | None:
        """A sentence on those of a camera, if it has any."""
        affected = [
            sighting
            for sighting, limit in self._with_final_limits()
            if limit != NEVER and sighting.longest_gap > DROP_OUT_PERIODS * _period(limit) * SECOND
        ]
        if not affected:
            return None
        worst = max(affected, key=lambda sighting: sighting.longest_gap)
        text = (
            f"{worst.episode}: {self._subject} drops out at {worst.longest_gap_at / SECOND:.3f} s, with a gap of "
            f"{worst.longest_gap / SECOND:.3f} s."
        )
        if len(affected) > 1:
            text += f" It has shorter drop-outs in {len(affected) - 1:,} more of the episodes."
        return text

    def _with_final_limits(self) -> list[tuple[Sighting, int]]:
        if not self._sightings:
            return []
        limits = _limits([each.gaps for each in self._sightings])
        return list(zip(self._sightings, limits.tolist(), strict=True))


def _limits(by_episode: Sequence[GapCounts]) -> np.ndarray:
    owners = np.concatenate([gaps.owners + number for number, gaps in enumerate(by_episode)])
    classes = np.concatenate([gaps.classes for gaps in by_episode])
    counts = np.concatenate([gaps.counts for gaps in by_episode])
    return stale_after(GapCounts(owners, classes, counts), len(by_episode))


def _period(limit: int) -> float:
    """In seconds."""
    return limit / STALE_PERIODS / SECOND
