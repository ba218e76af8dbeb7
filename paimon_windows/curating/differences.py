"""Compares two Arrow arrays of any one type, row by row."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..table.numbers import is_list


def differ(left: pa.Array, right: pa.Array) -> np.ndarray:
    """Whether the two values of each row differ. A null equals a null, and a NaN a NaN."""
    kind = left.type
    if is_list(kind):
        differs = _lists_differ(left, right)
    elif pa.types.is_struct(kind):
        fields = map(differ, left.flatten(), right.flatten())
        differs = np.logical_or.reduce([np.zeros(len(left), bool), *fields])
    elif pa.types.is_nested(kind):
        differs = np.array([ours != theirs for ours, theirs in zip(left, right, strict=True)], bool)
    else:
        unequal = pc.not_equal(left, right)
        if pa.types.is_floating(kind):
            unequal = pc.and_not(unequal, pc.and_(pc.is_nan(left), pc.is_nan(right)))
        differs = np.asarray(unequal.fill_null(False))

    if left.null_count or right.null_count:
        return differs | np.asarray(pc.xor(left.is_null(), right.is_null()))
    return differs


def _lists_differ(left: pa.Array, right: pa.Array) -> np.ndarray:
    lengths = np.asarray(pc.list_value_length(left).fill_null(0))
    differs = lengths != np.asarray(pc.list_value_length(right).fill_null(0))
    rows = np.flatnonzero(~differs)
    entries_differ = differ(left.take(rows).flatten(), right.take(rows).flatten())
    differs[rows.repeat(lengths[rows])[entries_differ]] = True
    return differs
