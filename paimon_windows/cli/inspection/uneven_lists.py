"""Notices a column whose lists differ in length, and so would not stack into a batch."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...cache.store.blocks import BlockStore
from ...cache.store.hints import ReadHints
from ...dataset.columns.ragged import Ragged
from ...dataset.reader.table_member import TableMember
from ...table.numbers import is_list_of_numbers
from ..target import Target

_SAMPLED_FRAMES = 64


def with_even_lists(target: Target, member: TableMember, looks_at_all: bool = False) -> tuple[Target, dict[str, str]]:
    """The target with a `Ragged` that fits each such column, and what was found in each.

    Without `looks_at_all`, a column is read whole only if some frames, spread over the table, differ.
    """
    decode = dict(target.decode)
    problems = {}
    for name in member.columns:
        kind = member.tables.type_of(member.spec.original(name))
        may_differ = is_list_of_numbers(kind) and not pa.types.is_fixed_size_list(kind)
        if name in decode or not may_differ:
            continue
        store = member.cache.store_of(name)
        column = member.columns[name].stored.info.stored
        if not looks_at_all and not _sample_differs(store, column):
            continue
        lengths = _all_lengths(store, column)
        if len(lengths) > 1:
            longest = max(lengths)
            decode[name] = Ragged(longest)
            problems[name] = (
                f"Column {name!r} has lists of {min(lengths):,} to {longest:,} items. A batch needs them alike, "
                f"as Ragged({longest}) in decode= makes them."
            )
    return replace(target, decode=decode), problems


def _sample_differs(store: BlockStore, column: str) -> bool:
    count = len(store.frames)
    sampled = np.linspace(0, count - 1, min(count, _SAMPLED_FRAMES)).astype(np.int64)
    return len(_lengths(store, column, sampled)) > 1


def _all_lengths(store: BlockStore, column: str) -> set[int]:
    """It reads about one split at a time, so that the whole column is never in memory."""
    lengths: set[int] = set()
    for frames in np.array_split(np.arange(len(store.frames)), len(store.splits)):
        lengths |= _lengths(store, column, frames)
    return lengths


def _lengths(store: BlockStore, column: str, frames: np.ndarray) -> set[int]:
    rows = np.sort(store.frames.rows(frames)).tolist()
    lengths: set[int] = set()
    for block, places in store.parts(column, rows, ReadHints()):
        in_block = pc.list_value_length(block.array).take(places)
        lengths.update(in_block.drop_null().unique().to_pylist())
    return lengths
