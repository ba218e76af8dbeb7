"""The statistics of a table's pictures, by camera. They would take decoding, so each append adds its own to the notes.

The total goes on counting deleted episodes. A camera's entry is empty from the first episode on that came without one.
"""

from __future__ import annotations

from typing import Any

from ...table.notes import Notes, Shown
from ...table.statistics.entries import Entries, pooled
from . import companions, fields, small_tables, totals
from .open_table import OpenTable
from .staged import StagedEpisodes


def total_of(frames: OpenTable, notes: Notes) -> dict[str, Any]:
    """Where the notes have none, that of the companion `stats` serves, unless it may lack some episodes."""
    if notes.changes.pictures is not None:
        return dict(notes.changes.pictures)

    stored = {}
    stats = companions.find(frames, "stats")
    if stats is not None:
        if not _has_all_episodes(stats, frames, notes):
            return {camera: {} for camera in sorted(frames.cameras)}
        stored = small_tables.read_entries(stats)

    total = {}
    for camera in sorted(frames.cameras):
        may_have_no_rows = fields.is_optional(frames.schema.field(camera))
        if camera in stored or not may_have_no_rows:
            total[camera] = stored.get(camera, {})
    return total


def _has_all_episodes(stats: OpenTable, frames: OpenTable, notes: Notes) -> bool:
    shown = Shown.of(stats.properties)
    if shown is not None and shown.may_omit_episodes(frames.options):
        return False
    next_episode_then = int(stats.properties.get(totals.NEXT_EPISODE, notes.next_episode))
    return next_episode_then == notes.next_episode


def with_those_of(total: Entries, frame_count: int, staged: StagedEpisodes, frames: OpenTable) -> dict[str, Any]:
    """`total` is that of so many frames."""
    more = staged.findings.statistics
    together = pooled([total, more], [frame_count, staged.frame_count])
    new_total = dict(total)
    for camera in sorted(frames.cameras.intersection(staged.recording.schema.names)):
        if camera in total:
            new_total[camera] = together.get(camera, {})
        else:
            new_total[camera] = more.get(camera, {})
    return new_total
