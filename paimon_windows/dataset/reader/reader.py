"""The reader: a dataset or a mixture at fixed versions, which turns the numbers of windows into a batch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice

import numpy as np

from ...cache.demands import Demands
from ...cache.store.hints import ReadHints
from ...device.buffers import Allocator
from ...plan.frames import bounds_of, containing
from ...plan.windows import UpcomingWindows
from ...table.holds import Holds
from ...table.joined_tables import Versions
from ...table.source import Source
from ...transforms.stages import Stage
from .batch import Batch
from .cache_requests import cache_requests
from .member import Member
from .mixture_batches import mixed_batch
from .mixture_checks import unlike_outputs
from .mixture_shares import Mixing
from .opening import member_at


@dataclass(frozen=True)
class Step:
    """One batch to read, as plain data. Only `windows` decides what it holds."""

    windows: np.ndarray
    upcoming: np.ndarray | None = None  # the windows from this step on
    is_urgent: bool = False


class Reader:
    """Windows are numbered through all members. An order adds a multiple of `len(reader)` to one that comes again.

    Attributes:
        given: All members, by dataset index.
        stages: The transform of each of those, which is not applied here.
        members: Those that have windows.
        dataset_indexes: The number of each of `members` among the `given` ones.
        quotas: The windows that each of `members` gives in an epoch.
        unlike: The names in a batch in which members agree only after their transforms, each with its column.
    """

    def __init__(self, given: Sequence[Member], stages: Sequence[Sequence[Stage]], mixing: Mixing | None = None):
        filled = {number: member.filled() for number, member in enumerate(given) if len(member)}
        self.given = given
        self.stages = stages
        self.mixing = mixing
        self.members = list(filled.values())
        self.dataset_indexes = list(filled)
        self.bounds = bounds_of(np.array([len(member) for member in self.members], np.int64))
        if mixing is None:
            self.quotas = [member.population.size for member in self.members]
            self.unlike = {}
        else:
            self.quotas = mixing.quotas(filled)
            self.unlike = unlike_outputs(filled, stages)
        self.epoch_length = sum(self.quotas)
        self.demands = Demands(partial(cache_requests, self.members))

        held = []
        for member in given:
            if member.tables is not None:
                held += member.tables.held
        self._holds = Holds(held)

    def __len__(self) -> int:
        return int(self.bounds[-1])

    def require_windows(self) -> None:
        """If an epoch would be empty, raises the error of a member that has no windows."""
        if self.epoch_length:
            return
        for member in self.given:
            member.filled()

    @property
    def versions(self) -> Versions:
        """Of all tables, member by member."""
        return tuple(chain.from_iterable(member.versions for member in self.given))

    @property
    def sources(self) -> list[Source | None]:
        """One for each of `versions`."""
        sources: list[Source | None] = []
        for member in self.given:
            if member.tables is None:
                sources.append(None)
            else:
                sources += member.tables.sources
        return sources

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
        members = []
        for member in self.given:
            own_versions = tuple(islice(rest, len(member.versions)))
            members.append(member_at(member, own_versions))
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
        owners = np.empty(len(step.windows), np.int64)
        parts = {}
        for number, slots, own_windows in self.divide(step.windows):
            dataset_index = self.dataset_indexes[number]
            owners[slots] = dataset_index
            parts[dataset_index] = self._read_member(number, own_windows, step, pool)
        return mixed_batch(parts, owners, self.members[0].spec, self.unlike, ReadHints(pool))

    def _read_member(self, number: int, windows: np.ndarray, step: Step, pool: Allocator | None) -> Batch:
        member = self.members[number]
        upcoming = None
        if step.upcoming is not None:
            upcoming = UpcomingWindows(member.windows, step.upcoming, int(self.bounds[number]), len(self))
        return member.window_reader.read(windows, ReadHints(pool, upcoming, step.is_urgent))
