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
from ..errors import ArgumentError
from ..plan.hashing import derive, hashes
from ..runtime.device.copies import BatchDict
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
        keys, column = randomness.keys, self.column
        with drawing_from(keys, self.first_view), ExitStack() as borrowed:
            if not self.is_built_in:
                borrowed.enter_context(runtime.timing("steps"))
            if not self.is_built_in and randomness.rank is not None:
                windows = int(np.bitwise_xor.reduce(hashes(keys, np.arange(len(keys)))))
                name = zlib.crc32((column or "").encode()) + (self.repeat << 32)
                borrowed.enter_context(borrowed_globals(device))(derive(windows, randomness.rank, name))
            return self._of_batch(batch) if column is None else batch | {column: self._of_column(column, batch)}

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
            raise ArgumentError(f"The transform of column {column!r}: {error}") from error


class TrainersStep:
    """Stands in a worker process for a step that never runs there."""

    def __call__(self, batch: Any) -> Any:
        raise AssertionError("This step belongs to the trainer's process.")


def parse_stages(transform: Any, columns: Collection[str]) -> tuple[Stage, ...]:
    stages: list[Stage] = []
    entries: list[range] = []  # the stages that each entry of the list gave
    for entry in transform if isinstance(transform, list | tuple) else [transform]:
        comes_first = all(stage.is_in_workers for stage in stages)
        if isinstance(entry, Mapping):
            # A callable may add columns, so the names after one are checked on the batch itself.
            if all(stage.column is not None for stage in stages):
                arguments.per_column("transform", entry, columns)
            functions: list[tuple[str | None, Any]] = list(entry.items())
        elif isinstance(bare := _bare(entry), ImageTransform | Standardize):
            raise ArgumentError(f"transform must be a dict that names the column to give to {type(bare).__name__}.")
        else:
            functions = [] if entry is None else [(None, entry)]
        for column, function in functions:
            if not callable(function) or isinstance(function, type):
                raise ArgumentError(
                    f"transform must be {{column: callable}}, a callable, or a list of those, not {entry!r}."
                    if column is None
                    else f'transform["{column}"] must be a callable, such as ImageTransform(), not {function!r}.'
                )
            if (is_in_workers := isinstance(function, InWorkers)) and not comes_first:
                raise ArgumentError(
                    f"{function!r} follows a step that does not run in the workers.",
                    remedy="Put the InWorkers steps first in the list of transform=, or wrap the earlier steps too.",
                )
            stages.append(Stage(column, _bare(function), sum(each.column == column for each in stages), is_in_workers))
        entries.append(range(len(stages) - len(functions), len(stages)))
    return _with_independent_draws(stages, entries)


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
        for at in bare:
            stages[at] = replace(stages[at], first_view=max(taken) + _VIEWS_APART if taken else 0)
            drawing.append(stages[at])
    return tuple(stages)


def _bare(function: Any) -> Any:
    return function.function if isinstance(function, InWorkers) else function
