"""A dataset's tables, each at one version: its own, then the joined ones. And which column comes from which."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa

from .. import arguments
from ..digests import digest
from ..errors import ArgumentError
from . import filter_syntax
from .derived_columns import Derivation
from .filters import Filter
from .holds import HeldVersion
from .join_keys import are_comparable, can_be_key
from .joins import Join
from .lerobot import TASK, task_join, tasks_at
from .metadata import Metadata
from .snapshot import Snapshot
from .source import Source
from .versions import Version

Versions = tuple[Version | None, ...]

_MOST_EPISODES_LISTED = 8  # in a checkpoint, which has a digest of more


class JoinedName(NamedTuple):
    """Where a joined column comes from."""

    join: int  # the number of its join
    stored: str  # its name in that table


@dataclass(frozen=True)
class Tables:
    """`snapshots` has the source's own, and then one for each of `joins`. The join to the tasks is the first."""

    source: Source
    joins: Sequence[Join]
    snapshots: Sequence[Snapshot]

    @classmethod
    def open(cls, source: Source, named: Collection[object], filter_texts: Sequence[str | None]) -> Tables:
        """`named` are the columns that the dataset's arguments name, beside those in its filters."""
        joins = list(source.joins)
        others = []
        joined_names: list[str] = []
        for join in joins:
            snapshot = join.source.open([*join.on, *(join.columns or ())], [join.source.where])
            others.append(snapshot)
            joined_names += map(join.name_of, _taken(join, snapshot))
        own = source.open([name for name in named if name not in joined_names], filter_texts)

        wants_task = TASK in named or any(filter_syntax.mentions(text, TASK) for text in filter_texts)
        # If a join brings a column of that name, the tasks are joined too, so that `joined` refuses the clash.
        if (wants_task or TASK in joined_names) and TASK not in own.column_names:
            tasks = task_join(source, own)
            if tasks is not None:
                joins.insert(0, tasks)
                others.insert(0, tasks_at(tasks.source, own) or tasks.source.open())
        return cls(source, joins, [own, *others])

    @property
    def own(self) -> Snapshot:
        return self.snapshots[0]

    @cached_property
    def metadata(self) -> Metadata:
        return Metadata(self.source, self.own)

    @property
    def sources(self) -> list[Source]:
        return [self.source, *(join.source for join in self.joins)]

    @property
    def versions(self) -> Versions:
        return tuple(snapshot.version for snapshot in self.snapshots)

    @property
    def held(self) -> list[HeldVersion]:
        """The versions that a checkpoint holds. `pin=False` covers a table's joins and its tasks too."""
        if not self.source.may_hold:
            return []
        pairs = zip(self.sources, self.snapshots, strict=True)
        return [HeldVersion(snapshot, source.pin or source.tag) for source, snapshot in pairs if source.may_hold]

    def at(self, versions: Versions) -> Tables:
        """The same tables at other versions. None leaves one as it is."""
        joins_tasks = len(self.joins) > len(self.source.joins)
        snapshots: list[Snapshot] = []
        for source, current, version in zip(self.sources, self.snapshots, versions, strict=True):
            noted = None
            if joins_tasks and len(snapshots) == 1:  # the frames' snapshot says which version of the tasks is theirs
                noted = tasks_at(source, snapshots[0], current)
            if noted is not None:
                snapshots.append(noted)
            elif version is None or version == current.version:
                snapshots.append(current)
            else:
                snapshots.append(source.open_version(version))
        return Tables(self.source, self.joins, snapshots)

    @cached_property
    def joined(self) -> dict[str, JoinedName]:
        """By the names that a dataset has for them. The first use checks the joins."""
        found: dict[str, JoinedName] = {}
        for number, (join, snapshot) in enumerate(zip(self.joins, self.snapshots[1:], strict=True)):
            self._require_keys(join, snapshot, found)
            _require_columns(join, snapshot)
            for stored in _taken(join, snapshot):
                name = join.name_of(stored)
                if name in found or name in self.own.column_names:
                    other, _ = self._place_among(name, found)
                    raise ArgumentError(
                        f"The column {name!r} of {snapshot.location} clashes with one of {other.location}.",
                        remedy="Give its Join a prefix=, or leave the column out of the Join's columns=.",
                    )
                found[name] = JoinedName(number, stored)
        return found

    def _require_keys(self, join: Join, snapshot: Snapshot, earlier: Mapping[str, JoinedName]) -> None:
        """On our side, a key is a column of the table itself or of an earlier lookup."""
        looked_up = [name for name, origin in earlier.items() if self.joins[origin.join].time_key is None]
        for key in join.on:
            arguments.require_column(f"The join of {snapshot.location}: on", key, snapshot.column_names)
            arguments.require_column(f"The join to {self.own.location}: on", key, [*self.own.column_names, *looked_up])
            our_table, stored = self._place_among(key, earlier)
            self._require_comparable(key, snapshot, our_table.arrow_type(stored))

    def _require_comparable(self, key: str, snapshot: Snapshot, ours: pa.DataType) -> None:
        theirs = snapshot.arrow_type(key)
        if not are_comparable(ours, theirs):
            raise ArgumentError(
                f"The key {key!r} has the type {ours} in {self.own.location} and {theirs} in {snapshot.location}, and "
                "those do not match.",
                remedy="Store it with one type in both.",
            )
        if not can_be_key(theirs):
            raise ArgumentError(
                f"The key {key!r} of {snapshot.location} has the type {theirs}.",
                remedy="Join on integers, strings or dates, and match times through time_key=.",
            )

    @property
    def streamed(self) -> list[str]:
        return [name for name, origin in self.joined.items() if self.joins[origin.join].time_key is not None]

    @property
    def filterable(self) -> list[str]:
        """The columns that have one value for each frame."""
        streamed = self.streamed
        return [*self.own.column_names, *(name for name in self.joined if name not in streamed)]

    def _place_among(self, name: str, joined: Mapping[str, JoinedName]) -> tuple[Snapshot, str]:
        """The table that has a column, and its name there."""
        if name not in joined:
            return self.own, name
        origin = joined[name]
        return self.snapshots[1 + origin.join], origin.stored

    def type_of(self, name: str) -> pa.DataType:
        snapshot, stored = self._place_among(name, self.joined)
        return snapshot.arrow_type(stored)

    def is_video(self, name: str) -> bool:
        snapshot, stored = self._place_among(name, self.joined)
        return stored in snapshot.videos

    def derivation(self, name: str) -> Derivation | None:
        snapshot, stored = self._place_among(name, self.joined)
        return snapshot.derivations.get(stored)

    def is_derived(self, name: str) -> bool:
        return self.derivation(name) is not None

    def component_names(self, name: str) -> list[str]:
        if name in self.joined:
            number, stored = self.joined[name]
            names = Metadata(self.joins[number].source, self.snapshots[1 + number]).component_names(stored)
            if names:
                return names
        return self.metadata.component_names(name)  # which also has those of a bag's topics


def _taken(join: Join, snapshot: Snapshot) -> Sequence[str]:
    """The columns that a join brings, by their names in its table."""
    return join.columns or [name for name in snapshot.column_names if name not in (*join.on, join.time_key)]


def _require_columns(join: Join, snapshot: Snapshot) -> None:
    for name in join.columns or ():
        arguments.require_column(f"The join of {snapshot.location}: columns", name, snapshot.column_names)
    if join.time_key:
        arguments.require_column(f"The join of {snapshot.location}: time_key", join.time_key, snapshot.column_names)


def selection_identity(source: Source, where: Filter | None, snapshot: Snapshot) -> dict[str, object]:
    """What selects a table's rows, for a checkpoint."""
    identity: dict[str, object] = {"where": None, "episodes": None, "restrictions": None}
    if where is not None:
        identity["where"] = where.abridged()
    if source.episodes is not None:
        if len(source.episodes) <= _MOST_EPISODES_LISTED:
            identity["episodes"] = list(source.episodes)
        else:
            identity["episodes"] = f"{len(source.episodes)} keys {digest(source.episodes)}"
    if snapshot.restrictions is not None:
        identity["restrictions"] = digest(snapshot.restrictions)
    return identity
