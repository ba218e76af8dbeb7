"""Commits staged episodes.

First comes what the frames refer to, which is never taken back: the table, its info, its columns and the texts of new
tasks. Then the episodes get the numbers that are next. If those have moved since the staging, the small file that has
them is written again.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ...errors import ArgumentError
from ...table.key_columns import EPISODE
from ...table.notes import Changes, Notes, Stamps
from ...table.paimon import data_files
from ...table.paimon.manifests import Change
from ...table.paimon.types import DataFile
from ...table.versions import Version
from ..identity import ledger
from . import companions, creation, fields, lineage, new_files, numbering, pictures, table_info, totals
from .commit import Commit
from .destination import Destination
from .open_table import OpenTable
from .rivals import Rivals
from .staged import Numbers, StagedEpisodes

# Each B-tree makes every later one cost more, so small appends share one. pypaimon scans the rows that have none.
_LEAST_INDEXED_ROWS = 1 << 14


class _DroppedColumn(Exception):
    """The table has lost a column of the episodes since it was made ready for them."""


def commit_episodes(destination: Destination, staged: Sequence[StagedEpisodes], sender: Commit) -> OpenTable:
    planner = _Planner(staged)
    try:
        after = _committed(destination, staged, sender, planner)
    finally:
        planner.delete_copies(but_for=sender.staged_paths)

    # Of a part that got other numbers, the version has a copy.
    originals = []
    for each in staged:
        originals += [data_files.data_path(after.table, files[0]) for files in each.parts]
    used = set(sender.staged_paths)
    after.delete_quietly([path for path in originals if path not in used])
    totals.remember_next_numbers(after)
    if any(each.recording.is_import and each.findings.digests for each in staged):
        ledger.keep_head(after)
    return after


def _committed(
    destination: Destination, staged: Sequence[StagedEpisodes], sender: Commit, planner: _Planner
) -> OpenTable:
    """A column that is dropped meanwhile is added again, as if the episodes had come after that."""
    while True:
        table = None
        if not sender.may_have_landed:
            table = _ready_table(destination, staged)
        with suppress(_DroppedColumn):
            return sender.run(planner.plan, table)


def episode_numbers(after: OpenTable, staged: Sequence[StagedEpisodes]) -> tuple[range, ...]:
    """Those that each got in the commit that has made that version."""
    start = totals.notes_of(after).next_episode - sum(each.episode_count for each in staged)
    numbers = []
    for each in staged:
        numbers.append(range(start, start + each.episode_count))
        start += each.episode_count
    return tuple(numbers)


def _ready_table(destination: Destination, staged: Sequence[StagedEpisodes]) -> OpenTable:
    """The table with all that has to be there before the frames are."""
    first = staged[0]
    table = OpenTable.find(destination)
    if table is None:
        table = creation.create_table(destination, first.recording, table_info.first_info(first))
    for each in staged:
        creation.require_fit(table, each.recording, each.may_extend)
    table = companions.with_present_names(table)
    if table.snapshot is None:
        companions.create_texts(table)
    table = table_info.with_info_of(table, staged)
    for each in staged:
        table = fields.make_room(table, each.recording)
    return table


def _require_uncommitted(table: OpenTable, staged: Sequence[StagedEpisodes], without_them: Version) -> None:
    """A second commit would have each episode twice, and delete files of the first."""
    ids = {each.id for each in staged}
    since, is_complete = lineage.known_notes_since(table, without_them)
    is_committed = any(ids.intersection(notes.changes.staged) for notes in since)
    if not is_committed and not is_complete:
        live = new_files.live_paths(table)
        is_committed = any(live.intersection(staged_paths(table, each)) for each in staged)
    if is_committed or len(ids) < len(staged):
        raise ArgumentError(
            f"These staged episodes were committed to {table} before, or are given twice, so nothing was changed.",
            remedy="Commit each once.",
        )


def staged_paths(table: OpenTable, staged: StagedEpisodes) -> list[str]:
    paths = []
    for files in staged.parts:
        paths += [data_files.data_path(table.table, file) for file in files]
    return paths


class _Planner:
    """Makes the change for each attempt at one commit, and keeps the renumbered copies from one to the next."""

    def __init__(self, staged: Sequence[StagedEpisodes]):
        self._staged = staged
        # The last version that is known to lack them.
        self._checked = min((each.base for each in staged), key=lambda version: version.snapshot_id)
        self._table: OpenTable | None = None
        self._written: list[str] = []  # the paths of all copies
        self._copies: dict[str, tuple[Numbers, DataFile]] = {}  # the latest, by the name of the staged file
        self._rivals = Rivals(staged)

    def plan(self, table: OpenTable) -> Change:
        _require_uncommitted(table, self._staged, self._checked)
        self._checked = table.version
        self._table = table
        before = totals.notes_of(table)
        self._rivals.require_none(table, before)
        start = max(before.next_episode, *(each.recording.first_episode for each in self._staged))
        notes = replace(before, next_episode=start, tasks=None)
        end_row = table.next_row_id
        added = []
        digests: ledger.Digests = {}
        for staged in self._staged:
            creation.require_fit(table, staged.recording, staged.may_extend)
            if not set(staged.recording.schema.names).issubset(table.schema.names):
                raise _DroppedColumn  # other readers refuse a whole table whose file names a column that it lacks
            table_info.require_same_fps(companions.read_info(table), staged.findings.fps, staged.recording.name, table)
            texts, tasks = _registered(table, staged)
            numbers = numbering.numbers_for(staged.recording, notes, texts)
            for part in staged.parts:
                files = _placed(table, part, end_row)
                files[0] = self._with_numbers(table, staged, files[0], numbers)
                added += files
                end_row += files[0].row_count
            digests |= dict(enumerate(staged.findings.digests, numbers.first_episode))
            notes = _with_more(notes, staged, tasks)

        index_added = []
        if not (table.is_evolving and totals.has_counter(table)):
            notes = replace(notes, unindexed=0)
        elif table.snapshot is None or notes.unindexed >= _LEAST_INDEXED_ROWS:
            index_added = totals.index_last_rows(table, notes, end_row)
            notes = replace(notes, unindexed=0)

        changes = _changes_after(table, before, self._staged)
        notes = notes.after("append", range(start, notes.next_episode), changes=changes)
        pages: list[str] = []
        if digests:
            head, pages = ledger.extended(table, ledger.head_of(table, before), digests)
            notes = replace(notes, digests=head.text)
        new_rows = end_row - table.next_row_id
        return Change(notes.properties, added, index_added=index_added, new_rows=new_rows, own_paths=pages)

    def _with_numbers(self, table: OpenTable, staged: StagedEpisodes, file: DataFile, numbers: Numbers) -> DataFile:
        """A part's file of ordinary columns, or a copy with those numbers. Its cameras and vectors have none."""
        if numbers == staged.numbers:
            return file
        copy_numbers, copy = self._copies.get(file.file_name, (None, file))
        if copy_numbers != numbers:
            copy = _renumbered_copy(table, staged, file, numbers)
            self._written.append(data_files.data_path(table.table, copy))
            self._copies[file.file_name] = numbers, copy
        return _placed(table, [copy], file.first_row_id or 0)[0]

    def delete_copies(self, but_for: Sequence[str]) -> None:
        if self._table is not None:
            kept = set(but_for)
            self._table.delete_quietly([path for path in self._written if path not in kept])


def _registered(table: OpenTable, staged: StagedEpisodes) -> tuple[dict[str, dict[str, int]], Version | None]:
    """For tasks and subtasks, the number of each text. Also a version of the tasks that has them all."""
    numbers = {}
    tasks = None
    for kind, texts in staged.recording.texts.items():
        numbers[kind], version = companions.register(table, kind, texts.values())
        if kind == "tasks":
            tasks = version
    return numbers, tasks


def _with_more(notes: Notes, staged: StagedEpisodes, tasks: Version | None) -> Notes:
    return replace(
        notes,
        next_episode=notes.next_episode + staged.episode_count,
        next_index=notes.next_index + staged.frame_count,
        episodes=notes.episodes + staged.episode_count,
        frames=notes.frames + staged.frame_count,
        unindexed=notes.unindexed + staged.frame_count,
        tasks=tasks,
    )


def _placed(table: OpenTable, part: Sequence[DataFile], first_row: int) -> list[DataFile]:
    """The files of a part, with the row ids from that one on."""
    if not table.table.options.row_tracking_enabled():
        return list(part)
    placed = []
    next_rows: dict[tuple[str, ...], int] = {}  # the files of one column follow each other
    for file in part:
        columns = tuple(file.write_cols or ())
        start = next_rows.get(columns, first_row)
        next_rows[columns] = start + file.row_count
        file = replace(file, first_row_id=start)
        if table.is_evolving:  # the table may have got some of its columns only after the staging
            file = replace(file, schema_id=table.table.table_schema.id)
        placed.append(file)
    return placed


def _renumbered_copy(table: OpenTable, staged: StagedEpisodes, file: DataFile, numbers: Numbers) -> DataFile:
    recording = staged.recording
    columns = file.write_cols or [name for name in recording.schema.names if name not in recording.videos]
    rows = table.staged_rows(file, columns)
    rows = numbering.renumbered(rows, recording, staged.numbers, numbers)
    (copy,) = table.call("write to", partial(data_files.write_files, table.table, rows))
    data_files.note_bounds(table.table, copy, rows, EPISODE)
    return copy


def _changes_after(table: OpenTable, before: Notes, staged: Sequence[StagedEpisodes]) -> Changes:
    total = pictures.total_of(table, before)
    frame_count = before.frames
    for each in staged:
        total = pictures.with_those_of(total, frame_count, each, table)
        frame_count += each.frame_count

    earlier = before.changes.stamps
    stamps = Stamps(staged[0].id, earlier.labels)
    return Changes(stamps, earlier.rows, total, tuple(each.id for each in staged))
