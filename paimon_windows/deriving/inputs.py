"""What a computation reads: a dataset with one window for each frame, and the files of the same version."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from .. import runtime
from ..cache.settings import Cache
from ..dataset.columns.decoders import Decode
from ..dataset.reader.member import FilledMember
from ..dataset.window_dataset import WindowDataset
from ..digests import digest
from ..errors import MissingFileError, TableError
from ..table.derived_columns import DerivedValues
from ..table.joined_tables import Tables
from ..table.joins import Join
from ..table.key_columns import EPISODE, FRAME
from ..table.paimon.data_files import MAX_THREADS
from ..table.source import Source
from ..table.storage.location import Location
from ..transforms.stages import Transform
from ..writing.commits.destination import Destination
from ..writing.commits.open_table import OpenTable, despite_expiry
from ..writing.edits.editing import require_editable

T = TypeVar("T")


def table_to_add_to(
    table: Any, catalog: Mapping[str, Any] | None, storage_options: Mapping[str, Any] | None
) -> OpenTable:
    """Refuses one whose commits would fail, before anything is computed."""
    opened = OpenTable.open(Destination.of(table, catalog, storage_options))
    require_editable(opened, remedy="Use a table that an import or an EpisodeWriter has made.")
    opened.require_exclusive()
    return opened


def source_of(table: Any, opened: OpenTable, where: str | None, episodes: Iterable[int] | None) -> Source:
    """`table` is the user's argument, which may be a `Source` with lookups."""
    joins: Sequence[Join] = ()
    if isinstance(table, Source):
        joins = table.joins
    return _latest(opened.destination.location, where, episodes, joins)


def _latest(
    location: Location, where: str | None, episodes: Iterable[int | str] | None, joins: Sequence[Join]
) -> Source:
    access: dict[str, Any] = {"storage_options": location.options}
    if location.in_catalog:
        access = {"catalog": location.options}
    return Source(location.name, where=where, episodes=episodes, join=joins, timeout=location.timeout, **access)


@dataclass(frozen=True)
class InputArguments:
    destination: Destination
    source: Source
    columns: list[str]
    decode: Mapping[str, Decode] | None
    transform: Transform = None

    def at_latest(self, where: str | None, episodes: Iterable[int | str] | None) -> InputArguments:
        return replace(self, source=_latest(self.source.location, where, episodes, self.source.joins))


def planned(given: InputArguments, plan: Callable[[Inputs], T]) -> tuple[Inputs, T]:
    """The inputs and what `plan` makes of them. They are of a later version if `expire` takes this one meanwhile."""

    def attempt(chosen: InputArguments) -> tuple[Inputs, T]:
        inputs = Inputs(chosen)
        return inputs, plan(inputs)

    with suppress(MissingFileError):
        return attempt(given)
    return despite_expiry(lambda: attempt(given.at_latest(given.source.where, given.source.episodes)))


class Inputs:
    """One version of what is read.

    Attributes:
        table: The same version as the dataset's, for its files.
        derived: As `DerivedValues.inputs`.
    """

    def __init__(self, given: InputArguments, allows_empty: bool = False):
        self._given = given
        self.source = given.source
        self.dataset = WindowDataset(
            self.source,
            columns=given.columns,
            frame_offsets=dict.fromkeys(given.columns, 0),
            gaps="split",
            decode=given.decode,
            transform=given.transform,
            cache=Cache(max_bytes=0),
            allow_empty=allows_empty,
        )
        self.reader = self.dataset._reader
        (self._member,) = self.reader.given
        assert self._member.tables is not None
        self.snapshot = self._member.tables.own
        self.table = OpenTable(given.destination, self.snapshot.paimon_table, self.snapshot.stored)
        self.derived = _derived_among(given.columns, self._member.tables)

    @property
    def is_empty(self) -> bool:
        return len(self._member) == 0

    @cached_property
    def member(self) -> FilledMember:
        """Each column finds its shape and dtype here, so that no two threads do."""
        member = self._member.filled()
        columns = list(member.columns.values())
        runtime.each(lambda column: column.frame_spec(), columns, MAX_THREADS, "Opening", 0, timed=False)
        return member

    def sequences(self) -> list[tuple[int, range]]:
        """The unbroken parts of episodes that are selected, in order, each with its episode and its frames."""
        if self.is_empty:
            return []
        index = self._member.filled().frames
        episodes = index.episodes[index.sequence_episode].tolist()
        starts = index.sequence_frame.tolist()
        stops = (index.sequence_frame + np.diff(index.sequence_bounds)).tolist()
        return list(zip(episodes, map(range, starts, stops), strict=True))

    @cached_property
    def _first_windows(self) -> dict[int, list[tuple[range, int]]]:
        """By episode, the frames of each of its sequences, and the window of the first of those."""
        found: dict[int, list[tuple[range, int]]] = {}
        window = 0
        for episode, frames in self.sequences():
            found.setdefault(episode, []).append((frames, window))
            window += len(frames)
        return found

    def windows_of(self, episode: int, frames: range) -> range | None:
        """None if this version lacks those frames."""
        for sequence, first_window in self._first_windows.get(episode, ()):
            if frames[0] in sequence and frames[-1] in sequence:
                start = first_window + frames.start - sequence.start
                return range(start, start + len(frames))
        return None

    def latest_from(self, episode: int, frame: int) -> Inputs:
        """For work that has been chosen already, so that it does not matter what `where=` would select today."""
        where = f"{EPISODE} > {episode} OR ({EPISODE} = {episode} AND {FRAME} >= {frame})"
        latest = Inputs(self._given.at_latest(where, episodes=None), allows_empty=True)
        for name in self._given.columns:
            if latest.derived.get(name) != self.derived.get(name):
                raise TableError(
                    f"The column {name!r} of {self.table} was replaced, and its values expired, while it was read.",
                    remedy="Make the call again with overwrite=True, and without where= and episodes=.",
                )
        return latest


def _derived_among(columns: Iterable[str], tables: Tables) -> dict[str, str]:
    digests = {}
    for name in columns:
        derivation = tables.derivation(name)
        if isinstance(derivation, DerivedValues):
            digests[name] = digest(derivation.description)
    return digests
