"""Cuts frames of one length out of lists of any length, with no Python for each list.

items     a a a b c c c c c d d        all lists, end to end
frames    a a a 0                      each is copied in one piece from where its list starts,
                b 0 0 0                and what belongs to later lists is then cleared
"""

from __future__ import annotations

import math

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.lib.stride_tricks import sliding_window_view

from ...table import numbers


class FlatLists:
    """A block's lists, as one array of all their `items`. `shape` is that of a frame: its length, then an item's."""

    def __init__(self, array: pa.Array, shape: tuple[int, ...]):
        self._shape = shape
        self._length = shape[0]
        self.counts = np.asarray(pc.list_value_length(array).fill_null(0), np.int64)
        self.starts = np.cumsum(self.counts) - self.counts
        self.items, is_bad_item = numbers.to_numbers(array.flatten(), shape[1:])
        self.is_bad = np.array(array.is_null())
        if is_bad_item is not None:
            list_of_item = np.arange(len(array)).repeat(self.counts)
            self.is_bad[list_of_item[is_bad_item]] = True

        # The last frames would reach past the end of the items, and so come from a longer copy of that end.
        self._tail_start = max(0, len(self.items) - self._length)
        longer_tail = np.concatenate([self.items[self._tail_start :], np.zeros(shape, self.items.dtype)])
        self._tail = self._frames_from_each(longer_tail)
        self._body = self._tail
        if self._tail_start:
            self._body = self._frames_from_each(self.items)

        # Mask number n clears the last n items of a frame.
        bits = np.dtype(f"u{self.items.itemsize}")
        ones_then_zeros = np.repeat(np.array([np.iinfo(bits).max, 0], bits), math.prod(shape))
        self._masks = self._frames_from_each(ones_then_zeros)

    def _frames_from_each(self, items: np.ndarray) -> np.ndarray:
        """A view of the frame that starts at each item, flattened."""
        frame_size = math.prod(self._shape)
        item_size = frame_size // self._length
        return sliding_window_view(items.reshape(-1), frame_size)[::item_size]

    def frames(self, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """Each has so many items from its start on, and then zeros."""
        frames = self._body[np.minimum(starts, self._tail_start)]
        is_in_tail = starts > self._tail_start
        if is_in_tail.any():
            frames[is_in_tail] = self._tail[starts[is_in_tail] - self._tail_start]
        bits = frames.view(self._masks.dtype)
        bits &= self._masks[self._length - lengths]
        return frames.reshape(-1, *self._shape)
