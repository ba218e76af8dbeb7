"""What all columns share: reading any rows into one array."""

from __future__ import annotations

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any, NamedTuple, SupportsInt, TypeVar

import numpy as np
import torch

from ...cache.demands import Footprint
from ...cache.store.hints import ReadHints
from ...errors import ArgumentError, DataError
from ...media.options import BadValue, numpy_dtype
from ...plan.frames import FrameIndex, Ranges

T = TypeVar("T")

_FEW_ROWS = 256
# Of one read, when going through all rows.
_CHUNK_NUMBERS = 2**22
_CHUNK_ROWS = 2**16


class FrameSpec(NamedTuple):
    """One frame of a column. Without a dtype, it is a Python object."""

    shape: tuple[int, ...]
    dtype: torch.dtype | None

    def __str__(self) -> str:
        if self.dtype is None:
            return "list"
        return f"{str(self.dtype).removeprefix('torch.')} {self.shape}"


class Values(NamedTuple):
    """What a column gives for some rows."""

    data: Any  # an array with a leading axis for the rows, or a list
    masked: np.ndarray | None = None  # the rows that count as padding, as they are corrupt or unmatched
    extras: Mapping[str, np.ndarray] = MappingProxyType({})  # a number for each row, for each of `Column.extras`

    def overwrite(self, slots: np.ndarray, value: object) -> None:
        """Sets the marked slots to that value, and their extras to zero."""
        if isinstance(self.data, list):
            for slot in np.flatnonzero(slots):
                self.data[slot] = copy.deepcopy(value)
        else:
            self.data[slots] = value
        for extra in self.extras.values():
            extra[slots] = 0

    def clear(self, slots: np.ndarray) -> None:
        """Sets the marked slots to zeros, or to None in a list."""
        self.overwrite(slots, None if isinstance(self.data, list) else 0)


@dataclass(frozen=True)
class ColumnInfo:
    """What a column knows of its dataset. `frame_specs` outlives it, and travels to other processes."""

    name: str
    stored: str  # the name that it is read under, which differs for an alias and within a joined table
    frames: FrameIndex
    frame_specs: dict[str, FrameSpec]
    overlap: int = 0  # how many frames a piece of the stratified order reads from the start of another piece

    def without_frame_spec(self) -> ColumnInfo:
        """For a column that another is made from, and whose frames therefore differ from the dataset's."""
        return replace(self, frame_specs={})

    def error(self, row: SupportsInt, problem: object, *, remedy: str = "") -> DataError:
        """It names the column, and the episode and frame that the row holds."""
        return self.frames.row_error(self.name, int(row), str(problem), remedy=remedy)

    def error_of(self, row: SupportsInt, fault: BadValue) -> DataError:
        return self.error(row, f"{fault.cause}.", remedy=fault.remedy)

    def first_rows(self) -> Iterator[int]:
        """The rows of the frames in order, for a search that usually ends at the first."""
        for start in range(0, len(self.frames), _FEW_ROWS):
            stop = min(start + _FEW_ROWS, len(self.frames))
            yield from self.frames.rows(np.arange(start, stop)).tolist()


class Column(ABC):
    """A new kind needs `read`, and `_find_frame_spec` if it gives tensors."""

    is_tensor = True
    is_image = False  # whether a frame is `(C, H, W)`
    is_slow = False  # whether it decodes each value on its own, which is worth worker processes
    masks_faults = False  # whether a bad value counts as padding
    extras: tuple[str, ...] = ()  # its further outputs, which a batch has as `<column>_<extra>`

    def __init__(self, info: ColumnInfo):
        self.info = info

    @property
    def stored(self) -> Column:
        """The column that holds the values, which for a joined one lies in the other table."""
        return self

    def at_frames(self) -> Column:
        """The column with one value for each frame of the dataset."""
        return self

    def frame_spec(self) -> FrameSpec:
        if self.info.name not in self.info.frame_specs:
            self.info.frame_specs[self.info.name] = self._find_frame_spec()
        return self.info.frame_specs[self.info.name]

    def _find_frame_spec(self) -> FrameSpec:
        return FrameSpec((), None)

    def chunk_rows(self) -> int:
        """How many rows to read at once when going through all of them."""
        shape, dtype = self.frame_spec()
        if dtype is None:
            return _FEW_ROWS
        fitting = _CHUNK_NUMBERS // max(1, math.prod(shape))
        return min(max(1, fitting), _CHUNK_ROWS)

    @abstractmethod
    def read(self, rows: np.ndarray, skip: np.ndarray | None, hints: ReadHints) -> Values:
        """The values of `rows`, in new memory. Slots marked in `skip` may hold anything, and raise nothing."""

    def decoding(self) -> list[object] | None:
        """As JSON data, all that decides the values besides what is stored. With None, no result may be cached."""
        return []

    def observation_spec(self) -> FrameSpec:
        """That of one of its `observations`."""
        return self.frame_spec()

    def observations(self, values: Values) -> tuple[np.ndarray, np.ndarray]:
        """What statistics pool of those values, along a first axis, and the slot that each one comes from."""
        return values.data, np.arange(len(values.data))

    def prefetch(self, rows: np.ndarray) -> None:  # noqa: B027
        """Fetches what these rows need beyond their splits' blocks."""

    def footprints(self) -> list[Footprint]:
        """What it puts into the cache."""
        return []

    def frame_entries(self, frames: Ranges) -> set[str]:
        """The entries that would hold those frames once they are decoded."""
        return set()

    def pad_value(self, value: object) -> object:
        """A user's pad value as one frame of `read`'s result."""
        shape, dtype = self.frame_spec()
        if dtype is None:
            return value
        with suppress(TypeError, ValueError, RuntimeError):  # by which NumPy and torch refuse a value or a shape
            numbers = value if isinstance(value, torch.Tensor) else np.array(value)
            given = torch.as_tensor(numbers, device="cpu")
            frame = given.to(dtype)
            may_round = dtype.is_floating_point or dtype.is_complex
            if may_round or frame.tolist() == given.tolist():
                return to_numpy(frame.broadcast_to(shape))
        raise ArgumentError(
            f'pad_values["{self.info.name}"] is {str(value)[:60]}, which is no frame of {FrameSpec(shape, dtype)}.',
            remedy="Give a number that the dtype holds, or an array of that shape.",
        )


class WrappingColumn(Column):
    """A column whose values are made from those of another, which does the fetching and the caching."""

    def __init__(self, info: ColumnInfo, inner: Column):
        super().__init__(info)
        self._inner = inner

    def prefetch(self, rows: np.ndarray) -> None:
        self._inner.prefetch(rows)

    def footprints(self) -> list[Footprint]:
        return self._inner.footprints()

    def frame_entries(self, frames: Ranges) -> set[str]:
        return self._inner.frame_entries(frames)


def to_numpy(tensor: torch.Tensor) -> np.ndarray:
    """NumPy has no bfloat16, so that travels as its bits."""
    if tensor.dtype == torch.bfloat16:
        tensor = tensor.view(torch.int16)
    return tensor.numpy()


def from_numpy(array: np.ndarray, dtype: torch.dtype | None) -> torch.Tensor:
    """The other half of `to_numpy`, for the values of a column of that dtype."""
    tensor = torch.from_numpy(array)
    if dtype == torch.bfloat16:
        return tensor.view(dtype)
    return tensor


def bits_dtype(dtype: torch.dtype) -> np.dtype:
    """That of the array which `to_numpy` gives."""
    if dtype == torch.bfloat16:
        return np.dtype(np.int16)
    return numpy_dtype(dtype)


def wanted_rows(rows: np.ndarray, skip: np.ndarray | None) -> list[int]:
    """The distinct rows of the slots that are not skipped, sorted."""
    if skip is not None:
        rows = rows[~skip]
    return sorted(set(rows.tolist()))


def spread(values: Sequence[T], distinct: list[int], rows: np.ndarray) -> list[T | None]:
    """From a value for each of the `distinct` rows to one for each slot. A row that is not among them gets None."""
    by_row = dict(zip(distinct, values, strict=True))
    return [by_row.get(row) for row in rows.tolist()]
