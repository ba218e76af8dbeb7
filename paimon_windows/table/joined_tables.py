"""A dataset's tables, each at one version: its own, then the joined ones. And which column comes from which."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa

from .. import arguments
from ..digests import digest
from ..errors import ArgumentError
from . import filter_syntax
from .holds import HeldVersion
from .join_keys import are_comparable, can_be_key
from .joins import Join
from .lerobot import TASK, task_join, tasks_at
from .metadata import Metadata
from .snapshot import Snapshot
from .source import Source
from .versions import Version

Versions = tuple[Version | None, ...]


@dataclass(frozen=True)
class Tables:
    source: Source
    joins: Sequence[Join]
    snapshots: Sequence[Snapshot]

    @classmethod
    def open(cls, source: Source, named: Collection[Any], filter_texts: Sequence[str | None]) -> Tables:
        """`named` are the columns that the dataset's arguments name, beside those in its filters."""
        joins = source.joins
        others = [join.source.open([*join.on, *(join.columns or ())], [join.source.where]) for join in joins]
        joined = [join.name_of(name) for join, each in zip(joins, others, strict=True) for name in _taken(join, each)]
        own = source.open([name for name in named if name not in joined], filter_texts)
        wants_task = TASK in named or any(filter_syntax.mentions(text, TASK) for text in filter_texts)
        # With a joined column of that name too, which `joined` then refuses.
        if (wants_task or TASK in joined) and TASK not in own.column_names and (tasks := task_join(source, own)):
            joins, others = [tasks, *joins], [tasks_at(tasks.source, own) or tasks.source.open(), *others]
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
        snapshots: list[Snapshot] = []
        for source, snapshot, version in zip(self.sources, self.snapshots, versions, strict=True):
            is_tasks = len(snapshots) == 1 and len(self.joins) > len(self.source.joins)
            if is_tasks and (noted := tasks_at(source, snapshots[0], snapshot)):
                snapshots.append(noted)
            else:
                snapshots.append(snapshot if version in (None, snapshot.version) else source.open_version(version))
        return Tables(self.source, self.joins, snapshots)

    @cached_property
    def joined(self) -> dict[str, tuple[int, str]]:
        """For each joined column: the number of its join, and its name in that table."""
        found: dict[str, tuple[int, str]] = {}
        for number, (join, snapshot) in enumerate(zip(self.joins, self.snapshots[1:], strict=True)):
            lookups = [name for name, (earlier, _) in found.items() if self.joins[earlier].time_key is None]
            for key in join.on:
                arguments.require_column(f"The join of {snapshot.location}: on", key, snapshot.column_names)
                arguments.require_column(
                    f"The join to {self.own.location}: on", key, [*self.own.column_names, *lookups]
                )
                self._require_comparable(key, snapshot, self._type_among(key, found))
            for argument, names in (("columns", join.columns or ()), ("time_key", filter(None, [join.time_key]))):
                for name in names:
                    arguments.require_column(
                        f"The join of {snapshot.location}: {argument}", name, snapshot.column_names
                    )
            for name in _taken(join, snapshot):
                if (new := join.name_of(name)) in (*self.own.column_names, *found):
                    other = self.snapshots[1 + found[new][0]] if new in found else self.own
                    raise ArgumentError(
                        f"The column {new!r} of {snapshot.location} clashes with one of {other.location}.",
                        remedy="Give its Join a prefix=, or leave the column out of the Join's columns=.",
                    )
                found[new] = number, name
        return found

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
        return [name for name, (number, _) in self.joined.items() if self.joins[number].time_key is not None]

    @property
    def filterable(self) -> list[str]:
        """The columns that have one value for each frame."""
        streamed = self.streamed
        return [*self.own.column_names, *(name for name in self.joined if name not in streamed)]

    def _type_among(self, name: str, joined: dict[str, tuple[int, str]]) -> pa.DataType:
        number, stored = joined.get(name, (-1, name))
        return self.snapshots[1 + number].arrow_type(stored)

    def type_of(self, name: str) -> pa.DataType:
        return self._type_among(name, self.joined)

    def component_names(self, name: str) -> list[str]:
        number, stored = self.joined.get(name, (-1, name))
        metadata = self.metadata if number < 0 else Metadata(self.joins[number].source, self.snapshots[1 + number])
        return metadata.component_names(stored) or self.metadata.component_names(name)  # the latter for a bag's topics

    def is_video(self, name: str) -> bool:
        number, stored = self.joined.get(name, (-1, name))
        return stored in self.snapshots[1 + number].videos


def _taken(join: Join, snapshot: Snapshot) -> Sequence[str]:
    return join.columns or [name for name in snapshot.column_names if name not in (*join.on, join.time_key)]


def selection_identity(source: Source, where: Any, snapshot: Snapshot) -> dict[str, Any]:
    """What selects a table's rows, for a checkpoint."""
    episodes = source.episodes
    return {
        "where": where and where.abridged(),
        "episodes": episodes and (list(episodes) if len(episodes) <= 8 else f"{len(episodes)} keys {digest(episodes)}"),
        "restrictions": snapshot.restrictions and digest(snapshot.restrictions),
    }
