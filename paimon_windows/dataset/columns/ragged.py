"""`Ragged`: the decoder of values whose first axis varies, such as point clouds or each frame's sound."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.lib.stride_tricks import sliding_window_view

from ... import arguments, runtime
from ...cache.demands import Footprint
from ...cache.policy import Tier
from ...cache.store.block import Block
from ...cache.store.blocks import BlockStore
from ...cache.store.hints import ReadHints
from ...errors import ArgumentError
from ...media.options import BadValue, torch_dtype
from ...table import numbers
from .base import Column, ColumnInfo, FrameSpec, Values
from .decoders import Decoder, StoredColumn
from .functions import FunctionColumn
from .raw_array import RawArray
from .values import BytesColumn, NumberColumn

MAX_LENGTH = 2**26
LENGTH = "length"


@dataclass(frozen=True)
class Ragged:
    """A column whose values differ in their first axis, read to `(F, length, ...)` and filled up with zeros.

    `<column>_length` is `(F,)` in int64, and counts the items that are no filling.

    Args:
        length: The items that a frame has room for.
        decode: For a column that holds no lists of numbers: a function from a stored value to an array, or a
            `RawArray` whose shape starts with -1.
        overflow: For a value with more items: `"error"`, `"cut"` to keep the first, or `"thin"` to keep some at even
            steps, which are the items `i * n // length` of its `n`.
    """

    length: int
    decode: RawArray | Callable[[Any], Any] | None = None
    overflow: str = "error"

    def __post_init__(self) -> None:
        object.__setattr__(self, "length", arguments.integer("Ragged's length", self.length, 1, MAX_LENGTH))
        arguments.choice("overflow", self.overflow, ("error", "cut", "thin"))
        is_function = callable(self.decode) and self.decode is not bytes and not isinstance(self.decode, Decoder)
        is_raw = isinstance(self.decode, RawArray) and -1 in self.decode.shape
        if not (self.decode is None or is_function or is_raw):
            raise ArgumentError(
                "Ragged's decode must be a function from a stored value to an array, or a RawArray whose shape starts "
                f"with -1, not {self.decode!r}."
            )

    def open_column(self, stored: StoredColumn) -> Column:
        info, store = stored.info, stored.store
        if isinstance(self.decode, RawArray):
            return _RaggedBytes(info, BytesColumn(info, stored.require_payloads(), copies=False), self, self.decode)
        if self.decode is not None:
            return _RaggedResults(info, stored.values, self, self.decode)
        if store is None and stored.payloads is None:
            return _RaggedResults(info, stored.values, self, np.asarray)
        if store is not None and numbers.is_list_of_numbers(store.snapshot.arrow_type(info.stored)):
            return _RaggedLists(info, store, self)
        raise ArgumentError(
            f"Column {info.name!r} holds no lists of numbers, so its Ragged needs decode=: a function from a stored "
            "value to an array or, for bytes, a RawArray whose shape starts with -1."
        )


class _RaggedColumn(Column):
    extras = (LENGTH,)
    _options: Ragged

    def observation_spec(self) -> FrameSpec:
        shape, dtype = self.frame_spec()
        return FrameSpec(shape[1:], dtype)

    def observations(self, values: Values) -> tuple[np.ndarray, np.ndarray]:
        is_item = np.arange(self._options.length) < values.extras[LENGTH][:, None]
        return values.data[is_item], is_item.nonzero()[0]

    def _thinned(self, counts: int | np.ndarray) -> np.ndarray:
        """The items that are kept of so many."""
        return np.arange(self._options.length) * counts // self._options.length

    def _too_long(self, count: int) -> str:
        return (
            f"it has {count:,} items, but its Ragged has room for {self._options.length:,}. Raise the length, or give "
            'overflow="cut" or "thin".'
        )


class _RaggedResults(_RaggedColumn, FunctionColumn):
    """What a function makes of each value."""

    def __init__(self, info: ColumnInfo, inner: Column, options: Ragged, function: Callable[[Any], Any]):
        super().__init__(info, inner, function)
        self._options = options

    def _find_frame_spec(self) -> FrameSpec:
        """An empty list says nothing of its items, so this goes by the first value that does."""
        for row in self.info.first_rows():
            ((_, _, array, dtype),) = self.results(np.array([row]), None, ReadHints())
            if array.shape != (0,):
                break
        else:
            ((_, _, array, dtype),) = self.results(np.array([next(self.info.first_rows())]), None, ReadHints())
        return FrameSpec((self._options.length, *array.shape[1:]), dtype)

    def read(self, rows: np.ndarray, skip: np.ndarray | None, hints: ReadHints) -> Values:
        out, lengths = self.allocate(len(rows), hints), np.zeros(len(rows), np.int64)
        with runtime.timing("decode"):
            for row, slots, array, dtype in self.results(rows, skip, hints):
                try:
                    items = self._kept(array, FrameSpec(array.shape[1:], dtype))
                except BadValue as fault:
                    raise self.info.error(row, fault) from None
                for slot in slots:
                    out[slot, : len(items)], out[slot, len(items) :], lengths[slot] = items, 0, len(items)
        return Values(out, None, {LENGTH: lengths})

    def _kept(self, array: np.ndarray, item: FrameSpec) -> np.ndarray:
        length, overflow, expected = self._options.length, self._options.overflow, self.observation_spec()
        if not array.ndim:
            raise BadValue("it is a single number, and Ragged needs an array. Return one with an axis for the items.")
        if not len(array):
            return np.empty((0, *expected.shape), np.uint8)
        if item != expected:
            raise BadValue(
                f"its items are {item}, but those of the column's first frame are {expected}. Only the first axis may "
                "vary. Make the others and the dtype alike, or leave the row out with where=."
            )
        if len(array) > length and overflow == "error":
            raise BadValue(self._too_long(len(array)))
        return array[self._thinned(len(array))] if len(array) > length and overflow == "thin" else array[:length]


class _RaggedBytes(_RaggedResults):
    is_slow = False

    def __init__(self, info: ColumnInfo, inner: Column, options: Ragged, raw: RawArray):
        super().__init__(info, inner, options, raw.view)
        self._raw = raw

    def decoding(self) -> list[Any]:
        return [repr(self._options)]

    def _find_frame_spec(self) -> FrameSpec:
        return FrameSpec((self._options.length, *self._raw.shape[1:]), torch_dtype(self._raw.dtype.newbyteorder("=")))


class _Lists:
    """A block's lists, as one array of all their items."""

    def __init__(self, array: pa.Array, shape: tuple[int, ...]):
        self.counts = np.asarray(pc.list_value_length(array).fill_null(0), np.int64)
        self.starts = np.cumsum(self.counts) - self.counts
        self.items, is_bad_item = numbers.to_numbers(array.flatten(), shape[1:])
        self.is_bad = np.array(array.is_null())
        if is_bad_item is not None:
            self.is_bad[np.arange(len(array)).repeat(self.counts)[is_bad_item]] = True
        # A frame is copied in one piece from where its list starts, and what belongs to later lists is then cleared.
        # The last ones would reach past the end, and so come from a longer copy of it.
        self._shape, self._width = shape, math.prod(shape)
        self._tail_start = max(0, len(self.items) - shape[0])
        self._tail = self._frames_of(
            np.concatenate([self.items[self._tail_start :], np.zeros(shape, self.items.dtype)])
        )
        self._body = self._frames_of(self.items) if self._tail_start else self._tail
        bits = np.dtype(f"u{self.items.itemsize}")
        self._masks = self._frames_of(np.repeat(np.array([np.iinfo(bits).max, 0], bits), self._width))

    def _frames_of(self, items: np.ndarray) -> np.ndarray:
        """A view of the frame that starts at each item, flattened."""
        return sliding_window_view(items.reshape(-1), self._width)[:: self._width // self._shape[0]]

    def filled(self, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        frames = self._body[np.minimum(starts, self._tail_start)]
        if (is_late := starts > self._tail_start).any():
            frames[is_late] = self._tail[starts[is_late] - self._tail_start]
        bits = frames.view(self._masks.dtype)
        bits &= self._masks[self._shape[0] - lengths]
        return frames.reshape(-1, *self._shape)


class _RaggedLists(_RaggedColumn, NumberColumn):
    """Lists of numbers, with no Python for each."""

    def __init__(self, info: ColumnInfo, store: BlockStore, options: Ragged):
        super().__init__(info, store)
        self._options = options
        # Of each row whose frame has been made. Untouched pages take no memory.
        self._lengths = np.zeros(store.split_bounds[-1], np.min_scalar_type(options.length))

    def decoding(self) -> list[Any]:
        return [repr(self._options)]

    def footprints(self) -> list[Footprint]:
        return [self._store.footprint(self.info.stored, Tier.SMALL)]

    def _find_frame_spec(self) -> FrameSpec:
        item = () if numbers.is_scalar(self._kind.value_type) else super()._find_frame_spec().shape[1:]
        return FrameSpec((self._options.length, *item), torch_dtype(self._dtype))

    def read(self, rows: np.ndarray, skip: np.ndarray | None, hints: ReadHints) -> Values:
        frames = super().read(rows, skip, hints).data
        return Values(frames, None, {LENGTH: self._lengths[rows].astype(np.int64)})

    def _from_block(self, block: Block, places: slice | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        lists, length, overflow = (
            block.view(_Lists, self.frame_spec().shape),
            self._options.length,
            self._options.overflow,
        )
        starts, counts = lists.starts[places], lists.counts[places]
        rows = block.start + np.r_[places] if block.rows is None else block.rows[places]
        self._lengths[rows] = lengths = np.minimum(counts, length)
        frames, is_long = lists.filled(starts, lengths), counts > length
        if overflow == "thin" and is_long.any():
            frames[is_long] = lists.items.take(starts[is_long, None] + self._thinned(counts[is_long, None]), axis=0)
        return frames, lists.is_bad[places] | (is_long & (overflow == "error"))

    def _fault_of(self, value: Any) -> str:
        length, *item = self.frame_spec().shape
        if value is not None and len(value) > length and self._options.overflow == "error":
            return self._too_long(len(value))
        return numbers.fault_of(value, (len(value or ()), *item))
