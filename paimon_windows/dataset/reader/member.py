"""A member: the windows of one table, or of data in memory, at one version. A dataset has one, a mixture several."""

from __future__ import annotations

import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch

from ... import arguments
from ...cache.disk import DiskCache
from ...cache.store.hints import ReadHints
from ...digests import digest
from ...errors import ArgumentError
from ...plan.frames import PIECE_FRAMES, Ranges, containing
from ...plan.orders import Population
from ...plan.picks import Picks
from ...plan.spec import FIRST, LAST, WindowSpec
from ...plan.windows import WindowIndex
from ...runtime import PerProcess
from ...table.joined_tables import Tables, Versions
from ...table.snapshot import Split
from ..arguments import DatasetArguments
from ..columns.base import Column, ColumnInfo, FrameSpec
from ..columns.values import NumberColumn
from ..index.epochs import EpochRules
from ..index.scanning import Scanner
from .batch import Batch, ColumnBatch, output_names

Data = dict[str, torch.Tensor | list[Any]]  # the columns of `from_tensors`


class Member:
    """Immutable once built. If it has no windows yet, `cause` says why, and this is all there is to it."""

    def __init__(
        self, origin: Tables | Data, given: DatasetArguments, spec: WindowSpec, cause: Exception | None = None
    ):
        self.origin = origin
        self.tables = origin if isinstance(origin, Tables) else None
        self.arguments = given
        self.spec = spec
        self.token = uuid.uuid4().hex  # by which it is known in other processes
        self._cause = cause

    def __len__(self) -> int:
        return 0

    def filled(self) -> FilledMember:
        """Itself if it has windows. Otherwise it raises the error that says why not."""
        assert self._cause is not None
        raise type(self._cause)(*self._cause.args)

    @property
    def versions(self) -> Versions:
        """Of its own table and the joined ones. Data in memory has the version None."""
        return (None,) if self.tables is None else self.tables.versions

    def identity(self) -> dict[str, Any]:
        holdouts = ", then ".join(map(str, self.arguments.holdouts)) or None
        return {**self.spec.identity(), "holdouts": holdouts, "windows": len(self)}

    def content(self) -> str:
        """A name for the rows that it reads."""
        return ""

    def cautions(self) -> list[str]:
        """What to warn of when a dataset is made."""
        return []


class FilledMember(Member, ABC):
    disk: DiskCache | None = None

    def __init__(
        self,
        origin: Tables | Data,
        given: DatasetArguments,
        rules: EpochRules,
        scanner: Scanner,
        windows: WindowIndex,
        picks: Picks | None,
        binary: Sequence[str],
    ):
        super().__init__(origin, given, spec := windows.spec)
        self.decoders = given.decoders(spec.columns, binary)
        self.frames = windows.frames
        self.windows = windows
        self.picks = picks
        self._binary = binary
        self._rules = rules
        self._scanner = scanner
        self._frame_specs: dict[str, FrameSpec] = {}
        self._columns: PerProcess[dict[str, Column]] = PerProcess()
        self.outputs = _outputs(self.columns, spec.keys)
        self._pads = {name: self.columns[name].pad_value(value) for name, value in spec.pad_values.items()}
        self._offsets = {offsets: np.array(offsets) for offsets in spec.offsets.values()}
        for name in spec.seconds:
            self.columns[name].frame_spec()  # which refuses to interpolate what is not floating point

    def __len__(self) -> int:
        return len(self.windows)

    def filled(self) -> FilledMember:
        return self

    @property
    def columns(self) -> dict[str, Column]:
        return self._columns.get(lambda: {name: self._column(self._info(name)) for name in self.spec.columns})

    @abstractmethod
    def _column(self, info: ColumnInfo) -> Column: ...

    def is_joined(self, column: str) -> bool:
        return False

    def is_video(self, column: str) -> bool:
        return False

    @property
    def has_frames(self) -> bool:
        """Whether batches are large enough for worker threads to pay. Gathering a few numbers holds the GIL."""
        return any(not isinstance(self.columns[name].stored, NumberColumn) for name in self.decoders)

    @property
    def population(self) -> Population:
        """What an order needs. It follows from the windows and the stored types, never from the decode options."""
        shares = any(
            self.is_video(name) or len(set(self.spec.offsets[name])) > 1 or self.is_joined(name)
            for name in self._binary
        )
        return Population(self.windows, self.picks, shares, self._lead)

    @property
    def _lead(self) -> int:
        return self.spec.reach_of(self._binary)[0]

    def _info(self, name: str) -> ColumnInfo:
        overlap = 0 if self.is_joined(name) else (self.spec.reach_of([name])[1] - self._lead) % PIECE_FRAMES
        return ColumnInfo(name, self.spec.original(name), self.frames, self._frame_specs, overlap)

    def reads_per_frame(self, column: str) -> float:
        """About how often an epoch reads a frame of the column, if it reads it at all."""
        offsets = set(self.spec.offsets[column])
        if offsets & {FIRST, LAST} or (self.is_joined(column) and column not in self.spec.seconds):
            return len(self) / len(self.frames.episodes)
        frames = len(set(self.spec.seconds.get(column, offsets)))
        return frames / self.spec.stride * self.population.size / len(self)

    def distinct(self, column: str) -> list[Any]:
        """The values that a stored column has in its frames, without nulls, in the order in which they first come."""
        found = self._scanner.scan([column])
        return list(found.values[column].take(self.frames.divided(found.bounds)[1]).drop_null().unique().to_pylist())

    def frame_specs(self) -> dict[str, FrameSpec]:
        return {name: column.frame_spec() for name, column in self.columns.items()}

    def cautions(self) -> list[str]:
        if not self.spec.keys or not len(short := self.windows.short_episodes()):
            return []
        return [
            f"{len(short):,} of {len(self.frames.episodes):,} episodes are too short to give any window, and are left "
            f"out: {arguments.listing(short.tolist(), 5)}. "
            'To use them, pass boundary="pad", or use shorter windows and drop fewer frames.'
        ]

    def read(self, windows: np.ndarray, hints: ReadHints, only: Collection[str] | None = None) -> Batch:
        """The keys, and all columns or `only` those."""
        spec, anchors = self.spec, self.windows.anchors(windows)
        batch = Batch({}, {})
        for name, keys in zip(spec.keys, self.windows.keys(anchors), strict=False):
            batch.keys[name] = keys.tolist() if keys.dtype == object else torch.from_numpy(keys)
        found: dict[tuple[int, ...], tuple[np.ndarray, np.ndarray]] = {}
        for name in spec.offsets if only is None else only:
            if (offsets := spec.offsets[name]) not in found:
                found[offsets] = self.windows.rows(anchors, self._offsets[offsets])
            batch.columns[name] = self._read_column(name, *found[offsets], hints)
        return batch

    def _read_column(self, name: str, rows: np.ndarray, is_pad: np.ndarray, hints: ReadHints) -> ColumnBatch:
        """`rows` and `is_pad` are `(windows, frames)`."""
        column, skip = self.columns[name], is_pad.ravel() if name in self._pads and is_pad.any() else None
        data, masked, extras = values = column.read(rows.ravel(), skip, hints)
        if skip is not None:
            values.overwrite(skip, self._pads[name])
        shape, width = (rows.shape[:1], 0) if name in self.spec.singles else (rows.shape, rows.shape[1])
        if isinstance(data, list):
            data = [data[start : start + width] for start in range(0, len(data), width)] if width else data
        else:
            data = torch.from_numpy(data.reshape(shape + data.shape[1:]))
            data = data.view(torch.bfloat16) if column.frame_spec().dtype == torch.bfloat16 else data
        mask = torch.from_numpy((is_pad.copy() if masked is None else is_pad.ravel() | masked).reshape(shape))
        return ColumnBatch(data, mask, {extra: torch.from_numpy(each.reshape(shape)) for extra, each in extras.items()})

    def mask(self, column: str, windows: np.ndarray, hints: ReadHints) -> torch.Tensor:
        """A column's pad mask. Its values are read only if the mask depends on them, or on a stream."""
        if self.columns[column].stored.masks_faults or column in self.spec.seconds:
            return self.read(windows, hints, [column]).columns[column].is_pad
        _, is_pad = self.windows.rows(self.windows.anchors(windows), np.array(self.spec.offsets[column]))
        return torch.from_numpy(is_pad[:, 0] if column in self.spec.singles else is_pad)

    def prefetch(self, windows: np.ndarray, splits: Sequence[int]) -> None:
        """Brings what `windows` need from `splits` into the cache, and what those rows need of joined tables."""
        self.fetch_splits(splits)
        for name, column in self.columns.items():
            if name in self.decoders or self.is_joined(name):
                offsets = self.spec.offsets[name]
                rows = self.windows.first_rows(windows, tuple(set(offsets)) if name in self.spec.seconds else offsets)
                column.prefetch(rows[np.isin(containing(self.frames.split_bounds, rows), splits)])

    def frame_entries(self, windows: Ranges) -> set[str]:
        """The cache's entries for the decoded frames of those windows."""
        frames = {name: self.windows.frame_ranges(windows, name) for name in self.decoders}
        return set().union(*(self.columns[name].frame_entries(each) for name, each in frames.items()))

    @cached_property
    def _index_digest(self) -> str:
        frames, pieces = self.frames, self.windows.pieces
        episodes = frames.episodes.tolist() if frames.episodes.dtype == object else frames.episodes
        sequences = (frames.sequence_bounds, frames.sequence_episode, frames.sequence_frame)
        return digest(episodes, *sequences, pieces.first, pieces.split_bounds)

    def identity(self) -> dict[str, Any]:
        return {**super().identity(), **self._selection(), **self._rules.identity(), "index": self._index_digest}

    @abstractmethod
    def _selection(self) -> dict[str, Any]:
        """What selects the rows and tells their content apart, beside `versions`."""

    def describe(self, split: int) -> tuple[Split | None, int]:
        """A split of the table, if there is one, and about how many bytes of cache it takes."""
        return None, 0

    def split_rows(self) -> dict[str, int]:
        """The rows of each split of the table, by a name for its content."""
        return {}

    def fetch_splits(self, splits: Sequence[int]) -> None:
        """Brings the blocks of those splits into the cache."""

    def remembered(self, key: str, compute: Callable[[], bytes]) -> bytes:
        """The result of `compute`, from the cache if it has one for these rows under `key`."""
        return compute()


def _outputs(columns: Mapping[str, Column], keys: Sequence[str]) -> dict[str, str]:
    """For each name in a user's batch, in order, the key or column that it belongs to."""
    owners = {key: key for key in keys}
    for name, column in columns.items():
        for output in output_names(name, column.extras):
            if output in owners:
                raise ArgumentError(
                    f"Both {owners[output]!r} and {name!r} would give a batch its {output!r}.",
                    remedy="Leave one of them out of columns=, and read it under another name with aliases=.",
                )
            owners[output] = name
    return owners
