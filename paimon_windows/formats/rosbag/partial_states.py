"""Makes whole rows of joint states that several nodes publish on one topic, each for its own joints.

Nodes differ in their delays. So this goes by the order of the times, and not by that of arrival, in which a row could
get a value from its future.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from ...plan.frames import bounds_of
from ...writing.recording import Chunk
from ..reshaping.gathering import length_of, sliced


class PartialStates:
    """`tells_of` is `(senders, joints)`, and `senders` has that of each message, in the order of their times.

    Attributes:
        first_whole: The first message by which every joint has been heard of.
        holes: Once the rows were merged: by column, a joint that has no value in a row in which others have one.
    """

    def __init__(self, names: Sequence[str], tells_of: np.ndarray, senders: np.ndarray):
        self._names = names
        self._tells_of = tells_of
        self._senders = senders
        self.first_whole = max(int(rows[0]) for rows in self.renewals().values())
        self.holes: dict[str, str] = {}

    def renewals(self) -> dict[str, np.ndarray]:
        """The messages in which a joint is new, for one of the joints that always come together."""
        _, joints = np.unique(self._tells_of, axis=1, return_index=True)
        return {self._names[joint]: np.flatnonzero(self._tells_of[self._senders, joint]) for joint in sorted(joints)}

    def merged(self, chunks: Iterable[Chunk], columns: Sequence[str]) -> Iterator[Chunk]:
        """The rows from `first_whole` on. In `columns`, a message has a number for every joint, or none at all."""
        latest = {column: _LatestValues(len(self._names)) for column in columns}
        start = 0
        for chunk in chunks:
            length = length_of(chunk)
            is_new = self._tells_of[self._senders[start : start + length]]
            first = max(self.first_whole - start, 0)
            values = dict(chunk.values)
            for column in columns:
                numbers, is_known = latest[column].after_each(values[column], is_new)
                self._note_holes(column, is_known[first:])
                values[column] = _as_lists(numbers, is_known).cast(values[column].type)
            if first < length:
                yield sliced(Chunk(values, {}), first, length)
            start += length

    def _note_holes(self, column: str, is_known: np.ndarray) -> None:
        has_hole = ~is_known[is_known.any(axis=1)].all(axis=0)
        if has_hole.any():
            self.holes.setdefault(column, self._names[int(has_hole.argmax())])


class _LatestValues:
    """Of each joint in one column."""

    def __init__(self, joint_count: int):
        self._numbers = np.full(joint_count, np.nan)
        self._is_known = np.zeros(joint_count, bool)

    def after_each(self, lists: pa.Array, is_new: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The numbers after each of those messages, and which are known. All three are `(messages, joints)`."""
        is_filled = np.asarray(lists.value_lengths()) > 0
        own = np.full(is_new.shape, np.nan)
        own[is_filled] = np.asarray(lists.flatten()).reshape(-1, is_new.shape[1])

        # Row 0 has what the earlier chunks have left.
        numbers = np.vstack([self._numbers, own])
        is_known = np.vstack([self._is_known, is_new & is_filled[:, None]])
        rows = np.arange(1, len(numbers))[:, None]
        latest = np.maximum.accumulate(np.where(is_new, rows, 0))
        numbers = np.take_along_axis(numbers, latest, 0)
        is_known = np.take_along_axis(is_known, latest, 0)
        self._numbers = numbers[-1]
        self._is_known = is_known[-1]
        return numbers, is_known


def _as_lists(numbers: np.ndarray, is_known: np.ndarray) -> pa.Array:
    """A row without any known number is empty."""
    is_filled = np.asarray(is_known.any(axis=1))
    return pa.LargeListArray.from_arrays(bounds_of(is_filled * numbers.shape[1]), numbers[is_filled].ravel())
