"""Brings the companions that follow from the frames up to date: the episodes, the statistics and the totals.

Each notes the version of the frames that it shows, and the frames' snapshots note what each has changed. So whoever
writes next also does what a killed writer has left undone.
"""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ... import runtime
from ...errors import PaimonWindowsError, PaimonWindowsWarning
from ...table.notes import SHOWS, Notes
from ...table.paimon import data_files
from ...table.paimon.manifests import Change
from ...table.scan.contents import EPISODE
from ...table.versions import fingerprint
from ..commits import totals
from ..commits.commit import Commit
from ..commits.open_table import OpenTable, despite_expiry
from . import companions, statistics
from .recording import Recording


@dataclass
class EpisodeEntry:
    first_index: int
    length: int = 0
    tasks: dict[int, None] = field(default_factory=dict)  # their numbers, in order


@dataclass(frozen=True)
class Added:
    """What the writer of an append knows of it, and so need not read."""

    recording: Recording
    snapshot_id: int
    episodes: range
    entries: list[EpisodeEntry]


def catch_up(frames: OpenTable, added: Added | None = None) -> None:
    """A failure is a warning, as the frames' change has landed."""
    kinds = [kind for kind in ("episodes", "stats", "info") if kind in companions.named_by(frames)]

    def one(kind: str) -> None:
        versions = [frames]

        def attempt() -> None:
            version = versions.pop() if versions else frames.reopened()
            if (table := companions.find(version, kind)) is not None:
                Commit(table.destination).run(partial(_plan, kind, version, added), table)

        despite_expiry(attempt)

    try:
        threads = data_files.useful_threads(frames.table)
        runtime.each(one, kinds, threads, "Updating the companions", 0, timed=False)
    except PaimonWindowsError as error:
        warnings.warn(
            f"The change to {frames} has landed, but its totals and statistics for pypaimon's reader lag behind until "
            f"the next one, or `paimon-windows compact`. {error}",
            PaimonWindowsWarning,
            stacklevel=2,
        )


def _plan(kind: str, frames: OpenTable, added: Added | None, table: OpenTable) -> Change | None:
    shown, _, shown_print = table.properties.get(SHOWS, "0 ").partition(" ")
    if int(shown) > frames.id:
        frames = frames.reopened()
    is_late = added is not None and int(shown) >= added.snapshot_id  # another writer has caught up with this append
    has_details = added is not None and kind == "episodes" and len(added.recording.detail_schema) > 0
    if frames.snapshot is None or (shown_print == fingerprint(frames.snapshot) and not (is_late and has_details)):
        return None
    notes, steps = totals.notes_of(frames), _steps_since(frames, int(shown), shown_print)
    properties = {SHOWS: f"{frames.id} {fingerprint(frames.snapshot)}"}
    properties |= {totals.NEXT_EPISODE: str(notes.next_episode), totals.NEXT_INDEX: str(notes.next_index)}
    if kind == "episodes":
        return _episodes(table, frames, steps, added, is_late, properties)
    old = companions.read_entries(table)
    if kind == "info":
        new = _info(
            old, int(table.properties.get(totals.NEXT_EPISODE, old.get("total_episodes", 0))), frames, notes, added
        )
    else:
        new = _statistics(old, frames, notes, steps, None if is_late else added, is_noted=SHOWS in table.properties)
    return Change(properties) if new == old else companions.replacement(table, companions.entry_rows(new), properties)


def _steps_since(frames: OpenTable, shown: int, shown_print: str) -> list[Notes] | None:
    """What was done after that snapshot. None if some of it is unknown."""
    if shown and ((snapshot := frames.snapshot_by_id(shown)) is None or fingerprint(snapshot) != shown_print):
        return None
    steps = []
    for number in range(frames.id, shown, -1):
        if (notes := Notes.of(frames.snapshot if number == frames.id else frames.snapshot_by_id(number))) is None:
            return None
        steps.append(notes)
    return steps


def _touched(steps: list[Notes], action: str, column: str | None = None) -> set[int]:
    chosen = (step for step in steps if step.action == action and column in (None, *step.columns))
    return {episode for step in chosen for episode in step.touched}


def _info(old: dict[str, Any], shown_end: int, frames: OpenTable, notes: Notes, added: Added | None) -> dict[str, Any]:
    new = old | {"total_episodes": notes.episodes, "total_frames": notes.frames}
    if "tasks" in companions.named_by(frames):
        new["total_tasks"] = len(companions.read_texts(frames, "tasks"))
    if old.get("splits") == {"train": f"0:{shown_end}"} and (added is None or added.recording.is_all_training):
        new["splits"] = {"train": f"0:{notes.next_episode}"}
    return new


def _statistics(
    old: dict[str, Any], frames: OpenTable, notes: Notes, steps: list[Notes] | None, added: Added | None, is_noted: bool
) -> dict[str, Any]:
    """Numbers are measured again where that is needed. Pictures are never decoded for it, so theirs only get pooled."""
    own, own_episodes = (dict(added.recording.statistics), set(added.episodes)) if added else ({}, set())
    unmeasured, own = [name for name in own if not own[name]], {name: each for name, each in own.items() if each}
    unmeasured = [name for name in unmeasured if statistics.is_measurable(frames, name)]
    if added and added.snapshot_id == frames.id == 1:
        stale = statistics.RENUMBERED if added.recording.is_renumbered else ()
        own |= statistics.measured(frames, unmeasured)
        return {name: each for name, each in own.items() if name not in stale}
    relabelled = {column for step in steps or [notes] for column in step.columns}
    appended, has_deletions = _touched(steps or [], "append"), bool(_touched(steps or [], "delete"))
    if steps is not None and not (appended or has_deletions or relabelled.intersection(old)):
        return old

    new: dict[str, Any] = {}
    lacking: dict[frozenset[int] | None, list[str]] = {}  # the features for which these episodes, or all, are measured
    own_frames = sum(entry.length for entry in added.entries) if added else 0
    for name in (name for name in old | own | dict.fromkeys(unmeasured) if name not in statistics.RENUMBERED):
        is_number, count = statistics.is_measurable(frames, name), old.get(name, {}).get("count")
        # Another program, or an earlier release, keeps no notes. Then the count tells whether they still hold.
        is_current = not has_deletions if steps is not None else not is_noted and count == [notes.frames]
        if is_number and not (is_current and count and name not in relabelled):
            lacking.setdefault(None, []).append(name)
            continue
        parts = [{name: each[name]} for each in (old, own) if name in each]
        new |= parts[0] if len(parts) == 1 else statistics.pooled(parts, [notes.frames - own_frames, own_frames])
        if is_number and (rest := appended - (own_episodes if name in own else set())):
            lacking.setdefault(frozenset(rest), []).append(name)
    for episodes, names in lacking.items():
        for name, found in statistics.measured(frames, names, episodes).items():
            statistics.extend(new, name, found)
    return new


def _episodes(
    table: OpenTable,
    frames: OpenTable,
    steps: list[Notes] | None,
    added: Added | None,
    is_late: bool,
    properties: dict[str, str],
) -> Change:
    appended = _touched(steps or [], "append")
    edited = _touched(steps or [], "delete") | _touched(steps or [], "label", "task_index")
    edited |= set(added.episodes) if added and is_late else set()
    if steps is not None and not edited:
        known = dict(zip(added.episodes, added.entries, strict=True)) if added else {}
        entries = known | (_entries(frames, appended - set(known)) if appended - set(known) else {})
        return Change(properties, companions.written(table, _rows(table, frames, entries, _details(table, added))))
    old = companions.all_rows(table)
    entries = _entries(frames, None if steps is None else appended | edited)
    is_kept = ~np.isin(old[EPISODE], list(appended | edited)) & (steps is not None)
    # An episode keeps its details, apart from the statistics of what a label has changed.
    stale = tuple(f"stats/{column}/" for step in steps or [] for column in step.columns)
    earlier = old.filter(~is_kept & ~np.isin(old[EPISODE], added.episodes if added else []))
    details = [
        earlier.select([name for name in old.column_names if not name.startswith(stale)]),
        *_details(table, added),
    ]
    rows = pa.concat_tables([old.filter(is_kept), *_rows(table, frames, entries, iter(details))])
    return companions.replacement(table, rows.sort_by(EPISODE), properties)


def _entries(frames: OpenTable, episodes: Collection[int] | None) -> dict[int, EpisodeEntry]:
    entries: dict[int, EpisodeEntry] = {}
    for rows in frames.contents.live_rows([EPISODE, totals.COUNTER, "task_index"], episodes):
        wanted = [(totals.COUNTER, "min"), (totals.COUNTER, "count"), ("task_index", "distinct")]
        for row in rows.group_by(EPISODE, use_threads=False).aggregate(wanted).to_pylist():
            entry = entries.setdefault(row[EPISODE], EpisodeEntry(row["index_min"]))
            entry.length += row["index_count"]
            entry.tasks |= dict.fromkeys(row["task_index_distinct"])
    return entries


def _details(table: OpenTable, added: Added | None) -> Iterator[pa.Table]:
    if added is not None:
        is_renumbered = added.episodes.start or added.recording.is_renumbered
        stale = tuple(f"stats/{name}/" for name in statistics.RENUMBERED) if is_renumbered else ()
        for part in added.recording.details():
            columns = {name: part[name] for name in part.column_names if not name.startswith(stale)}
            yield pa.table(columns | {EPISODE: pc.add(part[EPISODE], added.episodes.start)})


def _rows(
    table: OpenTable, frames: OpenTable, entries: dict[int, EpisodeEntry], details: Iterator[pa.Table]
) -> Iterator[pa.Table]:
    """A row for each of `entries`, with its details if it has any."""
    texts, left = companions.read_texts(frames, "tasks") if entries else {}, dict(entries)

    def completed(part: pa.Table) -> pa.Table:
        part = part.filter(pa.array([number in left for number in part[EPISODE].to_pylist()], pa.bool_()))
        chosen = [left.pop(number) for number in part[EPISODE].to_pylist()]
        columns = dict(zip(part.column_names, part.columns, strict=True))
        columns["length"] = [entry.length for entry in chosen]
        columns["tasks"] = [[texts[number] for number in entry.tasks if number in texts] for entry in chosen]
        columns["dataset_from_index"] = [entry.first_index for entry in chosen]
        columns["dataset_to_index"] = [entry.first_index + entry.length for entry in chosen]
        return pa.table([_fitted(columns.get(each.name), each.type, len(part)) for each in table.schema], table.schema)

    yield from map(completed, details)
    yield completed(pa.table({EPISODE: pa.array(sorted(left), pa.int64())}))


def _fitted(values: Any, kind: pa.DataType, count: int) -> pa.Array:
    """Versions of LeRobot give an episode's statistics other shapes and types. Those that do not fit are null."""
    try:
        return (
            pa.nulls(count, kind)
            if values is None
            else (pa.array(values, kind) if isinstance(values, list) else values.cast(kind))
        )
    except pa.ArrowException:
        return pa.nulls(count, kind)
