"""Notices a column whose lists differ in length, and so would not stack into a batch."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..cache.store.blocks import BlockStore
from ..cache.store.hints import ReadHints
from ..dataset.columns.ragged import Ragged
from ..dataset.reader.table_member import TableMember
from ..table.numbers import is_list_of_numbers
from .target import Target

_SAMPLED = 64


def with_ragged(target: Target, member: TableMember, looks_at_all: bool = False) -> tuple[Target, dict[str, str]]:
    """The target with a `Ragged` that fits each such column; and what was found in each.

    A column is read whole only if some frames, spread over the table, differ.
    """
    decode, problems = dict(target.decode), {}
    for name in member.columns:
        kind = member.tables.type_of(member.spec.original(name))
        if name in decode or not is_list_of_numbers(kind) or pa.types.is_fixed_size_list(kind):
            continue
        store, column = member.cache.store_of(name), member.columns[name].stored.info.stored
        count = len(store.frames)
        sampled = np.linspace(0, count - 1, min(count, _SAMPLED)).astype(np.int64)
        if not looks_at_all and len(_lengths(store, column, sampled)) < 2:
            continue
        parts = np.array_split(np.arange(count), len(store.splits))
        if len(lengths := set().union(*(_lengths(store, column, frames) for frames in parts))) > 1:
            decode[name] = Ragged(max(lengths))
            problems[name] = (
                f"Column {name!r} has lists of {min(lengths):,} to {max(lengths):,} items. A batch needs them alike, "
                f"as Ragged({max(lengths)}) in decode= makes them."
            )
    return replace(target, decode=decode), problems


def _lengths(store: BlockStore, column: str, frames: np.ndarray) -> set[int]:
    parts = store.parts(column, np.sort(store.frames.rows(frames)).tolist(), ReadHints())
    found = (pc.list_value_length(block.array).take(places).drop_null().unique() for block, places in parts)
    return {length for lengths in found for length in lengths.to_pylist()}
