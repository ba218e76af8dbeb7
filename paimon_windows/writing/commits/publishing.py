"""Writes the companions that follow from the frames, for pypaimon's LeRobot reader: episodes, statistics and totals.

Only imports and `compact` do. After any other commit they lag behind, and that reader fails on what they do not
describe. Each notes the version of the frames that it shows, so this library's readers never take a stale one.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from ... import runtime
from ...errors import MissingFileError
from ...table.info import passing_entries
from ...table.notes import Shown
from ...table.paimon import data_files
from ...table.paimon.manifests import Change
from ...table.texts import TEXT_KINDS
from ...table.versions import fingerprint
from . import companions, info_companion, published_episodes, published_statistics, small_tables, table_info, totals
from .commit import Commit
from .gaps import Gap, JustImported
from .open_table import OpenTable, despite_expiry


def publish(frames: OpenTable, imported: JustImported | None = None) -> None:
    """Brings the companions up to that version, unless they show a later one, and merges their small files."""
    if frames.snapshot is None:
        return
    table_info.with_whole_info(companions.with_present_names(frames))
    kinds = companions.writable_kinds(frames)

    def publish_one(kind: str) -> None:
        if kind not in TEXT_KINDS:
            try:
                _publish(kind, frames, imported)
            except MissingFileError:  # that version has expired meanwhile
                despite_expiry(lambda: _publish(kind, frames.reopened(), imported))
        elif imported is None:
            Commit(companions.place_of(frames.destination, kind)).run(small_tables.merging)

    threads = data_files.useful_threads(frames.table)
    runtime.each(publish_one, kinds, threads, "Updating the companions", 0, timed=False)


def _publish(kind: str, frames: OpenTable, imported: JustImported | None) -> None:
    table = companions.find(frames, kind)
    if table is None:
        schema = small_tables.ENTRIES
        if kind == "episodes":
            schema = published_episodes.first_schema(imported)
        table = companions.create(frames, kind, schema)
    Commit(table.destination).run(partial(_plan, kind, frames, imported), table)


def _plan(kind: str, frames: OpenTable, imported: JustImported | None, table: OpenTable) -> Change | None:
    shown = Shown.of(table.properties)
    if shown is not None and shown.snapshot_id > frames.id:  # another writer was quicker, or the table was rolled back
        frames = frames.reopened()
    assert frames.snapshot is not None

    notes = totals.notes_of(frames)
    properties = Shown(frames.id, fingerprint(frames.snapshot), notes.changes.stamps).properties
    properties[totals.NEXT_EPISODE] = str(notes.next_episode)
    properties[totals.NEXT_INDEX] = str(notes.next_index)
    gap = Gap.between(table, frames, notes, imported, properties)

    # The number of tasks also grows by a commit that then fails, so the info is always compared.
    if gap.is_closed and imported is None and kind != "info":
        return small_tables.merging(table)
    change = _PLANS[kind](table, gap)
    changes_rows = change.added or change.removed
    if gap.is_closed and not changes_rows:
        return None
    return change


def _plan_info(table: OpenTable, gap: Gap) -> Change:
    frames = gap.frames
    old = small_tables.read_entries(table)
    latest = frames.reopened()  # since the companion may be ahead of `frames`, by another import's info
    new = info_companion.united(companions.read_info(latest), old) | passing_entries(old)
    if gap.imported is not None:
        before_import = new
        if gap.imported.episodes.start == 0:
            before_import = {}
        new = new | passing_entries(gap.imported.staged.findings.info_update(before_import))

    new["total_episodes"] = gap.notes.episodes
    new["total_frames"] = gap.notes.frames
    if "tasks" in companions.named_by(frames):
        new["total_tasks"] = len(companions.read_texts(frames, "tasks"))
        shown_end = int(table.properties.get(totals.NEXT_EPISODE, old.get("total_episodes", 0)))
        training_end = int(latest.options.get(info_companion.TRAINING_END, gap.notes.next_episode))
        new["splits"] = _splits(new, shown_end, min(training_end, gap.notes.next_episode))
    return small_tables.with_entries(table, new, gap.properties)


def _splits(info: dict[str, Any], shown_end: int, training_end: int) -> Any:
    """If all episodes were for training, so are the new ones, up to the first import that says otherwise."""
    all_so_far = {"train": f"0:{shown_end}"}
    splits = info.get("splits", all_so_far)
    if splits != all_so_far:
        return splits
    if not training_end:
        return {}
    return {"train": f"0:{training_end}"}


_PLANS = {"episodes": published_episodes.plan, "stats": published_statistics.plan, "info": _plan_info}
