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
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ..errors import PaimonWindowsWarning
from ..plan.spec import FILLER
from ..transforms.randomness import Draws
from .callers import call_of
from .samples import Sample
from ..reading.reader import Reader
from ..selection.tables import Versions

_STEPS_AHEAD = 1024  # more than any DataLoader reads ahead


@dataclass(frozen=True)
class Origin:
    """What a `WindowSampler` knows about the batch that an index belongs to."""

    versions: Versions
    opened: Versions  # those of the sampler's dataset, which a loaded state does not change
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


def indices_in_fetch(reader: Reader) -> list[SampledIndex]:
    """The batch that a `DataLoader` is fetching right now, if it is from a sampler of the dataset with that reader."""
    indices = (call_of("torch", "_MapDatasetFetcher.fetch") or {}).get("possibly_batched_index", [])
    return indices if are_sampled(indices) and indices[0].origin.opened == reader.versions else []


@dataclass
class _Step:
    reader: Reader
    draws: Draws

    @cached_property
    def keys(self) -> list[list[Any]]:
        return self.reader.keys(self.draws.windows)


class RecentSteps:
    """The last steps of a sampler's pass. A batch that has lost its draws is recognised among them by its keys."""

    def __init__(self, opened: Reader):
        self.members = opened.given
        self._steps: deque[_Step] = deque(maxlen=_STEPS_AHEAD)
        self._found: _Step | None = None  # the last, in case its batch comes again
        _passes[next(_numbers)] = self

    def add(self, reader: Reader, draws: Draws) -> None:
        self._steps.append(_Step(reader, draws))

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
        keys = [_listed(batch[name]) for name in names]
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


def _listed(values: Any) -> list[Any]:
    return list(values) if isinstance(values, Sequence) else values.tolist()
