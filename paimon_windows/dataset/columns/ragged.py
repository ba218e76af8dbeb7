"""`Ragged`: the decoder of values whose first axis varies, such as point clouds or each frame's sound."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ... import arguments, runtime
from ...cache.demands import Footprint
from ...cache.policy import Tier
from ...cache.store.block import Block
from ...cache.store.blocks import BlockStore
from ...cache.store.hints import ReadHints
from ...errors import ArgumentError, DataError
from ...media.options import BadValue, torch_dtype
from ...table import numbers
from .base import Column, ColumnInfo, FrameSpec, Values
from .decoders import Decoder, StoredColumn
from .flat_lists import FlatLists
from .functions import Function, FunctionColumn, Result, users_function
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
    decode: RawArray | Function | None = None
    overflow: str = "error"

    def __post_init__(self) -> None:
        object.__setattr__(self, "length", arguments.integer("Ragged's length", self.length, 1, MAX_LENGTH))
        arguments.choice("overflow", self.overflow, ("error", "cut", "thin"))
        is_function = callable(self.decode) and self.decode is not bytes and not isinstance(self.decode, Decoder)
        is_raw = isinstance(self.decode, RawArray) and -1 in self.decode.shape
        if not (self.decode is None or is_function or is_raw):
            raise ArgumentError(
                "Ragged's decode must be a function from a stored value to an array, or a RawArray whose shape starts "
                f"with -1, not {self.decode!r}.",
                remedy="Give one of those, or leave it out for a column of lists.",
            )

    def open_column(self, stored: StoredColumn) -> Column:
        info = stored.info
        store = stored.store
        if isinstance(self.decode, RawArray):
            payloads = BytesColumn(info, stored.require_payloads(), copies=False)
            return _RaggedBytes(info, payloads, self, self.decode)
        if self.decode is not None:
            return _RaggedResults(info, stored.values, self, users_function(self.decode))
        if store is None and stored.payloads is None:  # arrays in memory
            return _RaggedResults(info, stored.values, self, np.asarray)
        if stored.is_derived and stored.values.is_tensor:
            return _RaggedResults(info, stored.values, self, lambda array: array)
        if store is not None and numbers.is_list_of_numbers(store.snapshot.arrow_type(info.stored)):
            return _RaggedLists(info, store, self)
        raise ArgumentError(
            f"Column {info.name!r} holds no lists of numbers, so its Ragged needs decode=: a function from a stored "
            "value to an array or, for bytes, a RawArray whose shape starts with -1.",
            remedy="Write Ragged(length, decode=...).",
        )


class _RaggedColumn(Column):
    extras = (LENGTH,)
    _options: Ragged

    def observation_spec(self) -> FrameSpec:
        shape, dtype = self.frame_spec()
        return FrameSpec(shape[1:], dtype)

    def observations(self, values: Values) -> tuple[np.ndarray, np.ndarray]:
        is_item = np.arange(self._options.length) < values.extras[LENGTH][:, None]
        slots, _ = is_item.nonzero()
        return values.data[is_item], slots

    def _thinned(self, counts: int | np.ndarray) -> np.ndarray:
        """The items that are kept of so many."""
        return np.arange(self._options.length) * counts // self._options.length

    def _too_long(self, count: int) -> BadValue:
        return BadValue(
            f"it has {count:,} items, but its Ragged has room for {self._options.length:,}",
            remedy='Raise the length, or give overflow="cut" or "thin".',
        )


class _RaggedResults(_RaggedColumn, FunctionColumn):
    """What a function makes of each value."""

    def __init__(self, info: ColumnInfo, inner: Column, options: Ragged, function: Function):
        super().__init__(info, inner, function)
        self._options = options

    def _find_frame_spec(self) -> FrameSpec:
        example = self._example()
        return FrameSpec((self._options.length, *example.array.shape[1:]), example.dtype)

    def _example(self) -> Result:
        """An empty list says nothing of its items, so this is the first value that does, if any."""
        for row in self.info.first_rows():
            result = self.result_of(row)
            if result.array.shape != (0,):
                return result
        return self.result_of(next(self.info.first_rows()))

    def read(self, rows: np.ndarray, skip: np.ndarray | None, hints: ReadHints) -> Values:
        out = self.allocate(len(rows), hints)
        lengths = np.zeros(len(rows), np.int64)
        with runtime.timing("decode"):
            for row, slots, array, dtype in self.results(rows, skip, hints):
                try:
                    items = self._kept(array, FrameSpec(array.shape[1:], dtype))
                except BadValue as fault:
                    raise self.info.error_of(row, fault) from None
                for slot in slots:
                    out[slot, : len(items)] = items
                    out[slot, len(items) :] = 0
                    lengths[slot] = len(items)
        return Values(out, None, {LENGTH: lengths})

    def _kept(self, array: np.ndarray, item: FrameSpec) -> np.ndarray:
        """The items of `array` that the frame holds. `item` describes one of them."""
        expected = self.observation_spec()
        if not array.ndim:
            raise BadValue(
                "it is a single number, and Ragged needs an array", remedy="Return one with an axis for the items."
            )
        if not len(array):
            return np.empty((0, *expected.shape), np.uint8)
        if item != expected:
            raise BadValue(
                f"its items are {item}, but those of the column's first frame are {expected}",
                remedy=(
                    "Only the first axis may vary. Make the others and the dtype alike, or leave the row out with "
                    "where=."
                ),
            )
        if len(array) <= self._options.length:
            return array
        if self._options.overflow == "cut":
            return array[: self._options.length]
        if self._options.overflow == "thin":
            return array[self._thinned(len(array))]
        raise self._too_long(len(array))


class _RaggedBytes(_RaggedResults):
    """Bytes that are an array of any number of items."""

    is_slow = False

    def __init__(self, info: ColumnInfo, inner: Column, options: Ragged, raw: RawArray):
        super().__init__(info, inner, options, raw.view)
        self._raw = raw

    def decoding(self) -> list[object]:
        return [repr(self._options)]

    def _find_frame_spec(self) -> FrameSpec:
        dtype = torch_dtype(self._raw.dtype.newbyteorder("="))
        return FrameSpec((self._options.length, *self._raw.shape[1:]), dtype)


class _RaggedLists(_RaggedColumn, NumberColumn):
    """Lists of numbers, with no Python for each."""

    def __init__(self, info: ColumnInfo, store: BlockStore, options: Ragged):
        super().__init__(info, store)
        self._options = options
        # Of each row whose frame has been made. Untouched pages take no memory.
        self._lengths = np.zeros(store.split_bounds[-1], np.min_scalar_type(options.length))

    def decoding(self) -> list[object]:
        return [repr(self._options)]

    def footprints(self) -> list[Footprint]:
        return [self._store.footprint(self.info.stored, Tier.SMALL)]

    def _find_frame_spec(self) -> FrameSpec:
        item_shape: tuple[int, ...] = ()
        if not numbers.is_scalar(self._kind.value_type):
            item_shape = super()._find_frame_spec().shape[1:]
        return FrameSpec((self._options.length, *item_shape), torch_dtype(self._dtype))

    def read(self, rows: np.ndarray, skip: np.ndarray | None, hints: ReadHints) -> Values:
        frames = super().read(rows, skip, hints).data
        return Values(frames, None, {LENGTH: self._lengths[rows].astype(np.int64)})

    def _from_block(self, block: Block, places: slice | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        options = self._options
        lists = block.view(FlatLists, self.frame_spec().shape)
        starts = lists.starts[places]
        counts = lists.counts[places]
        lengths = np.minimum(counts, options.length)
        self._lengths[_rows_at(block, places)] = lengths

        frames = lists.frames(starts, lengths)
        is_bad = lists.is_bad[places]
        is_long = counts > options.length
        if options.overflow == "error":
            is_bad = is_bad | is_long
        elif options.overflow == "thin" and is_long.any():
            kept = starts[is_long, None] + self._thinned(counts[is_long, None])
            frames[is_long] = lists.items.take(kept, axis=0)
        return frames, is_bad

    def _error_at(self, row: int, value: Any) -> DataError:
        length, *item_shape = self.frame_spec().shape
        count = len(value or ())
        if count > length and self._options.overflow == "error":
            return self.info.error_of(row, self._too_long(count))
        cause, remedy = numbers.fault_and_remedy(value, (count, *item_shape))
        return self.info.error(row, cause, remedy=remedy)


def _rows_at(block: Block, places: slice | np.ndarray) -> np.ndarray:
    if block.rows is not None:
        return block.rows[places]
    if isinstance(places, slice):
        places = np.arange(places.start, places.stop)
    return block.start + places
