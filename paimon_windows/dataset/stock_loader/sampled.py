"""How a `WindowSampler` gets its snapshot and its random draws through a stock `DataLoader`.

    sampler --SampledIndex--> dataset --Sample--> collate_fn --batch--> to_device

Both ride along on the values. A wrapper such as `Subset` makes plain indices of the first, and a `collate_fn` or a
trainer's copy to the device makes a plain dict of the second, so each also has a way to be found again.
"""

from __future__ import annotations

import itertools
import warnings
import weakref
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ...errors import CheckpointMismatch, PaimonWindowsWarning
from ...plan.spec import FILLER
from ...table.joined_tables import Versions
from ...transforms.randomness import Draws
from ..reader.reader import Reader
from .samples import Sample, listed

_STEPS_AHEAD = 1024  # more than any DataLoader reads ahead


@dataclass(frozen=True)
class Origin:
    """What a `WindowSampler` knows about the batch that an index belongs to."""

    members: tuple[str, ...]  # the tokens of those of the sampler's dataset
    opened: Versions  # that dataset's, which a loaded state does not change
    versions: Versions
    is_resumed: bool
    draws: Draws
    has_filler: bool


class SampledIndex(int):
    """An index from a `WindowSampler`. It tells a worker's copy of the dataset which snapshot to read."""

    origin: Origin
    slot: int


def mark_sampled(values: dict[str, Any], index: SampledIndex) -> Sample:
    origin, sample = index.origin, values if isinstance(values, Sample) else Sample(values)
    sample[FILLER] = origin.has_filler and index.slot == len(origin.draws.windows) - 1
    sample.draws = origin.draws
    return sample


def are_sampled(indices: Any) -> bool:
    return isinstance(indices, list) and bool(indices) and all(isinstance(each, SampledIndex) for each in indices)


def tokens_of(reader: Reader) -> tuple[str, ...]:
    return tuple(member.token for member in reader.given)


def versions_under(origin: Origin, reader: Reader) -> Versions:
    """What a dataset is to read in a sampler's batch. A wrapper may hold other datasets than the sampler's own.

    A table of those follows the sampler if that opened it at the same snapshot, and if its `Source` names no version.
    """
    if origin.members == tokens_of(reader):
        return origin.versions
    moves = {old.fingerprint: new for old, new in zip(origin.opened, origin.versions, strict=True) if old}
    versions = []
    for source, own in zip(reader.sources, reader.versions, strict=True):
        if source and own and source.may_move and own.fingerprint in moves:
            new = moves[own.fingerprint]
            own = own if new and new.fingerprint == own.fingerprint else new
        elif source and own and source.follows_latest and origin.is_resumed and own.snapshot_id > 1:
            raise CheckpointMismatch(
                f"{source.location} would be read at its latest snapshot, which may not be the resumed run's: the "
                "WindowSampler's saved state covers only the sampler's own dataset.",
                remedy=(
                    "Name its version, with pin= or snapshot_id= in its Source, or put both tables into a Mixture or a "
                    "Join."
                ),
            )
        versions.append(own)
    return tuple(versions)


@dataclass
class _SampledBatch:
    reader: Reader
    draws: Draws

    @cached_property
    def keys(self) -> list[list[Any]]:
        """The values that its batch has under each of its keys."""
        keys = np.empty((len(self.reader.members[0].spec.keys), len(self.draws.windows)), object)
        for member, slots, own in self.reader.divide(self.draws.windows):
            index = self.reader.members[member].windows
            for row, values in zip(keys, index.keys(index.anchors(own)), strict=False):
                row[slots] = values.tolist()
        return list(keys.tolist())


class RecentSteps:
    """The last steps of a sampler's pass. A batch that has lost its draws is recognised among them by its keys."""

    def __init__(self, opened: Reader):
        self.members = opened.given
        self._steps: deque[_SampledBatch] = deque(maxlen=_STEPS_AHEAD)
        self._found: _SampledBatch | None = None  # the last, in case its batch comes again
        _passes[next(_numbers)] = self

    def add(self, reader: Reader, draws: Draws) -> None:
        self._steps.append(_SampledBatch(reader, draws))

    def find(self, keys: list[list[Any]]) -> Draws | None:
        """The first step with those keys that was not found before, since an epoch may repeat windows."""
        for number, step in enumerate(list(self._steps)):
            if step.keys == keys:
                del self._steps[number]
                self._found = step
                break
        return self._found.draws if self._found and self._found.keys == keys else None


_passes: weakref.WeakValueDictionary[int, RecentSteps] = weakref.WeakValueDictionary()  # oldest first
_numbers = itertools.count()


def draws_of(batch: Mapping[str, Any], reader: Reader) -> Draws | None:
    """What the randomness of a collated batch comes from, or None if no sampler made the batch."""
    if draws := getattr(batch, "draws", None):
        return draws
    passes = [each for each in _passes.values() if each.members == reader.given]
    if not passes or not any(stage.may_draw for stages in reader.stages for stage in stages):
        return None
    names = reader.members[0].spec.keys
    has_keys = bool(names) and all(name in batch for name in names)
    if has_keys:
        keys = [listed(batch[name]) for name in names]
        for each in reversed(passes):
            if draws := each.find(keys):
                return draws
    if FILLER in batch or (names and not has_keys):
        remedy = f"Keep {' and '.join(map(repr, names))} in it as they are" if names else "Give the dataset a group_key"
        warnings.warn(
            "A collate_fn or a trainer has rebuilt this batch, and to_device cannot tell which step of the "
            f"WindowSampler it is. Random transforms will not draw the same after a resume. {remedy}, or use a "
            "WindowLoader.",
            PaimonWindowsWarning,
            stacklevel=3,
        )
    return None
