"""What this library's writers note on each snapshot of a table of frames, so that the next one need not scan it."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from .info import MIGRATED_AT, info_in
from .paimon.types import PaimonSnapshot
from .versions import Version, fingerprint

# Snapshot properties. Another format gets another name, and is then like another program's snapshot.
_TOTALS = "paimon-windows.notes-1"
_CHANGES = "paimon-windows.changes-1"
_DIGESTS = "paimon-windows.digests-1"
_WRITERS = "paimon-windows.writers"
_SHOWN_SNAPSHOT = "paimon-windows.frames"
_SHOWN_STAMPS = "paimon-windows.stamps-1"
# pypaimon's LeRobot writer takes its next numbers from the companions, which lag behind our appends and deletions.
# It refuses a snapshot that has an unknown property with this prefix, and so never gives a number out twice.
_STOPS_PYPAIMONS_WRITER = "pypaimon.lerobot.changed-by"

_MOST_WRITERS = 64


@dataclass(frozen=True)
class Stamps:
    """Tells without reading whether two versions have the same rows, and the same values in a column.

    A stamp is an arbitrary text, which every change replaces. Compaction and expiry replace none.
    """

    rows: str = ""  # of the last append or deletion, or of the last commit of another program
    labels: Mapping[str, str] = field(default_factory=dict)  # of the last label of each column that has had one

    def relabelled_since(self, earlier: Stamps) -> set[str]:
        columns = {*self.labels, *earlier.labels}
        return {column for column in columns if self.labels.get(column) != earlier.labels.get(column)}


@dataclass(frozen=True)
class Changes:
    """What the companions need in order to follow the frames, however many commits later."""

    stamps: Stamps = Stamps()
    earlier_rows: str | None = None  # the stamp of the rows before our last append or deletion
    # The statistics of all pictures that were ever appended, by column. None if only the companion has them.
    pictures: Mapping[str, Any] | None = None
    staged: tuple[str, ...] = ()  # the ids of the staged episodes that this very commit has added


@dataclass(frozen=True)
class Notes:
    # The table after the commit.
    next_episode: int = 0
    next_index: int = 0
    episodes: int = 0
    frames: int = 0
    unindexed: int = 0  # how many of the last rows have no B-tree of `index` yet
    tasks: Version | None = None  # of the companion that has the instructions
    # The commit itself.
    action: str = ""  # "append", "label", "derive", "drop", "delete", "compact" or "expire"
    spans: list[list[int]] = field(default_factory=list)  # of its episodes, each as a start and a stop
    columns: list[str] = field(default_factory=list)  # those that it has set or dropped
    changes: Changes = Changes()
    digests: str | None = None  # by which an append knows the episodes: see `writing/identity/ledger.py`

    @classmethod
    def of(cls, snapshot: PaimonSnapshot | None) -> Notes | None:
        """None if there is no snapshot, or if another program has made it."""
        if snapshot is None or not writers_of(snapshot):
            return None
        properties = snapshot.properties or {}
        if _TOTALS not in properties:
            return None

        totals = json.loads(properties[_TOTALS])
        totals["digests"] = properties.get(_DIGESTS)
        if totals["tasks"] is not None:
            totals["tasks"] = Version(**totals["tasks"])
        if _CHANGES not in properties:
            return cls(**totals, changes=Changes(stamps_without_notes(snapshot)))

        changes = json.loads(properties[_CHANGES])
        changes["stamps"] = Stamps(**changes["stamps"])
        changes["staged"] = tuple(changes["staged"])
        return cls(**totals, changes=Changes(**changes))

    @property
    def properties(self) -> dict[str, str]:
        totals = asdict(self)
        changes = totals.pop("changes")
        digests = totals.pop("digests")
        properties = {_TOTALS: _compact_json(totals), _CHANGES: _compact_json(changes)}
        if digests is not None:
            properties[_DIGESTS] = digests
        if self.changes.earlier_rows is not None:
            properties[_STOPS_PYPAIMONS_WRITER] = "paimon-windows"
        return properties

    @property
    def touched(self) -> set[int]:
        episodes: set[int] = set()
        for start, stop in self.spans:
            episodes.update(range(start, stop))
        return episodes

    def after(self, action: str, touched: Iterable[int] = (), columns: Iterable[str] = (), **fields: Any) -> Notes:
        """The notes of the next commit, which has other values in those `fields`."""
        fields.setdefault("changes", replace(self.changes, staged=()))
        return replace(self, action=action, spans=spans_of(touched), columns=list(columns), **fields)


def stamps_without_notes(snapshot: PaimonSnapshot) -> Stamps:
    """Whoever notes no stamps may have changed anything, so each such snapshot counts as having other rows."""
    return Stamps(fingerprint(snapshot))


@dataclass(frozen=True)
class Shown:
    """Which version of the frames a companion shows. It is noted on the companion's snapshot."""

    snapshot_id: int
    fingerprint: str
    stamps: Stamps
    is_by_earlier_release: bool = False

    @classmethod
    def of(cls, properties: Mapping[str, str]) -> Shown | None:
        """None if another program has written the companion."""
        if _SHOWN_SNAPSHOT not in properties:
            return None
        snapshot_id, frames_fingerprint = properties[_SHOWN_SNAPSHOT].split()
        stamps = Stamps(frames_fingerprint)
        if _SHOWN_STAMPS in properties:
            stamps = Stamps(**json.loads(properties[_SHOWN_STAMPS]))
        return cls(int(snapshot_id), frames_fingerprint, stamps, _SHOWN_STAMPS not in properties)

    def may_omit_episodes(self, frames_options: Mapping[str, str]) -> bool:
        """An earlier release adds its own pictures to the statistics, and takes ours for being in there already."""
        if not self.is_by_earlier_release or info_in(frames_options) is None:
            return False
        return self.snapshot_id > int(frames_options.get(MIGRATED_AT, 0))

    @property
    def properties(self) -> dict[str, str]:
        return {
            _SHOWN_SNAPSHOT: f"{self.snapshot_id} {self.fingerprint}",
            _SHOWN_STAMPS: _compact_json(asdict(self.stamps)),
        }


def _compact_json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def writers_of(snapshot: PaimonSnapshot | None) -> list[str]:
    """The `commit_user` of this snapshot and of those before it, the latest first. Empty if another program made it.

    Java copies the properties of the last snapshot into some of its own, where they name the wrong writer first.
    """
    if snapshot is None:
        return []
    properties = snapshot.properties or {}
    writers = properties.get(_WRITERS, "").split()
    if writers[:1] != [snapshot.commit_user]:
        return []
    return writers


def naming_writer(user: str, last: PaimonSnapshot | None) -> dict[str, str]:
    """The property that `writers_of` reads, for the snapshot after `last`."""
    writers = [user, *writers_of(last)]
    return {_WRITERS: " ".join(writers[:_MOST_WRITERS])}


def without_notes(properties: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in properties.items() if name not in (_TOTALS, _CHANGES, _DIGESTS)}


def spans_of(episodes: Iterable[int]) -> list[list[int]]:
    """Each run of consecutive numbers, as its start and its stop."""
    numbers = np.unique(np.fromiter(episodes, np.int64))
    gaps = np.flatnonzero(np.diff(numbers) > 1) + 1
    return [[int(run[0]), int(run[-1]) + 1] for run in np.split(numbers, gaps) if len(run)]


def spelled(episodes: Iterable[int], most: int = 12) -> str:
    """As `--episodes` takes them."""
    parts = []
    for start, stop in spans_of(episodes):
        if stop - start == 1:
            parts.append(str(start))
        else:
            parts.append(f"{start}..{stop - 1}")
    text = ",".join(parts[:most])
    if len(parts) > most:
        text += " and more"
    return text
