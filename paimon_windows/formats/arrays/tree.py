"""What the import needs of a file of arrays, whatever its format."""

from __future__ import annotations

import math
import sys
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from types import EllipsisType
from typing import Protocol

import numpy as np

from ...errors import DataError, PaimonWindowsError
from ..faults import BadInput, RefusedByLibrary, complaint, library_call
from ..paths import by_numbers

_MOST_DEPTH = 32
_MOST_NAMES = 10_000  # in one episode
_MOST_VALUE_BYTES = 256 << 20
_MOST_CHUNK_BYTES = 1 << 30
_MOST_LIST_BYTES = 64 << 20


IsSkipped = Callable[[str], bool]  # by a name


class StoredArray(Protocol):
    """What h5py's datasets and zarr's arrays have in common."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __getitem__(self, rows: slice | EllipsisType, /) -> np.ndarray: ...


@dataclass(eq=False)
class Array:
    """A dataset of HDF5, or an array of Zarr. A `BadInput` says what is wrong with it."""

    stored: StoredArray
    holds: str  # "numbers", "text" (or bytes in its place), "bytes" of varying length, or "other"
    chunks: tuple[int, ...] | None  # the shape of the parts that are stored, and decoded, as one
    list_chunks: Callable[[], Iterable[int] | None]  # for each stored one its number on the first axis; None for all
    _kept: tuple[int, np.ndarray] | None = field(default=None, repr=False)  # the chunk that was read last

    def __post_init__(self) -> None:
        self.shape: tuple[int, ...] = self.stored.shape
        self.dtype: np.dtype = self.stored.dtype
        self.row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize

    @property
    def has_one_value_per_row(self) -> bool:
        return self.shape[1:] in ((), (1,))

    @property
    def is_one_text(self) -> bool:
        return self.holds == "text" and self.shape in ((1,), (1, 1))

    def require_bounded(self) -> None:
        if self.shape and self.shape[0] > sys.maxsize:
            raise BadInput(f"has the shape {self.shape}, which is more rows than can be counted")
        if self.chunks and 0 in self.chunks and 0 not in self.shape:
            raise BadInput(f"has chunks of the shape {self.chunks}, which hold nothing")
        if self.row_bytes > _MOST_VALUE_BYTES:
            raise BadInput(f"has the shape {self.shape}, which is over 256 MiB for each frame")
        if self.chunks and self.chunks[0] * self.row_bytes > _MOST_CHUNK_BYTES:
            raise BadInput(f"has chunks of {self.chunks[0]:,} frames, which are over 1 GiB. Store smaller ones")

    def read(self, start: int, stop: int) -> np.ndarray:
        """Without axes, it is the same for each frame. Whole chunks are read and kept, as the next read is near."""
        if not self.shape:
            return np.repeat(self._read_stored(...), stop - start)
        if self._kept is not None:
            first, rows = self._kept
            if first <= start <= stop <= first + len(rows):
                return rows[start - first : stop - first]

        step = 1
        if self.chunks:
            step = max(1, self.chunks[0])
        first = start // step * step
        end = min(_divide_up(stop, step) * step, self.shape[0])
        rows = self._read_stored(slice(first, end))
        if step > 1:
            self._kept = (first, rows)
        return rows[start - first : stop - first]

    def whole(self) -> np.ndarray:
        """For a list, such as that of the episodes' ends."""
        self.require_bounded()
        if math.prod(self.shape) * self.dtype.itemsize > _MOST_LIST_BYTES:
            raise BadInput(f"has the shape {self.shape}, which is over 64 MiB for a list")
        return self._read_stored(...)

    def _read_stored(self, rows: slice | EllipsisType) -> np.ndarray:
        with library_call():
            return np.asarray(self.stored[rows])

    def unwritten(self, rows: range) -> int:
        """How many of those frames the file has no data for. They read as its fill value."""
        if self._whole_chunks is None:
            return 0
        step = (self.chunks or self.shape)[0]
        low, high = self._whole_chunks.searchsorted([rows.start // step, _divide_up(rows.stop, step)])
        starts = self._whole_chunks[low:high] * step
        written = np.minimum(starts + step, rows.stop) - np.maximum(starts, rows.start)
        return len(rows) - int(written.sum())

    @cached_property
    def _whole_chunks(self) -> np.ndarray | None:
        """The numbers on the first axis for which every chunk is stored. None if nothing is missing."""
        if not self.shape or 0 in self.shape:
            return None
        listed = self.list_chunks()
        if listed is None:
            return None
        chunk_shape = self.chunks or self.shape
        across = count_chunks(self.shape[1:], chunk_shape[1:])
        whole = [number for number, count in Counter(listed).items() if count >= across]
        return np.array(sorted(whole), np.int64)


def count_chunks(shape: Sequence[int], chunk_shape: Sequence[int]) -> int:
    return math.prod(_divide_up(size, part) for size, part in zip(shape, chunk_shape, strict=True))


def _divide_up(size: int, part: int) -> int:
    return (size + part - 1) // part


def most_rows(arrays: Mapping[str, Array]) -> int:
    return max((array.shape[0] for array in arrays.values() if array.shape), default=0)


class Tree(ABC):
    """An open file. A group is named by its path, and the top by ""."""

    format: str
    stores_all_it_is_given: bool  # whether a chunk that is missing was surely never written

    def __init__(self, path: Path):
        self.path = path

    @abstractmethod
    def names(self, group: str) -> Sequence[str]:
        """Those in a group."""

    @abstractmethod
    def array(self, name: str) -> Array | None:
        """None if that is a group, or holds nothing."""

    @abstractmethod
    def is_group(self, name: str) -> bool: ...

    @abstractmethod
    def attributes(self, group: str) -> Mapping[str, object]:
        """Those of a group or an array. One that cannot be read is None."""

    @abstractmethod
    def close(self) -> None: ...

    def videos(self, place: int) -> dict[str, Path]:
        """By camera, where the videos of the file's episode at that place should be."""
        return {}

    def groups(self, group: str) -> list[str]:
        return sorted((name for name in self.names(group) if self.is_group(joined(group, name))), key=by_numbers)

    def arrays(self, group: str, is_skipped: IsSkipped = lambda name: False) -> dict[str, Array]:
        """All below a group, by their paths from it."""
        found = {}
        pending = [""]
        count = 0
        while pending:
            prefix = pending.pop()
            children = self.names(joined(group, prefix))
            count += len(children)
            if prefix.count("/") > _MOST_DEPTH or count > _MOST_NAMES:
                raise DataError(
                    f"{self.path} has over {_MOST_NAMES:,} names in an episode, or groups over {_MOST_DEPTH} deep, or "
                    "a link in a circle.",
                    remedy="Leave those out with --skip (skip=).",
                )
            for child in children:
                name = joined(prefix, child)
                if is_skipped(name):
                    continue
                if self.is_group(joined(group, name)):
                    pending.append(name)
                    continue
                array = self.array(joined(group, name))
                if array is not None:
                    found[name] = array
        return {name: found[name] for name in sorted(found, key=by_numbers)}


def joined(group: str, name: str) -> str:
    return f"{group}/{name}".strip("/")


def has(tree: Tree, name: str) -> bool:
    group, _, last = name.rpartition("/")
    if group and not has_group(tree, group):
        return False
    return last in tree.names(group)


def has_group(tree: Tree, name: str) -> bool:
    return has(tree, name) and tree.is_group(name)


@contextmanager
def reading(subject: object, format: str) -> Iterator[None]:
    """Says what was being read when the format's library or the disk failed. Other errors pass as they are."""
    try:
        yield
    except PaimonWindowsError:  # a StorageError is an OSError too
        raise
    except (RefusedByLibrary, OSError) as error:
        raise DataError(
            f"{subject} cannot be read as {format}: {complaint(error)}.", remedy="Copy it again, or leave it out."
        ) from None
