"""A member's columns, which each process opens for itself, and what is known of each."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

from ...errors import ArgumentError
from ...plan.frames import PIECE_FRAMES, FrameIndex
from ...plan.spec import WindowSpec
from ...runtime import PerProcess
from ..columns.base import Column, ColumnInfo, FrameSpec
from ..columns.decoders import Decode
from ..columns.values import NumberColumn
from .batch import output_names


class ColumnSource(Protocol):
    """Where a member's values lie: in tables, or in memory. `stored` is a column's name there, which is no alias."""

    @property
    def has_large_rows(self) -> bool:
        """Whether its rows are large even without a decoder."""

    def open(self, info: ColumnInfo, options: Decode | None) -> Column:
        """`options` is the column's value in `decode=`."""

    def is_joined(self, stored: str) -> bool: ...

    def is_video(self, stored: str) -> bool: ...


class MemberColumns(Mapping[str, Column]):
    """By the names that the dataset gives them.

    Attributes:
        decoders: The value in `decode=` of each column that has one.
        lead: How many frames before its anchor a window starts, in the binary columns.
        outputs: For each name in a user's batch, in order, the key or column that it belongs to.
    """

    def __init__(
        self,
        spec: WindowSpec,
        frames: FrameIndex,
        source: ColumnSource,
        decoders: Mapping[str, Decode],
        binary: Sequence[str],
    ):
        self._spec = spec
        self._frames = frames
        self._source = source
        self._binary = binary
        self._frame_specs: dict[str, FrameSpec] = {}  # the columns fill it, and it travels to other processes
        self._opened: PerProcess[dict[str, Column]] = PerProcess()
        self.decoders = decoders
        self.lead, _ = spec.reach_of(binary)
        self.outputs = self._outputs()

    def __getitem__(self, name: str) -> Column:
        return self._opened.get(self._open_all)[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._spec.columns)

    def __len__(self) -> int:
        return len(self._spec.columns)

    def _open_all(self) -> dict[str, Column]:
        return {name: self._source.open(self._info(name), self.decoders.get(name)) for name in self}

    def _info(self, name: str) -> ColumnInfo:
        overlap = 0
        if not self.is_joined(name):
            _, last = self._spec.reach_of([name])
            overlap = (last - self.lead) % PIECE_FRAMES
        return ColumnInfo(name, self._spec.original(name), self._frames, self._frame_specs, overlap)

    def _outputs(self) -> dict[str, str]:
        owners = {key: key for key in self._spec.keys}
        for name, column in self.items():
            for output in output_names(name, column.extras):
                if output in owners:
                    raise ArgumentError(
                        f"Both {owners[output]!r} and {name!r} would give a batch its {output!r}.",
                        remedy="Leave one of them out of columns=, and read it under another name with aliases=.",
                    )
                owners[output] = name
        return owners

    def is_joined(self, name: str) -> bool:
        return self._source.is_joined(self._spec.original(name))

    def is_video(self, name: str) -> bool:
        return self._source.is_video(self._spec.original(name))

    def frame_specs(self) -> dict[str, FrameSpec]:
        return {name: column.frame_spec() for name, column in self.items()}

    @property
    def has_large_frames(self) -> bool:
        """Whether batches are large enough for worker threads to pay. Gathering a few numbers holds the GIL."""
        decodes = any(not isinstance(self[name].stored, NumberColumn) for name in self.decoders)
        return decodes or self._source.has_large_rows

    @property
    def windows_share_frames(self) -> bool:
        """Whether neighbouring windows need the same decoding, so that it pays to keep them close in an order."""
        for name in self._binary:
            has_several_frames = len(set(self._spec.offsets[name])) > 1
            if has_several_frames or self.is_video(name) or self.is_joined(name):
                return True
        return False
