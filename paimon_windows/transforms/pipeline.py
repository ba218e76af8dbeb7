"""Runs the stages of a dataset, or of each member of a mixture, on a batch. They fall into three phases.

`InWorkers` steps come first, on the host. Built-in stages then run ahead of the trainer, on the device. A user's other
callables may read trained weights or the global generators, so they run on the trainer's thread and stream when their
batch is asked for, and so does all that may depend on them.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from .. import runtime
from ..device.buffers import Allocator, BufferPool, empty_tensor, results_in
from ..device.copies import BatchDict, map_nested_tensors, map_tensors, signed, upload
from ..errors import ArgumentError
from ..plan.spec import DATASET_INDEX
from .joining import Unjoinable, form_of, join, length_of, require_one_form
from .randomness import Draws, fresh_keys
from .stages import Randomness, Stage

_SPARE_RESULTS = 4


class Phase(enum.IntEnum):
    IN_WORKERS = 0
    AHEAD = 1
    LATE = 2


@dataclass(frozen=True)
class Pending:
    """A batch on its way through the stages, as plain data.

    Where a mixture's members treat columns differently, those are taken out of `whole` and into `parts`, by member.
    """

    whole: BatchDict
    randomness: Randomness
    owners: np.ndarray | None  # the member of each window, until the batch is whole again
    parts: Mapping[int, BatchDict] = field(default_factory=dict)
    is_divided: bool = False  # before that, `parts` has only what differs as it is read
    next_phase: int = 0
    is_nested: bool = False  # whether a user's step may have put tensors inside other values

    def map_tensors(self, function: Callable[[torch.Tensor], Any]) -> Pending:
        mapping = map_nested_tensors if self.is_nested else map_tensors
        whole = mapping(function, self.whole)
        parts = {member: mapping(function, part) for member, part in self.parts.items()}
        return replace(self, whole=whole, parts=parts)


def _by_phase(stages: Sequence[Stage]) -> list[list[Stage]]:
    phases: list[list[Stage]] = [[] for _ in Phase]
    for stage in stages:
        follows_a_callable = any(other.column in (None, stage.column) for other in phases[Phase.LATE])
        if stage.is_in_workers:
            phases[Phase.IN_WORKERS].append(stage)
        elif stage.is_built_in and not follows_a_callable:
            phases[Phase.AHEAD].append(stage)
        else:
            phases[Phase.LATE].append(stage)
    return phases


def _columns_treated_differently(members: Sequence[Sequence[Stage]]) -> list[str | None]:
    """None stands for all columns. A stage of the whole batch may touch any, so then only whole lists compare."""
    columns = list(dict.fromkeys(stage.column for stages in members for stage in stages))
    if None in columns:
        columns = [None]
    differing = []
    for column in columns:
        of_first = _fingerprint(members[0], column)
        if any(_fingerprint(stages, column) != of_first for stages in members):
            differing.append(column)
    return differing


def _fingerprint(stages: Sequence[Stage], column: str | None) -> list[tuple[str | None, int, bool]]:
    """Equal for two members if they run the very same functions on that column."""
    if column is not None:
        stages = [stage for stage in stages if stage.column == column]
    return [(stage.column, id(stage.function), stage.is_in_workers) for stage in stages]


class Pipeline:
    """What all members do alike runs once on the whole batch. The rest runs on each member's windows.

    `unlike` has the names that differ among the members as they are read, each with the column that it belongs to.
    """

    def __init__(self, members: Sequence[Sequence[Stage]], unlike: Mapping[str, str]):
        self._divided = _columns_treated_differently(members)
        if unlike:
            self._divided = [None]
        self._unlike = unlike
        self._first_outputs: dict[str, str] | None = None
        self._has_stages = any(members)
        self.may_draw = any(stage.may_draw for stages in members for stage in stages)
        self._shared = _by_phase([stage for stage in members[0] if not self.divides(stage.column)])
        self._own = [_by_phase([stage for stage in stages if self.divides(stage.column)]) for stages in members]
        self._pool = BufferPool(torch.device("cpu"), _SPARE_RESULTS)

    def divides(self, column: str | None) -> bool:
        return None in self._divided or column in self._divided

    def start(self, batch: BatchDict, parts: Mapping[int, BatchDict], draws: Draws | None) -> Pending:
        owners = None
        if self._divided:
            owners = batch[DATASET_INDEX].cpu().numpy().copy()
        return Pending(batch, self._randomness(batch, draws), owners, parts)

    def _randomness(self, batch: BatchDict, draws: Draws | None) -> Randomness:
        if draws is not None:
            if self._has_stages:
                return Randomness(draws.keys(), draws.rank)
            return Randomness(draws.windows, draws.rank)  # nothing reads them, so they are not worth hashing
        count = max(map(_windows_in, batch.values()), default=0)
        if self.may_draw:
            return Randomness(fresh_keys(count), None)
        return Randomness(np.zeros(count, np.uint64), None)

    def advance(self, pending: Pending, last: Phase, device: torch.device, room: Allocator | None = None) -> Pending:
        """Runs what is left of the phases up to `last`. The batch is on `device`. Built-in stages write to `room`."""
        if not self._has_stages and not self._divided:
            return pending
        for phase in range(pending.next_phase, last + 1):
            with runtime.timing("device"), results_in(room if phase == Phase.AHEAD else None):
                pending = self._run(pending, phase, device)
        return pending

    def finish(self, pending: Pending, device: torch.device) -> BatchDict:
        pending = self.advance(pending, Phase.LATE, device)
        if self._unlike:
            self._require_same_forms(pending.whole)
        return pending.whole

    def _run(self, pending: Pending, phase: int, device: torch.device) -> Pending:
        whole = pending.whole
        parts = dict(pending.parts)
        owners = pending.owners
        randomness = pending.randomness
        in_workers = phase == Phase.IN_WORKERS and any(each[phase] for each in (self._shared, *self._own))
        # To divide a batch on the host would copy it, so that waits for the device unless a step needs it before.
        is_divided = pending.is_divided or phase != Phase.IN_WORKERS or any(own[phase] for own in self._own)
        if owners is not None and is_divided and not pending.is_divided:
            whole, parts = self._divide(whole, parts, owners)
        for member in parts:
            own = replace(randomness, keys=randomness.keys[owners == member])
            for stage in self._own[member][phase]:
                parts[member] = stage.run(parts[member], own, device)
        for stage in self._shared[phase]:
            whole = stage.run(whole, randomness, device)
        has_own_stages_left = any(any(self._own[member][phase + 1 :]) for member in parts)
        if parts and phase != Phase.IN_WORKERS and not has_own_stages_left:
            assert owners is not None
            whole = whole | self._joined(parts, owners)
            parts = {}
            owners = None
        return Pending(whole, randomness, owners, parts, is_divided, phase + 1, pending.is_nested or in_workers)

    def _divide(
        self, batch: BatchDict, unlike: Mapping[int, BatchDict], owners: np.ndarray
    ) -> tuple[BatchDict, dict[int, BatchDict]]:
        parts = {}
        for member in np.unique(owners).tolist():
            stages = [stage for phase in self._own[member] for stage in phase]
            slots = np.flatnonzero(owners == member)
            part = {name: _take(values, slots, stages) for name, values in batch.items() if self.divides(name)}
            parts[member] = part | unlike.get(member, {})
        if None in self._divided:  # a callable may drop any column, so none keeps its place
            return {}, parts
        placeholders = {name: None for name in batch if self.divides(name)}
        return batch | placeholders, parts

    def _joined(self, by_member: Mapping[int, BatchDict], owners: np.ndarray) -> BatchDict:
        interleaved = partial(self._interleaved, [np.flatnonzero(owners == member) for member in by_member])
        # A mask or a length goes with its column, where a transform has renamed or dropped that.
        parts = []
        for part in by_member.values():
            parts.append({name: values for name, values in part.items() if self._unlike.get(name, name) in part})
        batch = {}
        for name in dict.fromkeys(name for part in parts for name in part):
            try:
                if not all(name in part for part in parts):
                    raise Unjoinable("it for some windows only")
                batch[name] = join([part[name] for part in parts], interleaved)
            except Unjoinable as found:
                raise ArgumentError(
                    f"The members' transforms of column {name!r} give {found}, which make no batch.",
                    remedy="Give every member a transform with the same output.",
                ) from None
        return batch

    def _interleaved(self, slots: Sequence[np.ndarray], parts: Sequence[Any]) -> Any:
        """The members' values of one column, each in its windows' slots."""
        if any(length_of(part) != len(own) for part, own in zip(parts, slots, strict=True)):
            raise Unjoinable(f"a {type(parts[0]).__name__} without an entry for each window")
        first = parts[0]
        places = np.concatenate(slots)
        if not isinstance(first, torch.Tensor):
            values = [value for part in parts for value in part]
            return [values[at] for at in np.argsort(places)]
        require_one_form(parts, 1)
        out = empty_tensor(self._pool, (len(places), *first.shape[1:]), first.dtype, first.device)
        for part, own in zip(parts, slots, strict=True):
            signed(out).index_copy_(0, upload(own, out.device), signed(part))
        return out

    def _require_same_forms(self, batch: BatchDict) -> None:
        """Unlike members may each be alone in a batch, and then only other batches show that they still differ."""
        found = {name: form_of(values) for name, values in batch.items()}
        if self._first_outputs is None:
            self._first_outputs = found
        first = self._first_outputs
        for name in first | found:
            if first.get(name) != found.get(name):
                raise ArgumentError(
                    f"The members' transforms of column {name!r} give {first.get(name, 'nothing')} in one batch and "
                    f"{found.get(name, 'nothing')} in another.",
                    remedy="Give every member a transform with the same output.",
                )


def _windows_in(values: Any) -> int:
    """Only tensors tell, because torch's collation puts the frame axis of lists first."""
    if isinstance(values, torch.Tensor):
        return length_of(values)
    return 0


def _take(values: Any, slots: np.ndarray, stages: Sequence[Stage]) -> Any:
    """Callables get contiguous tensors. Built-in stages take any order in memory, which saves transposing."""
    if not isinstance(values, torch.Tensor):
        return [values[slot] for slot in slots]
    axes = list(range(values.ndim))
    if all(stage.is_built_in for stage in stages):
        axes[1:] = sorted(axes[1:], key=values.stride().__getitem__, reverse=True)
    taken = signed(values).permute(axes).index_select(0, upload(slots, values.device))
    return taken.permute(np.argsort(axes).tolist()).view(values.dtype)
