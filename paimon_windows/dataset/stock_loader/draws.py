"""Finds the random draws of a collated batch, also after a `collate_fn` or a trainer has rebuilt it."""

from __future__ import annotations

import itertools
import warnings
import weakref
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ...errors import PaimonWindowsWarning
from ...plan.spec import FILLER
from ...transforms.randomness import Draws
from ..reader.reader import Reader
from .samples import listed

MOST_STEPS_AHEAD = 1024  # more than any DataLoader reads ahead

KeyValues = list[list[object]]  # for each key column, such as the episode's, the values of a batch's windows


@dataclass
class _GivenStep:
    reader: Reader
    draws: Draws

    @cached_property
    def keys(self) -> KeyValues:
        key_count = len(self.reader.members[0].spec.keys)
        keys = np.empty((key_count, len(self.draws.windows)), object)
        for member, slots, own in self.reader.divide(self.draws.windows):
            index = self.reader.members[member].windows
            for row, values in zip(keys, index.keys(index.anchors(own)), strict=False):
                row[slots] = values.tolist()
        return list(keys.tolist())


class RecentSteps:
    """The last steps of a sampler's pass. A batch that has lost its draws is recognised among them by its keys."""

    def __init__(self, opened: Reader):
        self.members = opened.given
        self._steps: deque[_GivenStep] = deque(maxlen=MOST_STEPS_AHEAD)
        self._found: _GivenStep | None = None  # the last, in case its batch comes again
        _passes[next(_numbers)] = self

    def add(self, reader: Reader, draws: Draws) -> None:
        self._steps.append(_GivenStep(reader, draws))

    def find(self, keys: KeyValues) -> Draws | None:
        """The first step with those keys that was not found before, since an epoch may repeat windows."""
        for number, step in enumerate(list(self._steps)):
            if step.keys == keys:
                del self._steps[number]
                self._found = step
                break
        if self._found is not None and self._found.keys == keys:
            return self._found.draws
        return None


_passes: weakref.WeakValueDictionary[int, RecentSteps] = weakref.WeakValueDictionary()  # oldest first
_numbers = itertools.count()


def draws_of(batch: Mapping[str, Any], reader: Reader) -> Draws | None:
    """What the randomness of a collated batch comes from, or None if no sampler made the batch."""
    draws: Draws | None = getattr(batch, "draws", None)
    if draws is not None:
        return draws
    passes = [each for each in _passes.values() if each.members == reader.given]
    may_draw = any(stage.may_draw for stage in itertools.chain(*reader.stages))
    if not passes or not may_draw:
        return None

    names = reader.members[0].spec.keys
    lacks_keys = not all(name in batch for name in names)
    if names and not lacks_keys:
        keys = [listed(batch[name]) for name in names]
        for recent in reversed(passes):
            draws = recent.find(keys)
            if draws is not None:
                return draws
    is_samplers = FILLER in batch
    if is_samplers or lacks_keys:
        _warn_of_lost_draws(names)
    return None


def _warn_of_lost_draws(key_names: Sequence[str]) -> None:
    remedy = "Give the dataset a group_key"
    if key_names:
        remedy = f"Keep {' and '.join(map(repr, key_names))} in it as they are"
    warnings.warn(
        "A collate_fn or a trainer has rebuilt this batch, and to_device cannot tell which step of the "
        f"WindowSampler it is. Random transforms will not draw the same after a resume. {remedy}, or use a "
        "WindowLoader.",
        PaimonWindowsWarning,
        stacklevel=4,
    )
