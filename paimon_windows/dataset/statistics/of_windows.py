"""Statistics of values that users derive from whole windows, such as actions relative to the state."""

from __future__ import annotations

import copy
from collections import UserDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ... import arguments, runtime
from ...cache.store.hints import ReadHints
from ...errors import ArgumentError, DataError
from ...plan.hashing import derive
from ...plan.spec import mask_name
from ...table.statistics.accumulator import Accumulator
from ..reader.reader import Reader
from .of_frames import cache_plan_for
from .summary import Statistics, sample_size

# Batches start small, and grow until what is read or derived takes about this much memory.
_FIRST_WINDOWS, _MOST_WINDOWS, _BATCH_BYTES = 8, 2**14, 32 << 20


@dataclass(frozen=True)
class _Unread:
    read: Callable[[str], Any]
    name: str


class _LazyBatch(UserDict[str, Any]):
    """A batch that reads a column when it is first looked up. `|` and `copy` leave the others unread."""

    def __getitem__(self, name: str) -> Any:
        value = self.data[name]
        if isinstance(value, _Unread):
            value = self.data[name] = value.read(value.name)
        return value

    def copy(self) -> _LazyBatch:
        return _LazyBatch(self.data)


class _Windows:
    """Some windows of one dataset. Each column is read at most once, however many callables ask for it."""

    def __init__(self, reader: Reader, number: int, windows: np.ndarray):
        self._reader, self._member, self._windows = reader, reader.members[number], windows
        batch = self._member.window_reader.read(windows, ReadHints(), ())
        batch.is_filler = torch.zeros(len(windows), dtype=torch.bool)
        batch.dataset_index = torch.full((len(windows),), reader.dataset_indexes[number]) if reader.mixing else None
        self._read = batch.to_dict()
        self._names = list({**self._member.columns.outputs, **self._read})

    def batch(self) -> _LazyBatch:
        return _LazyBatch({name: _Unread(self._value, name) for name in self._names})

    def _value(self, name: str) -> Any:
        if name not in self._read:
            member, column = self._member, self._member.columns.outputs[name]
            if name == mask_name(column):
                self._read[name] = member.window_reader.mask(column, self._windows, ReadHints())
            else:
                with cache_plan_for(self._reader, member, column).followed():
                    self._read |= member.window_reader.read(self._windows, ReadHints(), [column]).to_dict()
        return copy.deepcopy(self._read[name])  # a callable may change it in place

    @property
    def nbytes(self) -> int:
        return sum(value.nbytes for value in self._read.values() if isinstance(value, torch.Tensor))

    def __str__(self) -> str:
        keys = self._member.spec.keys
        ends = [[f"{key}={np.asarray(self._read[key])[end]}" for key in keys] for end in (0, -1)]
        first, last = (", ".join(end) for end in ends) if keys else self._windows[[0, -1]]
        return f"the windows from {first} to {last}"


def derived_statistics(reader: Reader, functions: Mapping[str, Any], seed: Any) -> dict[str, Statistics]:
    """Over every window once, whatever a mixture's weights."""
    for name, function in functions.items():
        if not callable(function):
            raise ArgumentError(f'stats["{name}"] must be a callable that takes a batch, not {function!r}.')
    key = derive(arguments.integer("seed", seed))
    totals: dict[str, Accumulator] = {}
    shapes: dict[str, tuple[int, ...]] = {}
    with runtime.progress("Measuring", len(reader), "windows") as bar:
        for number, member in enumerate(reader.members):
            start, count = 0, _FIRST_WINDOWS
            while len(numbers := np.arange(start, min(start + count, len(member)))):
                windows, derived_bytes = _Windows(reader, number, numbers), 1
                for name, function in functions.items():
                    values = _checked(name, function(windows.batch()), shapes, windows)
                    derived_bytes = max(derived_bytes, values.nbytes)
                    if len(values):
                        columns = np.ascontiguousarray(values.reshape(len(values), -1).T)
                        if name not in totals:
                            totals[name] = Accumulator(sample_size(shapes[name]), key)
                        totals[name].add(columns.T, len(values))
                bar.update(len(numbers))
                fitting = _BATCH_BYTES * len(numbers) // max(windows.nbytes, derived_bytes)
                start, count = start + len(numbers), max(1, min(8 * count, fitting, _MOST_WINDOWS))
    if empty := [name for name in functions if name not in totals]:
        raise ArgumentError(f'stats["{empty[0]}"] gave no value for any window, so it has no statistics.')
    return {name: Statistics(totals[name], shapes[name], 1) for name in functions}


def _checked(name: str, result: Any, shapes: dict[str, tuple[int, ...]], windows: _Windows) -> np.ndarray:
    """A callable's result in float64. `shapes` remembers what each gave before."""
    if isinstance(result, np.ndarray) and result.dtype.kind in "biuf":
        result = torch.from_numpy(result.astype(np.float64))
    if not isinstance(result, torch.Tensor) or not result.ndim or result.is_complex() or 0 in result.shape[1:]:
        shown = f"{result.dtype} {tuple(result.shape)}" if isinstance(result, torch.Tensor) else type(result).__name__
        raise ArgumentError(f'stats["{name}"] must return real numbers with a first axis to pool, not a {shown}.')
    if len(result) and shapes.setdefault(name, tuple(result.shape[1:])) != result.shape[1:]:
        raise ArgumentError(
            f'stats["{name}"] gave values of the shape {shapes[name]}, and then {tuple(result.shape[1:])}. '
            "Only the first axis may vary."
        )
    values = result.detach().cpu().double().numpy()
    if not np.isfinite(values).all():
        raise DataError(
            f'stats["{name}"] gave a NaN or an infinity in {windows}, which would spoil every statistic. '
            "Repair the data, or leave those values out in the callable.",
            name,
        )
    return values
