"""The companion `stats`: LeRobot's statistics of each feature.

Numbers are measured again where that is needed. Pictures are never decoded for it: see `pictures`.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ...table.key_columns import EPISODE, INDEX, SUBTASK_INDEX, TASK_INDEX
from ...table.numbers import number_dtype, shape_of, to_numbers
from ...table.paimon.manifests import Change
from ...table.statistics.entries import Entries, entry_of, pooled
from ...table.statistics.moments import Moments
from . import companions, pictures, small_tables
from .gaps import Gap, JustImported
from .open_table import OpenTable

RENUMBERED = (EPISODE, INDEX, TASK_INDEX, SUBTASK_INDEX)  # any append or deletion makes their statistics wrong


def plan(table: OpenTable, gap: Gap) -> Change:
    old = small_tables.read_entries(table)
    imported = gap.imported
    if imported is None or not gap.lacks_only_imported:
        numbers = _renewed(old, gap)
    elif table.snapshot is None:
        return small_tables.with_entries(table, _of_first_import(gap.frames, imported), gap.properties)
    else:
        numbers = _extended(old, gap, imported)

    others = {name: entry for name, entry in old.items() if not _is_number(gap.frames, name)}
    if not gap.has_same_rows:
        others = {name: entry for name, entry in others.items() if name not in gap.frames.cameras}
        others |= {camera: entry for camera, entry in pictures.total_of(gap.frames, gap.notes).items() if entry}
    return small_tables.with_entries(table, numbers | others, gap.properties)


def _of_first_import(frames: OpenTable, imported: JustImported) -> dict[str, Any]:
    """The dataset's own, with their quantiles."""
    findings = imported.staged.findings
    entries = {name: entry for name, entry in findings.statistics.items() if entry}
    unmeasured = [name for name in findings.statistics if name not in entries and _is_number(frames, name)]
    entries |= _measured(frames, unmeasured)
    if findings.is_renumbered:
        return {name: entry for name, entry in entries.items() if name not in RENUMBERED}
    return entries


def _extended(old: Entries, gap: Gap, imported: JustImported) -> dict[str, Any]:
    """Those of the numbers after one import. The earlier frames are read only for a feature that `old` lacks."""
    frames = gap.frames
    given = imported.staged.findings.statistics
    names = [name for name in {**old, **given} if _is_number(frames, name) and name not in RENUMBERED]
    earlier = {name: old[name] for name in names if old.get(name, {}).get("count")}

    added = {name: given[name] for name in earlier if given.get(name)}
    added |= _measured(frames, [name for name in earlier if name not in added], imported.episodes)
    frame_count = imported.staged.frame_count
    entries = pooled([earlier, added], [gap.notes.frames - frame_count, frame_count])
    return entries | _measured(frames, [name for name in names if name not in entries])


def _renewed(old: Entries, gap: Gap) -> dict[str, Any]:
    """Those of the numbers after any changes."""
    frames = gap.frames
    # Where another program has noted nothing, they hold if they count each row that was ever written, and none is gone.
    has_all_rows = gap.notes.frames == frames.next_row_id
    kept = {}
    for name, entry in old.items():
        counts_all = gap.is_foreign and has_all_rows and entry.get("count") == [gap.notes.frames]
        is_current = (gap.has_same_rows or counts_all) and name not in gap.relabelled
        if is_current and _is_number(frames, name):
            kept[name] = entry

    names = dict(old)
    if not gap.has_same_rows:
        names |= companions.read_info(frames).get("features", {})
    stale = [name for name in names if _is_number(frames, name) and name not in kept and name not in RENUMBERED]
    return kept | _measured(frames, stale)


def _is_number(table: OpenTable, name: str) -> bool:
    return name in table.schema.names and number_dtype(table.schema.field(name).type) is not None


def _measured(table: OpenTable, columns: Sequence[str], episodes: Collection[int] | None = None) -> dict[str, Any]:
    """From the frames of those episodes, or of all. Nulls are left out."""
    if not columns:
        return {}
    totals: dict[str, Moments] = {}
    for rows in table.contents.live_rows(columns, episodes):
        for name in columns:
            values = _numbers_in(rows[name].combine_chunks().drop_null())
            if not len(values):
                continue
            more = Moments.of(values)
            if name not in totals:
                totals[name] = more
            elif totals[name].centre.shape == more.centre.shape:
                totals[name] = totals[name].joined(more)
    return {name: entry_of(moments) for name, moments in totals.items()}


def _numbers_in(array: pa.Array) -> np.ndarray:
    """The rows that have the shape of the first, and no null inside."""
    if not len(array):
        return np.empty(0)
    shape = None
    if pa.types.is_nested(array.type):
        shape = shape_of(array[:1])
    values, is_bad = to_numbers(array, shape or ())
    if is_bad is None:
        return values
    return values[~is_bad]
