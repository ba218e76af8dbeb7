"""A dataset's `transform=` as a flat list of stages, and how one stage runs."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from .. import arguments, runtime
from ..device.copies import BatchDict
from ..errors import ArgumentError
from ..plan.hashing import derive, hashes
from .image import ImageTransform
from .in_workers import InWorkers
from .per_window import PerWindow
from .randomness import borrowed_globals, drawing_from
from .standardize import Standardize
from .torchvision_classes import is_random_torchvision
from .torchvision_steps import for_batches

Function = Callable[[Any], Any]
Transform = Mapping[str, Function] | Function | Sequence[Mapping[str, Function] | Function] | None

_VIEWS_APART = 2**32  # so that neither a step's own calls nor the views that users name reach the next step's


@dataclass(frozen=True)
class Randomness:
    """Without a rank, the batch came from no loader or sampler, and callables find the generators as they are."""

    keys: np.ndarray
    rank: int | None


@dataclass(frozen=True)
class Stage:
    """One function, of a column or of the whole batch. `repeat` counts the earlier stages of the same."""

    column: str | None
    function: Function
    repeat: int
    is_in_workers: bool = False
    first_view: int = 0  # for its random calls that name none

    @property
    def is_built_in(self) -> bool:
        """Whether it is certain to read nothing but its column, and so may run at any time, on any thread."""
        return type(self.function) in (ImageTransform, Standardize)

    @property
    def may_draw(self) -> bool:
        return not self.is_built_in or (isinstance(self.function, ImageTransform) and self.function._is_random)

    def run(self, batch: BatchDict, randomness: Randomness, device: torch.device) -> BatchDict:
        with drawing_from(randomness.keys, self.first_view), ExitStack() as borrowed:
            if not self.is_built_in:
                borrowed.enter_context(runtime.timing("steps"))
            if not self.is_built_in and randomness.rank is not None:
                seed_globals = borrowed.enter_context(borrowed_globals(device))
                seed_globals(self._seed(randomness.keys, randomness.rank))
            if self.column is None:
                return self._of_batch(batch)
            return batch | {self.column: self._of_column(self.column, batch)}

    def _seed(self, keys: np.ndarray, rank: int) -> int:
        """For the global generators: from the batch's windows, the rank, and which stage this is."""
        windows = int(np.bitwise_xor.reduce(hashes(keys, np.arange(len(keys)))))
        name = zlib.crc32((self.column or "").encode()) + (self.repeat << 32)
        return derive(windows, rank, name)

    def _of_batch(self, batch: BatchDict) -> BatchDict:
        result = for_batches(self.function)(dict(batch))
        if not isinstance(result, Mapping):
            raise ArgumentError(
                f"The transform {self.function!r} of the whole batch gave a {type(result).__name__}.",
                remedy="Return the batch, as a dict.",
            )
        return dict(result)

    def _of_column(self, column: str, batch: BatchDict) -> Any:
        arguments.require_column("transform", column, batch)
        try:
            return for_batches(self.function)(batch[column])
        except ArgumentError as error:
            raise error.reworded(cause=f"The transform of column {column!r}: {error.cause}") from error


class TrainersStep:
    """Stands in a worker process for a step that never runs there."""

    def __call__(self, batch: Any) -> Any:
        raise AssertionError("This step belongs to the trainer's process.")


def parse_stages(transform: Any, columns: Collection[str]) -> tuple[Stage, ...]:
    stages: list[Stage] = []
    entries: list[range] = []  # the stages that each entry of the list gave
    if not isinstance(transform, list | tuple):
        transform = [transform]
    for entry in transform:
        comes_first = all(stage.is_in_workers for stage in stages)
        # A callable of the whole batch may add columns, so the names after one are checked on the batch itself.
        if isinstance(entry, Mapping) and all(stage.column is not None for stage in stages):
            arguments.per_column("transform", entry, columns)
        functions = _functions_by_column(entry)
        for column, function in functions.items():
            _require_callable(column, function)
            is_in_workers = isinstance(function, InWorkers)
            if is_in_workers and not comes_first:
                raise ArgumentError(
                    f"{function!r} follows a step that does not run in the workers.",
                    remedy="Put the InWorkers steps first in the list of transform=, or wrap the earlier steps too.",
                )
            repeat = sum(each.column == column for each in stages)
            stages.append(Stage(column, _bare(function), repeat, is_in_workers))
        entries.append(range(len(stages) - len(functions), len(stages)))
    return _with_independent_draws(stages, entries)


def _functions_by_column(entry: Any) -> dict[str | None, Any]:
    """Of one entry of the list. None stands for the whole batch."""
    if entry is None:
        return {}
    if isinstance(entry, Mapping):
        return dict(entry)
    if isinstance(_bare(entry), ImageTransform | Standardize):
        name = type(_bare(entry)).__name__
        raise ArgumentError(
            f"transform must be a dict that names the column to give to {name}.",
            remedy=f"Write transform={{column: {name}(...)}}.",
        )
    return {None: entry}


def _require_callable(column: str | None, function: object) -> None:
    if callable(function) and not isinstance(function, type):
        return
    if column is None:
        cause = f"transform must be {{column: callable}}, a callable, or a list of those, not {function!r}."
    else:
        cause = f'transform["{column}"] must be a callable, such as ImageTransform(), not {function!r}.'
    raise ArgumentError(cause, remedy="Pass a function or an instance.")


def _with_independent_draws(given: Sequence[Stage], entries: Sequence[range]) -> tuple[Stage, ...]:
    """Gives views to bare torchvision transforms, which cannot name one.

    Those of one dict share theirs, which keeps their columns aligned. Two steps of one column must not: with the same
    numbers, two flips would always come together.
    """
    stages = list(given)
    drawing = [stage for stage in stages if isinstance(stage.function, PerWindow) and not stage.function.view]
    for entry in entries:
        bare = [at for at in entry if is_random_torchvision(stages[at].function)]
        columns = {stages[at].column for at in bare}
        taken = [each.first_view for each in drawing if None in columns or each.column in (None, *columns)]
        first_view = 0
        if taken:
            first_view = max(taken) + _VIEWS_APART
        for at in bare:
            stages[at] = replace(stages[at], first_view=first_view)
            drawing.append(stages[at])
    return tuple(stages)


def _bare(function: Any) -> Any:
    if isinstance(function, InWorkers):
        return function.function
    return function
