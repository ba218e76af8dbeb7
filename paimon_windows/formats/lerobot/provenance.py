"""What an export notes of its table, by which an import of a later export adds only the new takes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

PROVENANCE = "meta/paimon_windows.json"
VERSION = 1  # of its format. A file of another is passed over


class FormerColumn(NamedTuple):
    """A feature as the table had it."""

    dtype: str  # which nulls may have made one of floats
    is_label: bool  # whether episodes may lack it: also a lookup's, a derived one, or one that the export has added
    nulls: str  # the feature that says where it was null, if any


@dataclass(frozen=True)
class Provenance:
    columns: Mapping[str, FormerColumn] = field(default_factory=dict)  # by feature
    takes: Sequence[str] = ()  # for each episode, its `EpisodeDigest.take`

    @property
    def as_json(self) -> dict[str, object]:
        columns = {name: column._asdict() for name, column in self.columns.items()}
        return {"version": VERSION, "columns": columns, "takes": list(self.takes)}

    def take_of(self, episode: int) -> str:
        """Empty for one that was recorded into the folder later."""
        if not 0 <= episode < len(self.takes):
            return ""
        return self.takes[episode]
