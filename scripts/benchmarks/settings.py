"""What the command line has chosen for the parts on robot video."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

PLACES = ("local", "s3")


@dataclass(frozen=True)
class Settings:
    device: str
    codecs: Sequence[str]
    places: Sequence[str]
    topics: Sequence[str]
    policies: Sequence[str]
    sides: Sequence[str]  # none stands for all
    episodes: int | None  # each part has its own default
    rounds: int
    seconds: float  # of each timing that is not a whole epoch

    def chosen(self, sides: Iterable[str]) -> list[str]:
        return [side for side in sides if not self.sides or side in self.sides]
