"""The reader: a dataset or a mixture at fixed versions, which turns the numbers of windows into a batch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np

from ...cache.demands import Demands
from ...cache.store.hints import ReadHints
from ...plan.frames import bounds_of, containing
from ...plan.windows import UpcomingWindows
from ...runtime.device.buffers import Allocator
from ...table.holds import Holds
from ...table.joined_tables import Versions
from ...table.source import Source
from ...transforms.stages import Stage
from .batch import Batch
from .cache_requests import cache_requests
from .member import Member
from .mixing import Mixing, mixed, unlike_outputs
from .opening import member_at


@dataclass(frozen=True)
class Step:
    """One batch to read, as plain data. Only `windows` decides what it holds."""

    windows: np.ndarray
    upcoming: np.ndarray | None = None  # the windows from this step on
    is_urgent: bool = False


class Reader:
    """Windows are numbered through all members. An order adds a multiple of `len(reader)` to one that comes again.

    `members` are those of the `given` ones that have windows, and `dataset_indexes` their numbers among these.
    `stages` has the transform of each given one, which is not applied here.
    """

    def __init__(self, given: Sequence[Member], stages: Sequence[Sequence[Stage]], mixing: Mixing | None = None):
        filled = {number: member.filled() for number, member in enumerate(given) if len(member)}
        self.given = given
        self.stages = stages
        self.mixing = mixing
        self.dataset_indexes, self.members = list(filled), list(filled.values())
        self.bounds = bounds_of(np.array([len(member) for member in self.members], np.int64))
        self.quotas = mixing.quotas(filled) if mixing else [member.population.size for member in self.members]
        self.epoch_length = sum(self.quotas)
        self.unlike = unlike_outputs(filled, stages) if mixing else {}  # which agree only after the transforms
        self.demands = Demands(partial(cache_requests, self.members))
        self._holds = Holds([held for member in given if member.tables for held in member.tables.held])

    def __len__(self) -> int:
        return int(self.bounds[-1])

    def require_windows(self) -> None:
        """If an epoch would be empty, raises the error of a member that has no windows."""
        for member in () if self.epoch_length else self.given:
            member.filled()

    @property
    def versions(self) -> Versions:
        """Of all tables, member by member."""
        return tuple(version for member in self.given for version in member.versions)

    @property
    def sources(self) -> list[Source | None]:
        """One for each of `versions`."""
        return [source for member in self.given for source in (member.tables.sources if member.tables else [None])]

    def hold(self) -> None:
        """Keeps `versions` from expiring, for a state that names them. It never fails, and is free once it is done."""
        self._holds.take()

    def renew_holds(self) -> None:
        """Keeps the holds on `versions` from lapsing. It is cheap enough for every step."""
        self._holds.renew()

    def at(self, versions: Versions) -> Reader:
        if self.versions == versions:
            return self
        rest = iter(versions)
        members = [member_at(member, tuple(islice(rest, len(member.versions)))) for member in self.given]
        return Reader(members, self.stages, self.mixing)

    def divide(self, windows: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """For each member with any of `windows`: its number, their slots, and its own numbers for them."""
        windows = windows % len(self)
        owners = containing(self.bounds, windows)
        for member in np.unique(owners).tolist():
            slots = np.flatnonzero(owners == member)
            yield member, slots, windows[slots] - self.bounds[member]

    def read(self, step: Step, pool: Allocator | None = None) -> Batch:
        if self.mixing is None:
            return self._read_member(0, step.windows % len(self), step, pool)
        owners, parts = np.empty(len(step.windows), np.int64), {}
        for member, slots, own in self.divide(step.windows):
            owners[slots] = number = self.dataset_indexes[member]
            parts[number] = self._read_member(member, own, step, pool)
        return mixed(parts, owners, self.members[0], self.unlike, ReadHints(pool))

    def _read_member(self, number: int, windows: np.ndarray, step: Step, pool: Allocator | None) -> Batch:
        member, upcoming = self.members[number], None
        if step.upcoming is not None:
            upcoming = UpcomingWindows(member.windows, step.upcoming, int(self.bounds[number]), len(self))
        return member.read(windows, ReadHints(pool, upcoming, step.is_urgent))
