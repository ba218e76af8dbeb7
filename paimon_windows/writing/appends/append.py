"""Adds a recording to a table, or makes the table from it, beside any number of other writers.

stage    write the files, with the numbers that are next by now
commit   make the table, its columns and its tasks; if the numbers have moved, write the keys again; commit
finish   bring the companions up to date
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable, Mapping
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...errors import PaimonWindowsWarning, TableError
from ...table.notes import Notes
from ...table.paimon import data_files
from ...table.paimon.manifests import Change
from ...table.scan.contents import EPISODE, FRAME
from ..commits import totals
from ..commits.commit import Commit
from ..commits.destination import Destination
from ..commits.open_table import OpenTable
from ..commits.totals import COUNTER
from . import companions, fields
from .catching_up import Added, EpisodeEntry, catch_up
from .parts import Part
from .recording import Before, Chunk, Recording
from .staging import Staging

# A table with this comment and no snapshot is one whose first write is under way, or was killed.
_COMMENT = "Imported by paimon-windows"
_OPTIONS = {
    "row-tracking.enabled": "true",
    "data-evolution.enabled": "true",
    "deletion-vectors.enabled": "true",
    "blob-as-descriptor": "true",
    "global-index.search-mode": "full",
    "vector.file.format": "parquet",
}
# Each B-tree makes every later one cost more, so small appends share one. pypaimon scans the rows that have none.
_LEAST_INDEXED_ROWS = 1 << 14


def is_same_fps(theirs: float | None, ours: float | None) -> bool:
    """As far as both are known. The tolerance lets 29.97 stand for 30000/1001, but not for 30."""
    return not (theirs and ours) or math.isclose(theirs, ours, rel_tol=1e-5)


class _Numbers(NamedTuple):
    """Those that the recording gets in some version of the table."""

    episode: int
    index_: int
    texts: dict[str, dict[int, int]]  # for tasks and subtasks: by the recording's own number


class Append:
    def __init__(self, recording: Recording, destination: Destination, may_extend: bool = True):
        self._recording = recording
        self._destination = destination
        self._may_extend = may_extend
        self._commit = Commit(destination)
        self._staging: Staging | None = None
        self._entries: list[EpisodeEntry] = []  # in the recording's own numbers
        self._part = Part()
        self._before = Before({})
        self._staged: list[_Numbers] = []  # of each part
        self._numbers = _Numbers(0, 0, {})  # of the latest attempt
        self.table: OpenTable | None = None  # right after the commit
        self.frames = 0
        self.info: dict[str, Any] = {}

    @property
    def episodes(self) -> range:
        return range(self._numbers.episode, self._numbers.episode + len(self._entries))

    @property
    def may_have_landed(self) -> bool:
        return self._commit.may_have_landed

    def stage(self) -> None:
        """Until `commit`, nothing that a reader or another writer sees has changed."""
        with closing(self._recording.episodes(self.begin())) as episodes:
            for chunks in episodes:
                self.add(chunks)
        self.end()

    def begin(self) -> Before:
        """`stage` in steps, for those who feed several tables at once: this, `add` for each episode, and `end`."""
        recording, destination, table = self._recording, self._destination, self._found()
        self._before = Before(companions.read_info(table), table.schema) if table else Before({})
        recording.adapt(self._before)
        if table is not None:
            self._require_fit(table)
        elif destination.directory is None:
            table = self._created()  # since only that tells where the files go
        notes = totals.notes_of(table) if table else Notes()
        if table is None:
            target = OpenTable(destination, destination.draft(recording.schema, self._options(), None), None)
        else:
            target = fields.with_columns_of(table, recording)
        stored = {kind: companions.read_texts(table, kind) if table else {} for kind in recording.texts}
        numbers = {kind: companions.numbered(stored[kind], texts.values()) for kind, texts in recording.texts.items()}
        self._numbers = self._numbers_from(notes.next_episode, notes.next_index, numbers)
        (table or target).require_exclusive()
        self._staging = Staging(target, recording.schema.names)
        return self._before

    def add(self, chunks: Iterable[Chunk]) -> None:
        assert self._staging is not None
        self._entries.append(entry := EpisodeEntry(self.frames))
        for values, clips in chunks:
            self._require_same_fps(self._before.info)
            if self._part.ends_before(clips, starts_episode=not entry.length):
                self._staging.end_part()
                self._part = Part()
            frames = entry.length + np.arange(len(next(iter(values.values()))))
            keys = {EPISODE: np.full(len(frames), len(self._entries) - 1), FRAME: frames}
            if self._recording.texts:
                keys[COUNTER] = entry.first_index + frames
                entry.tasks |= dict.fromkeys(values["task_index"].unique().to_pylist())
            self._staging.write(rows := self._renumbered(_Numbers(0, 0, {}), pa.table(values | keys)), clips)
            self._part.add(rows, clips)
            entry.length, self.frames = entry.length + len(frames), self.frames + len(frames)

    def end(self) -> None:
        assert self._staging is not None
        self._staging.end_part()
        self._staged = [self._numbers] * self._staging.part_count

    def commit(self) -> None:
        """After a failure it can be called again."""
        self.table = self._commit.run(self._plan, None if self.may_have_landed else self._ready_table())

    def finish(self) -> None:
        assert self.table is not None
        start, tasks = self._numbers.index_, self._numbers.texts.get("tasks", {})
        entries = [
            EpisodeEntry(start + entry.first_index, entry.length, dict.fromkeys(tasks[own] for own in entry.tasks))
            for entry in self._entries
        ]
        catch_up(self.table, Added(self._recording, self.table.id, self.episodes, entries))

    def discard(self) -> None:
        """Takes back the files, unless a snapshot may name them."""
        if self._staging is not None and not self.may_have_landed:
            self._staging.discard()

    def _options(self) -> dict[str, str]:
        videos = {fields.VIDEOS: ",".join(self._recording.videos)} if self._recording.videos else {}
        return _OPTIONS | videos | companions.naming(self._destination, companions.kinds_of(self._recording))

    def _found(self) -> OpenTable | None:
        """The table, if it exists."""
        destination, table = self._destination, OpenTable.find(self._destination)
        for kind in () if table else companions.kinds_of(self._recording):
            # Another writer makes the frames' table first.
            if (place := companions.place_of(destination, kind)).find() and not (table := OpenTable.find(destination)):
                raise TableError(
                    f"The import needs the name {place}, but such a table exists.",
                    remedy=(
                        "If it is left from a table that you deleted, delete it too, with the others that begin with "
                        f"{destination.name}__. Or name another."
                    ),
                )
        return table

    def _require_fit(self, table: OpenTable) -> None:
        if not self._may_extend and (table.snapshot is not None or table.table.table_schema.comment != _COMMENT):
            raise TableError(
                f"The table {table} already exists.", remedy="Add to it with --append (append=True), or name a new one."
            )
        fields.require_same_columns(table, self._recording)
        companions.require_same_kinds(table, self._recording)

    def _created(self) -> OpenTable:
        self._destination.create(self._recording.schema, self._options(), _COMMENT)
        self._require_fit(table := OpenTable.open(self._destination))
        return table

    def _ready_table(self) -> OpenTable:
        """The table with all that has to be there before the frames are."""
        self._require_fit(table := self._found() or self._created())
        for kind in companions.named_by(table) if table.snapshot is None else ():
            companions.create(table, kind, self._recording)
        if (info := companions.find(table, "info")) is not None:
            Commit(info.destination).run(partial(self._plan_info, table), info)
        return fields.make_room(table, self._recording)

    def _plan_info(self, frames: OpenTable, table: OpenTable) -> Change | None:
        old, fps = companions.read_entries(table), self._recording.fps
        self._require_same_fps(old)
        new = old | self._recording.info(old) | ({} if old else {"total_episodes": 0, "total_frames": 0})
        if fps and "fps" not in old and frames.snapshot is None:
            new["fps"] = int(fps) if fps == int(fps) else fps
        elif fps and "fps" not in old:
            warnings.warn(
                f"{frames} has no fps for its earlier episodes, so {fps:g} is not recorded either.",
                PaimonWindowsWarning,
                stacklevel=2,
            )
        self.info, rows = new, companions.entry_rows(new)
        return None if rows == companions.entry_rows(old) else companions.replacement(table, rows, table.properties)

    def _require_same_fps(self, info: Mapping[str, Any]) -> None:
        theirs, ours = info.get("fps"), self._recording.fps
        if not is_same_fps(theirs, ours):
            raise TableError(
                f"{self._recording.name} cannot be appended to {self._destination}: its fps is {ours:g}, but the "
                f"table's is {theirs:g}.",
                remedy="Import it into a table of its own, and read both with a Mixture.",
            )

    def _numbers_from(self, episode: int, index: int, numbers: Mapping[str, Mapping[str, int]]) -> _Numbers:
        texts = self._recording.texts
        episode = max(episode, self._recording.first_episode)
        return _Numbers(episode, index, {k: {n: numbers[k][text] for n, text in texts[k].items()} for k in texts})

    def _renumbered(self, old: _Numbers, rows: pa.Table) -> pa.Table:
        """Rows that have the `old` numbers, with the current ones. Texts that `old` lacks have the recording's own."""
        new, columns = self._numbers, dict(zip(rows.column_names, rows.columns, strict=True))
        columns[EPISODE] = pc.add(rows[EPISODE], new.episode - old.episode)
        if new.texts:
            columns[COUNTER] = pc.add(rows[COUNTER], new.index_ - old.index_)
        for kind, numbers in new.texts.items():
            moved = dict(zip(old.texts[kind].values(), numbers.values(), strict=True)) if kind in old.texts else numbers
            for key in (companions.key_of(kind), *(self._recording.task_columns if kind == "tasks" else ())):
                distinct, places = np.unique(np.asarray(rows[key]), return_inverse=True)
                # A number without a text stays, such as the -1 of a frame that has no subtask.
                columns[key] = np.array([moved.get(number, number) for number in distinct.tolist()], np.int64)[places]
        return pa.table(columns)

    def _plan(self, table: OpenTable) -> Change:
        staging, recording = self._staging, self._recording
        assert staging is not None
        self._require_fit(table)
        notes = totals.notes_of(table)
        found = {kind: companions.register(table, kind, texts.values()) for kind, texts in recording.texts.items()}
        self._numbers = self._numbers_from(notes.next_episode, notes.next_index, {k: found[k][0] for k in found})
        for part, staged in enumerate(self._staged):
            if staged != self._numbers:
                staging.rewrite(part, partial(self._renumbered, staged))
                self._staged[part] = self._numbers

        end, unindexed, index = notes.next_index + self.frames, notes.unindexed + self.frames, []
        if not (recording.texts and table.is_evolving):
            unindexed = 0
        elif table.snapshot is None or unindexed >= _LEAST_INDEXED_ROWS:
            first_row = table.next_row_id - notes.unindexed
            build = partial(data_files.index_counter, table.table, COUNTER, range(end - unindexed, end), first_row)
            index, unindexed = table.call("index", build), 0
        notes = notes.after(
            "append",
            self.episodes,
            next_episode=self.episodes.stop,
            next_index=end,
            episodes=notes.episodes + len(self._entries),
            frames=notes.frames + self.frames,
            unindexed=unindexed,
            tasks=found["tasks"][1] if found else None,
        )
        return Change(notes.properties, staging.files_for(table), index_added=index, new_rows=self.frames)
