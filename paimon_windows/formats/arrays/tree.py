"""What the import needs of a file of arrays, whatever its format."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import DataError, PaimonWindowsError, PaimonWindowsWarning
from ..paths import by_numbers

_MOST_DEPTH = 32
_MOST_NAMES = 10_000  # in one episode
_MOST_VALUE_BYTES, _MOST_CHUNK_BYTES = 256 << 20, 1 << 30
_MOST_LIST_BYTES = 64 << 20


@dataclass(eq=False)
class Array:
    """A dataset of HDF5, or an array of Zarr. A `ValueError` says what is wrong with it."""

    stored: Any
    holds: str  # "numbers", "text" (or bytes in its place), "bytes" of varying length, or "other"
    chunks: tuple[int, ...] | None  # the shape of the parts that are stored, and decoded, as one
    list_chunks: Callable[[], Iterable[int] | None]  # for each stored one its number on the first axis; None for all
    _kept: tuple[int, np.ndarray] | None = field(default=None, repr=False)  # the chunk that was read last

    def __post_init__(self) -> None:
        self.shape: tuple[int, ...] = self.stored.shape
        self.dtype: np.dtype = self.stored.dtype
        self.row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize

    def require_bounded(self) -> None:
        if self.row_bytes > _MOST_VALUE_BYTES:
            raise ValueError(f"has the shape {self.shape}, which is over 256 MiB for each frame")
        if self.chunks and self.chunks[0] * self.row_bytes > _MOST_CHUNK_BYTES:
            raise ValueError(f"has chunks of {self.chunks[0]:,} frames, which are over 1 GiB. Store smaller ones")

    def read(self, start: int, stop: int) -> np.ndarray:
        """Without axes, it is the same for each frame. Whole chunks are read and kept, as the next read is near."""
        if not self.shape:
            return np.repeat(np.asarray(self.stored[...]), stop - start)
        step = self.chunks[0] if self.chunks else 1
        if self._kept is None or not self._kept[0] <= start <= stop <= self._kept[0] + len(self._kept[1]):
            first, end = start // step * step, min(-(-stop // step) * step, self.shape[0])
            rows = self.stored[first:end]
            self._kept = (first, rows) if step > 1 else None
        else:
            first, rows = self._kept
        return rows[start - first : stop - first]

    def whole(self) -> np.ndarray:
        """For a list, such as that of the episodes' ends."""
        self.require_bounded()
        if math.prod(self.shape) * self.dtype.itemsize > _MOST_LIST_BYTES:
            raise ValueError(f"has the shape {self.shape}, which is over 64 MiB for a list")
        return np.asarray(self.stored[...])

    def unwritten(self, rows: range) -> int:
        """How many of those frames the file has no data for. They read as its fill value."""
        if self._whole_chunks is None:
            return 0
        step = (self.chunks or self.shape)[0]
        low, high = self._whole_chunks.searchsorted([rows.start // step, -(-rows.stop // step)])
        starts = self._whole_chunks[low:high] * step
        return len(rows) - int((np.minimum(starts + step, rows.stop) - np.maximum(starts, rows.start)).sum())

    @cached_property
    def _whole_chunks(self) -> np.ndarray | None:
        if not self.shape or 0 in self.shape or (listed := self.list_chunks()) is None:
            return None
        across = math.prod(
            -(-size // part) for size, part in zip(self.shape[1:], (self.chunks or self.shape)[1:], strict=True)
        )
        return np.array(sorted(number for number, count in Counter(listed).items() if count >= across), np.int64)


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
    def attributes(self, group: str) -> Mapping[str, Any]: ...

    @abstractmethod
    def close(self) -> None: ...

    def videos(self, place: int) -> dict[str, Path]:
        """By camera, where the videos of the file's episode at that place should be."""
        return {}

    def groups(self, group: str) -> list[str]:
        return sorted((name for name in self.names(group) if self.is_group(joined(group, name))), key=by_numbers)

    def arrays(self, group: str, is_skipped: Callable[[str], bool]) -> dict[str, Array]:
        """All below a group, by their paths from it."""
        found, pending, count = {}, [""], 0
        while pending:
            names = self.names(joined(group, prefix := pending.pop()))
            if prefix.count("/") > _MOST_DEPTH or (count := count + len(names)) > _MOST_NAMES:
                raise DataError(
                    f"{self.path} has over {_MOST_NAMES:,} names in an episode, or groups over {_MOST_DEPTH} deep, or "
                    "a link in a circle.",
                    remedy="Leave those out with --skip (skip=).",
                )
            for name in (name for name in (joined(prefix, each) for each in names) if not is_skipped(name)):
                if self.is_group(joined(group, name)):
                    pending.append(name)
                elif (array := self.array(joined(group, name))) is not None:
                    found[name] = array
        return dict(sorted(found.items(), key=lambda item: by_numbers(item[0])))


def joined(group: str, name: str) -> str:
    return f"{group}/{name}".strip("/")


@contextmanager
def reading(subject: object, format: str) -> Iterator[None]:
    """Surrounds calls into the format's library. It and its codecs report a damaged file in every way there is."""
    try:
        yield
    except (PaimonWindowsError, PaimonWindowsWarning, MemoryError):
        raise
    except Exception as error:
        cause = str(error).rstrip(".") or type(error).__name__
        raise DataError(
            f"{subject} cannot be read as {format}: {cause}.", remedy="Copy it again, or leave it out."
        ) from None
