"""A mixture's members: each one's part of an epoch, whether they make one batch, and the making of it."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ... import arguments
from ...cache.store.hints import ReadHints
from ...errors import ArgumentError
from ...plan.dealing import apportion
from ...plan.mixing import MAX_EPOCH_LENGTH
from ...plan.spec import DATASET_INDEX
from ...transforms.stages import Stage
from ..columns.base import to_numpy
from .batch import Batch, ColumnBatch
from .member import FilledMember

Members = Mapping[int, FilledMember]  # by dataset index


@dataclass(frozen=True)
class Mixing:
    weights: list[float] | None
    epoch_length: int | None

    def quotas(self, members: Members) -> list[int]:
        """The windows that each gives in an epoch."""
        sizes = [member.population.size for member in members.values()]
        weights = sizes if self.weights is None else [self.weights[number] for number in members]
        if not any(weights):
            return [0] * len(weights)
        length = arguments.integer("A mixture's epoch_length", self.epoch_length or sum(sizes), 1, MAX_EPOCH_LENGTH)
        return apportion(weights, length)


def unlike_outputs(members: Members, stages: Sequence[Sequence[Stage]]) -> dict[str, str]:
    """The members' `outputs` that differ as they are read. A difference that no transform can mend is an error."""
    described = {number: _described(member) for number, member in members.items()}
    if any(DATASET_INDEX in member.outputs for member in members.values()):
        raise ArgumentError(
            f"A mixture adds {DATASET_INDEX!r} to its batches.", remedy="Leave that column out of columns=."
        )
    unlike = set()
    for name in dict.fromkeys(name for each in described.values() for name in each):
        frame_specs = {number: each.get(name, "missing") for number, each in described.items()}
        if len(set(frame_specs.values())) > 1:
            unlike.add(name)
            _require_a_way(name, frame_specs, stages)
    return {name: owner for member in members.values() for name, owner in member.outputs.items() if owner in unlike}


def _require_a_way(name: str, frame_specs: Mapping[int, str], stages: Sequence[Sequence[Stage]]) -> None:
    fixed = {
        number: frame_spec
        for number, frame_spec in frame_specs.items()
        if not any(stage.column in (None, name) for stage in stages[number])
    }
    may_be_added = any(stage.column is None for number in frame_specs for stage in stages[number])
    differing = fixed if may_be_added or "missing" not in frame_specs.values() else frame_specs
    first, *others = differing or [0]
    if other := next((number for number in others if differing[number] != differing[first]), None):
        raise ArgumentError(
            f"The datasets of a mixture must give the same batches, but column {name!r} is {differing[first]} in "
            f"dataset {first} and {differing[other]} in dataset {other}. Align them with columns=, aliases=, "
            "frame_offsets=, EncodedImage(mode, size, dtype), or each one's transform."
        )


def _described(member: FilledMember) -> dict[str, str]:
    spec, kind = member.spec, "strings" if member.frames.episodes.dtype == object else "integers"
    found = dict(zip(spec.keys, (f"the group key ({kind})", "the order key"), strict=False))
    for name, column in member.columns.items():
        frames = "" if name in spec.singles else f"{len(spec.offsets[name])} × "
        found[name] = " with its ".join([f"{frames}{column.frame_spec()}", *column.extras])
    return found


def mixed(
    parts: Mapping[int, Batch], owners: np.ndarray, like: FilledMember, unlike: Collection[str], hints: ReadHints
) -> Batch:
    """One batch of the members' own, which keep only what is `unlike`. `owners` has each window's dataset index."""
    slots = [np.flatnonzero(owners == number) for number in parts]

    def column(name: str) -> ColumnBatch:
        own = [part.columns.pop(name) for part in parts.values()]
        outputs = zip(*(each.outputs for each in own), strict=True)
        values, is_pad, *extras = (_interleaved(each, slots, hints) for each in outputs)
        return ColumnBatch(values, is_pad, dict(zip(own[0].extras, extras, strict=True)))

    def key(name: str) -> Any:
        return _interleaved([part.keys.pop(name) for part in parts.values()], slots, hints)

    keys = {name: key(name) for name in like.spec.keys if name not in unlike}
    columns = {name: column(name) for name in like.spec.columns if name not in unlike}
    return Batch(keys, columns, torch.from_numpy(owners), dict(parts) if unlike else {})


def _interleaved(parts: Sequence[Any], slots: Sequence[np.ndarray], hints: ReadHints) -> Any:
    """In the memory format of the first."""
    if isinstance(parts[0], list):
        values = [value for part in parts for value in part]
        return [values[at] for at in np.argsort(np.concatenate(slots)).tolist()]
    first = to_numpy(parts[0])
    axes = [0, *sorted(range(1, first.ndim), key=lambda axis: -first.strides[axis])]
    out = hints.allocate((sum(map(len, slots)), *(first.shape[axis] for axis in axes[1:])), first.dtype)
    out = out.transpose(np.argsort(axes))
    for part, own in zip(parts, slots, strict=True):
        out[own] = to_numpy(part)
    return torch.from_numpy(out).view(parts[0].dtype)
