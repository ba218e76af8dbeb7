"""What a table keeps of an episode in order to know it again. None of its values can be read from that."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from ...digests import digest

_DIGITS = 16


def short_digest(*parts: object) -> str:
    return digest(*parts)[:_DIGITS]


@dataclass(frozen=True)
class EpisodeDigest:
    """Each text is a digest of some columns, and empty if the episode has none of that kind."""

    pictures: str
    movement: str  # its states, actions and the like
    rest: str  # the other columns that each episode of its table has, and its instructions
    # By name, each topic of a bag and each column that an episode may lack. They count where both episodes have them.
    extras: Mapping[str, str] = field(default_factory=dict)
    # The number that it got in its first table, which a copy keeps. It tells equal takes apart. None until the commit.
    origin: int | None = None
    # The episode as it came in, or else its rows in a table. Those are "changed" if nothing shows that they are not.
    made_from: Literal["input", "rows", "changed rows"] = "input"
    has_all_topics: bool = False  # whether it is of a bag from which nothing was skipped
    exported_take: str = ""  # if it came in an export: `take`, as it was in the exported table

    @property
    def key(self) -> tuple[str, str, str]:
        return self.pictures, self.movement, self.rest

    @property
    def take(self) -> str:
        """Names the take through all copies and exports. No label changes it."""
        return self.exported_take or short_digest(self.key, self.origin)

    @property
    def as_take(self) -> tuple[str, str, str]:
        """What all exports of it share. The name alone would not do, as a folder may have been changed since."""
        return self.take, self.pictures, self.movement

    def agrees_with(self, other: EpisodeDigest) -> bool:
        shared = self.extras.keys() & other.extras.keys()
        if self.has_all_topics and other.has_all_topics and self.extras.keys() != other.extras.keys():
            return False
        return self.key == other.key and all(self.extras[name] == other.extras[name] for name in shared)

    def of_frames(self, frames: range) -> EpisodeDigest:
        """For an episode that is made of only those frames of this one."""
        pictures, movement, rest = (part and short_digest(part, frames.start, frames.stop) for part in self.key)
        return replace(self, pictures=pictures, movement=movement, rest=rest)
