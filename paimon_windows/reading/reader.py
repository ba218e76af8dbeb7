"""The reader: all that a loader needs of a dataset or a mixture, at fixed versions."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from .. import arguments, tasks
from ..cache.policy import Fate, Policy
from ..columns.base import to_numpy
from ..decode.options import EncodedImage
from ..device.buffers import Allocator
from ..device.copies import Batch
from ..plan.dealing import apportion
from ..plan.frames import Ranges, bounds_of, containing
from ..plan.mixing import MAX_EPOCH_LENGTH, Ingredient, MixedOrder
from ..plan.order import Grid, Order
from ..plan.orders import OrderKind
from ..plan.spec import DATASET_INDEX
from ..plan.windows import UpcomingWindows
from ..store.hints import Reading
from ..table.snapshot import MAX_THREADS, Split
from ..transforms.pipeline import Pipeline
from ..transforms.stages import Stage, TrainersStep
from .mixing import unlike_names
from ..cache.demands import Demands
from .member import Member
from ..selection.tables import Tables, Versions


@dataclass(frozen=True)
class Step:
    """One batch to read, as plain data. Only `windows` decides what it holds."""

    windows: np.ndarray
    policies: Sequence[Policy] | None = None  # one for each member
    upcoming: np.ndarray | None = None  # the windows from this step on
    is_urgent: bool = False


@dataclass(frozen=True)
class Mixing:
    weights: list[float] | None
    epoch_length: int | None


class Reader:
    """Windows are numbered through all members. An order adds a multiple of `len(reader)` to one that comes again.

    `members` are those of the `given` ones that have windows, and `dataset_indexes` their numbers among these.
    """

    def __init__(self, given: Sequence[Member], stages: Sequence[Sequence[Stage]], mixing: Mixing | None = None):
        self.given = given
        self.stages = stages
        self.dataset_indexes = [number for number, member in enumerate(given) if len(member)]
        self.members = [given[number].filled() for number in self.dataset_indexes]
        self.is_mixture = mixing is not None
        self.demands = Demands(self.members)
        self.unlike: frozenset[str] = frozenset()  # the keys that agree only after the transforms
        self._mixing = mixing
        self._bounds = bounds_of(np.array([len(member) for member in self.members], np.int64))
        self._quotas = [member.population.size for member in self.members]
        if mixing is not None:
            self._quotas = self._apportioned(mixing)
            self.unlike = unlike_names(dict(zip(self.dataset_indexes, self.members, strict=True)), stages)
        self.epoch_length = sum(self._quotas)

    def _apportioned(self, mixing: Mixing) -> list[int]:
        weights = self._quotas if mixing.weights is None else [mixing.weights[n] for n in self.dataset_indexes]
        if not any(weights):
            return [0] * len(weights)
        length = mixing.epoch_length or sum(self._quotas)
        return apportion(weights, arguments.integer("A mixture's epoch_length", length, 1, MAX_EPOCH_LENGTH))

    def __len__(self) -> int:
        return int(self._bounds[-1])

    def require_windows(self) -> None:
        """If an epoch would be empty, raises the error of a member that has no windows."""
        for member in () if self.epoch_length else self.given:
            member.filled()

    @property
    def has_frames(self) -> bool:
        return any(member.has_frames for member in self.members)

    @property
    def stored_images(self) -> float:
        """About how many images or frames of video an epoch reads from tables."""
        return sum(
            quota * len(set(member.spec.offsets[name]))
            for member, quota in zip(self.members, self._quotas, strict=True)
            for name, options in member.decoders.items()
            if member.tables is not None and isinstance(options, EncodedImage)
        )

    @cached_property
    def has_workers_steps(self) -> bool:
        return any(stage.is_in_workers for stages in self.stages for stage in stages)

    @cached_property
    def gives_tensors_to_workers_steps(self) -> bool:
        columns = {stage.column for stages in self.stages for stage in stages if stage.is_in_workers}
        return None in columns or any(
            column.is_tensor for member in self.members for name, column in member.columns.items() if name in columns
        )

    @property
    def versions(self) -> Versions:
        """Of all tables, member by member."""
        return tuple(version for member in self.given for version in member.versions)

    def _of_members(self, versions: Versions) -> list[Versions]:
        bounds = bounds_of(np.array([len(member.versions) for member in self.given])).tolist()
        return [versions[start:stop] for start, stop in pairwise(bounds)]

    def at(self, versions: Versions) -> Reader:
        if self.versions == versions:
            return self
        members = [member.at(each) for member, each in zip(self.given, self._of_members(versions), strict=True)]
        return Reader(members, self.stages, self._mixing)

    def _ask_tables(self, ask: Callable[[int, Tables], Versions]) -> Versions:
        answers = [m.versions if m.tables is None else ask(number, m.tables) for number, m in enumerate(self.given)]
        return tuple(version for answer in answers for version in answer)

    def common_versions(self, proposed: Sequence[Versions]) -> Versions:
        """The versions to go on with, when ranks have opened those."""
        by_rank = [self._of_members(each) for each in proposed]
        return self._ask_tables(lambda number, tables: tables.common_versions([each[number] for each in by_rank]))

    def newest_versions(self) -> Versions:
        return self._ask_tables(lambda _, tables: tables.newest_versions())

    def keep_versions(self) -> None:
        """Tags those whose source has a pin."""
        for tables in filter(None, (member.tables for member in self.given)):
            tables.keep_versions()

    def content(self) -> list[str]:
        return [member.content() for member in self.given]

    def alone(self, member: int) -> Reader:
        return Reader([self.given[member]], [self.stages[member]])

    def for_workers(self, with_built_ins: bool) -> Reader:
        """For another process. Steps that stay with the trainer, and may hold its model, become place holders."""
        twin, holders = copy.copy(self), defaultdict[int, Any](TrainersStep)
        twin.stages = [
            [
                stage
                if stage.is_in_workers or (stage.is_built_in and with_built_ins)
                else replace(stage, function=holders[id(stage.function)])
                for stage in stages
            ]
            for stages in self.stages
        ]
        return twin

    def pipeline(self) -> Pipeline:
        return Pipeline(self.stages, self.unlike)

    def identity(self) -> dict[str, Any]:
        """All that a checkpoint must match, apart from the versions."""
        quotas = dict(zip(self.dataset_indexes, self._quotas, strict=True))
        return {
            "members": [member.identity() for member in self.given],
            "quotas": [quotas.get(number, 0) for number in range(len(self.given))] if self.is_mixture else None,
        }

    def order(self, kind: OrderKind, grid: Grid, key: int | None) -> Order:
        if not self.is_mixture:
            return kind.order(self.members[0].population, len(self), grid, key)
        populations = [
            replace(member.population, share=quota / self.epoch_length)
            for member, quota in zip(self.members, self._quotas, strict=True)
        ]
        ingredients = [
            Ingredient(
                len(each.index), each.size, each.picks.copies if each.picks else 1, partial(kind.order, each, len(self))
            )
            for each in populations
        ]
        return MixedOrder(ingredients, self._quotas, grid, key)

    def probe(self) -> None:
        """Finds the shape and dtype of every column, so that no worker has to."""
        forms = [column.form for member in self.members for column in member.columns.values()]
        tasks.each(lambda form: form(), forms, MAX_THREADS, "Opening", 0, timed=False)

    @cached_property
    def _unscheduled(self) -> Sequence[Policy]:
        return self.demands.policies(None)

    def reading(self, member: int, column: str) -> Reading:
        """For reading a column outside any loader."""
        return Reading(self._unscheduled[member]) if column in self.members[member].decoders else Reading()

    def _divide(self, windows: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """For each member with any of `windows`: its number, their slots, and its own numbers for them."""
        windows = windows % len(self)
        owners = containing(self._bounds, windows)
        for member in np.unique(owners).tolist():
            slots = np.flatnonzero(owners == member)
            yield member, slots, windows[slots] - self._bounds[member]

    def _read_member(self, number: int, windows: np.ndarray, step: Step, pool: Allocator | None) -> Batch:
        member, upcoming = self.members[number], None
        if step.upcoming is not None:
            upcoming = UpcomingWindows(member.windows, step.upcoming, int(self._bounds[number]), len(self))
        return member.read(
            windows, Reading((step.policies or self._unscheduled)[number], pool, upcoming, step.is_urgent)
        )

    def read(self, step: Step, pool: Allocator | None = None) -> Batch:
        """In a mixture, what is `unlike` stays apart: under `(dataset index, name)`, for that member's windows."""
        if not self.is_mixture:
            return self._read_member(0, step.windows % len(self), step, pool)
        count = len(step.windows)
        batch: dict[Any, Any] = {}
        owners = np.empty(count, np.int64)
        for member, slots, own in self._divide(step.windows):
            owners[slots] = self.dataset_indexes[member]
            for name, values in self._read_member(member, own, step, pool).items():
                if name in self.unlike:
                    batch[self.dataset_indexes[member], name] = values
                elif isinstance(values, list):
                    for slot, value in zip(slots.tolist(), values, strict=True):
                        batch.setdefault(name, [None] * count)[slot] = value
                else:
                    if name not in batch:
                        batch[name] = _room_for(values, count, Reading(pool=pool))
                    to_numpy(batch[name])[slots] = to_numpy(values)
        # In the first member's order, whichever member came first in this batch.
        shared = [name for name in self.members[0].names if name not in self.unlike]
        return {**dict.fromkeys(shared), **batch, DATASET_INDEX: torch.from_numpy(owners)}

    def keys(self, windows: np.ndarray) -> list[list[Any]]:
        """The values that a batch of those windows has under each of its keys. It reads no column."""
        keys = np.empty((len(self.members[0].spec.keys), len(windows)), object)
        for member, slots, own in self._divide(windows):
            index = self.members[member].windows
            for row, values in zip(keys, index.keys(index.anchors(own)), strict=False):
                row[slots] = values.tolist()
        return list(keys.tolist())

    def splits(self, windows: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """For each member with any of `windows`: its number, their anchors' splits, and all splits that they read."""
        for member, _, own in self._divide(windows):
            yield member, *self.members[member].windows.splits(own)

    @property
    def split_count(self) -> int:
        return sum(len(member.frames.split_bounds) - 1 for member in self.members)

    def split_counts(self, windows: Ranges) -> dict[int, int]:
        """For a single dataset: the splits that those windows read, and how many are anchored in each."""
        return self.members[0].windows.split_counts(windows)

    def describe(self, member: int, split: int) -> tuple[Split | None, int]:
        return self.members[member].describe(split)

    def prefetch(self, windows: np.ndarray, part: int, parts: int, policies: Sequence[Policy]) -> None:
        """Brings what `windows` need into the cache, from the splits whose number leaves that `part` of `parts`."""
        for number, _, own in self._divide(windows):
            _, splits = self.members[number].windows.splits(own)
            self.members[number].prefetch(own, splits[splits % parts == part].tolist(), policies[number])

    def by_member(self, windows: Ranges) -> list[Ranges]:
        """Each member's part of those windows, in its own numbers."""
        owners, (start, stop) = windows.cut(self._bounds)
        return [
            Ranges(start[owners == n] - first, stop[owners == n] - first) for n, first in enumerate(self._bounds[:-1])
        ]

    def close_entries(self, names: set[str], still_open: Ranges, policies: Sequence[Policy]) -> set[str]:
        """Deletes those entries of decoded frames that no open window reads, and returns the others."""
        names = {name for name in names if all(policy.fate(name) is not Fate.KEPT for policy in policies)}
        needed: set[str] = set()
        for member, windows in zip(self.members, self.by_member(still_open), strict=True):
            needed |= member.frame_entries(windows)
        for disk in {member.disk.root: member.disk for member in self.members if member.disk}.values():
            disk.remove(names - needed)
        return names & needed


def _room_for(values: torch.Tensor, count: int, reading: Reading) -> torch.Tensor:
    """An empty batch of `count` samples, in the memory format of `values`."""
    array = to_numpy(values)
    axes = [0, *sorted(range(1, array.ndim), key=lambda axis: -array.strides[axis])]
    room = reading.allocate((count, *(array.shape[axis] for axis in axes[1:])), array.dtype)
    return torch.from_numpy(room.transpose(np.argsort(axes))).view(values.dtype)
