"""Counts the frames and the pictures that reshaping leaves out or repeats, for a summary."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class FrameTally:
    too_early: int = 0  # frames that were left out, as some feature had no value yet
    too_late: int = 0  # and as some feature had stopped
    # The frames of the episodes that had another rate than the clock, before and after they were put on it.
    at_own_rate: int = 0
    on_the_clock: int = 0
    # By what a message calls each camera that has the frames' own rate.
    skipped: Counter[str] = field(default_factory=Counter)
    repeated: Counter[str] = field(default_factory=Counter)

    def add(self, other: FrameTally) -> None:
        self.too_early += other.too_early
        self.too_late += other.too_late
        self.at_own_rate += other.at_own_rate
        self.on_the_clock += other.on_the_clock
        self.skipped.update(other.skipped)
        self.repeated.update(other.repeated)

    def notes(self, clock_fps: float | None) -> list[str]:
        """`clock_fps` is that of the clock on which frames were put, if any were."""
        notes = []
        if clock_fps:
            notes.append(
                f"The frames are on an even clock of {clock_fps:g} fps, each with the latest values at its time."
            )
        if self.at_own_rate:
            notes.append(
                f"To keep the speed of the motion, {self.at_own_rate:,} frames at another rate have become "
                f"{self.on_the_clock:,}. If that rate is wrong, `copy` takes the true one as --recorded-fps."
            )
        if self.too_early:
            notes.append(
                f"Frames that are left out, as they come before every feature has a value: {self.too_early:,}."
            )
        if self.too_late:
            notes.append(f"Frames that are left out at the very end, after a feature has stopped: {self.too_late:,}.")
        for subject in self.skipped + self.repeated:
            notes.append(
                f"At the frames' own rate, {subject} comes unevenly. Its values that are skipped: "
                f"{self.skipped[subject]:,}. Frames that repeat one: {self.repeated[subject]:,}."
            )
        return notes


def note_on_stated_rate(source: str, fps: float) -> str:
    """For frames that have no rate of their own, and no times that show another."""
    return (
        f"{source} has no fps, so --fps (fps=) keeps every frame, and states that they were recorded at {fps:g} a "
        "second. If they were not, their speed is now wrong: first make a copy that states their true rate."
    )
