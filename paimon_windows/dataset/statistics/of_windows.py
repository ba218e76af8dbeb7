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
_BATCH_BYTES = 32 << 20
_FIRST_WINDOWS = 8
_GROWTH = 8
_MOST_WINDOWS = 2**14

# A user's callable, from a batch to the values to pool.
Derivation = Callable[[Any], object]


@dataclass(frozen=True)
class _Unread:
    read: Callable[[str], object]
    name: str


class _LazyBatch(UserDict[str, object]):
    """A batch that reads a column when it is first looked up. `|` and `copy` leave the others unread."""

    def __getitem__(self, name: str) -> object:
        value = self.data[name]
        if isinstance(value, _Unread):
            self.data[name] = value.read(value.name)
        return self.data[name]

    def copy(self) -> _LazyBatch:
        return _LazyBatch(self.data)


class _Windows:
    """Some windows of one dataset. Each column is read at most once, however many callables ask for it."""

    def __init__(self, reader: Reader, number: int, windows: np.ndarray):
        self._reader = reader
        self._member = reader.members[number]
        self._windows = windows
        keys = self._member.window_reader.read(windows, ReadHints(), only=())
        keys.is_filler = torch.zeros(len(windows), dtype=torch.bool)
        if reader.mixing:
            keys.dataset_index = torch.full((len(windows),), reader.dataset_indexes[number])
        self._read = keys.to_dict()
        self._names = list(dict.fromkeys([*self._member.columns.outputs, *self._read]))

    def batch(self) -> _LazyBatch:
        return _LazyBatch({name: _Unread(self._value, name) for name in self._names})

    def _value(self, name: str) -> object:
        if name not in self._read:
            self._read_output(name)
        return copy.deepcopy(self._read[name])  # a callable may change it in place

    def _read_output(self, name: str) -> None:
        window_reader = self._member.window_reader
        column = self._member.columns.outputs[name]
        if name == mask_name(column):
            self._read[name] = window_reader.mask(column, self._windows, ReadHints())
            return
        with cache_plan_for(self._reader, self._member, column).followed():
            self._read |= window_reader.read(self._windows, ReadHints(), only=[column]).to_dict()

    @property
    def nbytes(self) -> int:
        return sum(value.nbytes for value in self._read.values() if isinstance(value, torch.Tensor))

    def _spelled(self, at: int) -> str:
        keys = self._member.spec.keys
        if not keys:
            return str(self._windows[at])
        return ", ".join(f"{key}={np.asarray(self._read[key])[at]}" for key in keys)

    def __str__(self) -> str:
        return f"the windows from {self._spelled(0)} to {self._spelled(-1)}"


class _Pooled:
    """What one callable has given so far."""

    def __init__(self, name: str, function: Derivation, key: int):
        self._name = name
        self._function = function
        self._key = key
        self._shape: tuple[int, ...] = ()  # without the first axis
        self._total: Accumulator | None = None  # until it gives a value

    def add(self, windows: _Windows) -> int:
        """Calls it on those windows, and returns the bytes of its result."""
        values = self._checked(self._function(windows.batch()), windows)
        if not len(values):
            return 0
        if self._total is None:
            self._shape = values.shape[1:]
            self._total = Accumulator(sample_size(self._shape), self._key)
        by_component = np.ascontiguousarray(values.reshape(len(values), -1).T)  # which sums fastest
        self._total.add(by_component.T, len(values))
        return values.nbytes

    def _checked(self, result: object, windows: _Windows) -> np.ndarray:
        """In float64."""
        tensor = self._as_tensor(result)
        shape = tuple(tensor.shape[1:])
        if len(tensor) and self._total is not None and shape != self._shape:
            raise ArgumentError(
                f'stats["{self._name}"] gave values of the shape {self._shape}, and then {shape}.',
                remedy="Only the first axis may vary.",
            )
        values = tensor.detach().cpu().double().numpy()
        if not np.isfinite(values).all():
            raise DataError(
                f'stats["{self._name}"] gave a NaN or an infinity in {windows}, which would spoil every statistic.',
                self._name,
                remedy="Repair the data, or leave those values out in the callable.",
            )
        return values

    def _as_tensor(self, result: object) -> torch.Tensor:
        if isinstance(result, np.ndarray) and result.dtype.kind in "biuf":
            result = torch.from_numpy(result.astype(np.float64))
        shown = type(result).__name__
        if isinstance(result, torch.Tensor):
            can_be_pooled = result.ndim > 0 and 0 not in result.shape[1:]
            if can_be_pooled and not result.is_complex():
                return result
            shown = f"{result.dtype} {tuple(result.shape)}"
        raise ArgumentError(
            f'stats["{self._name}"] must return real numbers with a first axis to pool, not a {shown}.',
            remedy="Return a tensor or an array.",
        )

    def statistics(self) -> Statistics:
        if self._total is None:
            raise ArgumentError(
                f'stats["{self._name}"] gave no value for any window, so it has no statistics.',
                remedy="Check what the callable selects.",
            )
        return Statistics(self._total, self._shape, 1)


def derived_statistics(reader: Reader, functions: Mapping[str, Derivation], seed: int) -> dict[str, Statistics]:
    """Over every window once, whatever a mixture's weights."""
    for name, function in functions.items():
        if not callable(function):
            raise ArgumentError(
                f'stats["{name}"] must be a callable that takes a batch, not {function!r}.',
                remedy="Ask for plain columns in a call of their own.",
            )
    key = derive(arguments.integer("seed", seed))
    derived = {name: _Pooled(name, function, key) for name, function in functions.items()}

    with runtime.progress("Measuring", len(reader), "windows") as bar:
        for number, member in enumerate(reader.members):
            start = 0
            count = _FIRST_WINDOWS
            while start < len(member):
                stop = min(start + count, len(member))
                windows = _Windows(reader, number, np.arange(start, stop))
                result_bytes = [each.add(windows) for each in derived.values()]
                bar.update(stop - start)

                fitting = _BATCH_BYTES * (stop - start) // max(windows.nbytes, *result_bytes, 1)
                count = max(1, min(_GROWTH * count, fitting, _MOST_WINDOWS))
                start = stop
    return {name: each.statistics() for name, each in derived.items()}
