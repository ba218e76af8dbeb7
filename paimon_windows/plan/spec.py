"""What a window is, once a dataset's arguments are checked and brought into one form."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..digests import digest

MAX_OFFSET = 10**9
# "first" and "last" are offsets so far away that they always stop at an end of the sequence.
FIRST = -(2**40)
LAST = 2**40
ENDS = {"first": FIRST, "last": LAST}
FILLER = "is_filler"
DATASET_INDEX = "dataset_index"


def mask_name(column: str) -> str:
    return f"{column}_is_pad"


@dataclass(frozen=True)
class WindowSpec:
    """`offsets` has every output column, in order. A stream's column is read `seconds` after each of its frames."""

    offsets: dict[str, tuple[int, ...]]
    group_key: str | None
    order_key: str | None
    stride: int
    boundary: str
    gaps: str
    pad_values: dict[str, Any]
    aliases: dict[str, str] = field(default_factory=dict)
    singles: frozenset[str] = frozenset()  # the columns that get no frame axis
    seconds: dict[str, tuple[float, ...]] = field(default_factory=dict)
    time_key: str | None = None
    time_unit: str | None = None
    drop_n_first_frames: int = 0
    drop_n_last_frames: int = 0

    @property
    def columns(self) -> list[str]:
        return list(self.offsets)

    @property
    def keys(self) -> list[str]:
        """Those that every sample has."""
        return [key for key in (self.group_key, self.order_key) if key is not None]

    @property
    def is_ordered_by_time(self) -> bool:
        return self.group_key is not None and self.order_key is None

    @property
    def uses_time(self) -> bool:
        return self.is_ordered_by_time or bool(self.seconds)

    @property
    def reach(self) -> tuple[int, int]:
        """The smallest and the largest offset of any column."""
        return self.reach_of(self.offsets)

    def reach_of(self, columns: Iterable[str]) -> tuple[int, int]:
        counted = [offset for column in columns for offset in self.offsets[column] if FIRST < offset < LAST]
        return min(counted, default=0), max(counted, default=0)

    def original(self, column: str) -> str:
        """The column that an alias reads, or else the column itself."""
        return self.aliases.get(column, column)

    def identity(self) -> dict[str, Any]:
        """The part of a checkpoint that says which windows these are. What is not used is left out."""
        always = {name: getattr(self, name) for name in ("group_key", "order_key", "stride", "boundary", "gaps")}
        if_used = {
            "frame_offsets": {name: _spell(each) for name, each in self.offsets.items() if self.has_offsets(name)},
            "delta_timestamps": {name: _abridge(str(list(each))) for name, each in self.seconds.items()},
            "pad_values": {name: _spell_pad(value) for name, value in self.pad_values.items()},
            "aliases": self.aliases,
            "time_key": self.uses_time and self.time_key,
            "time_unit": self.uses_time and self.time_unit,
            "drop_n_first_frames": self.drop_n_first_frames,
            "drop_n_last_frames": self.drop_n_last_frames,
        }
        return {"columns": sorted(self.offsets), **always, **{name: each for name, each in if_used.items() if each}}

    def has_offsets(self, column: str) -> bool:
        if column in self.seconds:
            return any(self.offsets[column])
        return self.offsets[column] != (0,)


def _spell(offsets: tuple[int, ...]) -> str:
    if len(offsets) > 2 and offsets == tuple(range(offsets[0], offsets[0] + len(offsets))):
        return f"{offsets[0]}..{offsets[-1]}"
    names = {offset: name for name, offset in ENDS.items()}
    return _abridge(str([names.get(offset, offset) for offset in offsets]))


def _spell_pad(value: Any) -> str:
    if isinstance(value, bytes | bytearray | memoryview):
        return f"bytes {digest(bytes(value).hex())}"
    plain = value
    if hasattr(value, "tolist"):
        plain = value.tolist()
    cells = np.asarray(plain, object)
    if all(isinstance(cell, int | float | np.number) for cell in cells.flat):
        plain = cells.astype(np.float64).tolist()  # so that 0 and 0.0 are one value
    return _abridge(repr(plain))


def _abridge(text: str) -> str:
    if len(text) <= 80:
        return text
    return f"{text[:40]}... {digest(text)}"
