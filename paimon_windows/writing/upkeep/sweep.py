"""What `expire` removes of one table. This is the only code that deletes what another writer has made.

A file goes if no remaining snapshot or tag names it, and if it is known that no writer is about to commit it: either
an expired snapshot has built on it, or it is a leftover, which `new_files.py` keeps out of every later commit.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from ... import runtime
from ...errors import MissingFileError
from ...table.notes import Notes, without_notes
from ...table.paimon import data_files
from ...table.paimon.manifests import Change
from ...table.storage import durability, storage_times
from ..commits import ages, lineage
from ..commits.commit import Commit
from ..commits.open_table import OpenTable
from ..edits.editing import Edit
from . import history
from .used_files import UsedFiles

_FOLDERS = ("manifest", "bucket-0", "index")
_OWN_FILE = re.compile("data-|manifest-|index-|btree-")


class Freed(NamedTuple):
    """What `expire` has removed, or would."""

    versions: int  # of the table itself
    files: int
    bytes: int
    holds: list[str]  # of checkpoints, which nothing has renewed in time


class Sweep:
    """Making one only reads. `frames` is that of the table whose versions note versions of this one."""

    def __init__(self, table: OpenTable, age: float, frames: Sweep | None):
        self._table = table
        self._frames = frames
        self._call = partial(table.call, "expire")
        self._names = UsedFiles(table)
        self._listed = self._call(self._list_files)  # first, so that no later commit's files are in it

        line, self._strays = lineage.snapshots(table)
        self._require_latest_in(line)
        written = self._call(self._times_of_snapshots)
        self._now = self._call(partial(storage_times.now, table.table))
        times = ages.plausible([written.get(snapshot.id, self._now) for snapshot in line], self._now)
        count = sum(replaced <= self._now - age for replaced in times[1:])
        self._expired, self._kept = line[:count], line[count:]
        self._spare_noted_tasks()

        self._used = self._call(partial(self._names.used_by, self._kept))
        self._lapsed = history.lapsed_holds(table, self._now)
        self._broken: set[str] = set()  # holds whose files are gone
        self._read_tags(but_for=self._lapsed)
        self._unpinned = self._call(partial(history.unpinned, table))
        self._committed = self._files_once_committed()

    def count(self) -> Freed:
        unused = self._unused()
        files = len(unused) + len(self._expired) + len(self._strays)
        return Freed(len(self._expired), files, sum(unused.values()), sorted({*self._lapsed, *self._broken}))

    def run(self) -> Freed:
        table = self._table
        if any(path.rpartition("/")[2] not in self._committed for path in self._unused()):
            self._stop_commits_under_way()
        if spared := self._spare_noted_tasks():  # the frames may have got a tag meanwhile
            self._used |= self._call(partial(self._names.used_by, spared))
        self._remove_snapshots()
        self._let_holds_go()
        # A pin is made first, and its snapshot is looked for then. So it is either read here, or finds that gone.
        self._read_tags(but_for=())

        paths = [*self._unused(), *self._unpinned]
        threads = data_files.useful_threads(table.table)
        runtime.each(
            self._delete, [paths[n::threads] for n in range(threads)], threads, "Deleting files", 0, timed=False
        )
        return self.count()

    def first_tasks(self) -> int:
        """The oldest snapshot of the tasks that a remaining version needs."""
        every = map(Notes.of, [*self._kept, *self._tagged])  # of one without notes, a checkpoint may name any
        return min((notes.tasks.snapshot_id if notes and notes.tasks else 0 for notes in every), default=0)

    def _list_files(self) -> list[tuple[str, Any]]:
        """In the order in which they are deleted, so that a reader of an expired version fails at its first step."""
        paimon, found = self._table.table, []
        for folder in (f"{paimon.table_path}/{name}" for name in _FOLDERS):
            entries = paimon.file_io.list_status(folder)
            found += [(f"{folder}/{entry.base_name}", entry) for entry in entries if _OWN_FILE.match(entry.base_name)]
        return sorted(found, key=lambda each: not each[1].base_name.startswith("manifest-list-"))

    def _require_latest_in(self, line: list[Any]) -> None:
        """Later versions use no older files than the latest does. A listing may miss it while another `expire` runs."""
        table = self._table
        is_missed = line[-1].id < table.id if line else table.reopened().snapshot is not None
        if is_missed:
            raise MissingFileError(
                f"The latest snapshot of {table} was not listed, so nothing was removed.", remedy="Try again."
            )

    def _times_of_snapshots(self) -> dict[int, float]:
        paimon, times = self._table.table, {}
        for entry in paimon.file_io.list_status(paimon.snapshot_manager().snapshot_dir):
            if found := re.fullmatch(r"snapshot-(\d+)", entry.base_name):
                times[int(found[1])] = storage_times.time_of(entry)
        return times

    def _spare_noted_tasks(self) -> list[Any]:
        """Keeps the versions of this table that the frames' remaining ones note, and returns them."""
        if self._frames is None:
            return []
        first = self._frames.first_tasks()
        spared = [snapshot for snapshot in self._expired if snapshot.id >= first]
        self._expired = [snapshot for snapshot in self._expired if snapshot.id < first]
        self._kept = spared + self._kept
        return spared

    def _read_tags(self, but_for: Collection[str]) -> None:
        self._tagged = []
        for name, snapshot in history.tags(self._table).items():
            if name in but_for:
                continue
            try:
                self._used |= self._call(partial(self._names.used_by, [snapshot]))
                self._tagged.append(snapshot)
            except MissingFileError as error:
                # A trainer that is killed while it holds a version that has just expired leaves such a hold.
                if name not in history.holds(self._table):
                    raise MissingFileError(
                        f"{error} No files were removed.", remedy=f"If those of the tag {name!r} are gone, unpin it."
                    ) from None
                self._broken.add(name)

    def _files_once_committed(self) -> set[str]:
        # A tag that came after the snapshots were read may name files of versions that are not among those.
        latest = self._kept[-1].id if self._kept else 0
        tags = [tag for tag in (*self._unpinned.values(), *self._lapsed.values()) if tag and tag.id <= latest]
        names: set[str] = set()
        for snapshots, is_tag in (([*self._expired, *self._kept[:1]], False), (tags, True)):
            for snapshot in snapshots:
                with suppress(MissingFileError):  # another `expire` has removed them
                    names |= self._call(partial(self._names.once_committed, snapshot, is_tag))
        return names

    def _unused(self) -> dict[str, int]:
        """Their sizes, by path. A table without a snapshot keeps its leftovers, as a commit would make it exist."""
        unused = {}
        for path, entry in self._listed:
            is_leftover = bool(self._kept) and storage_times.time_of(entry) < self._now - ages.LEFTOVER_SECONDS
            if entry.base_name not in self._used and (is_leftover or entry.base_name in self._committed):
                unused[path] = entry.size or 0
        return unused

    def _stop_commits_under_way(self) -> None:
        """By a commit that changes nothing. The others then plan again, and find out if their files are too old."""
        table = self._table.reopened()
        if Notes.of(table.snapshot):
            Edit(table.destination).run(_no_change, table)
        else:
            Commit(table.destination).run(_no_change, table)
        line, _ = lineage.snapshots(table)
        self._require_latest_in(line)
        newer = [snapshot for snapshot in line if snapshot.id > self._kept[-1].id]
        self._used |= self._call(partial(self._names.used_by, newer))
        self._kept += newer

    def _remove_snapshots(self) -> None:
        paimon = self._table.table
        snapshots = paimon.snapshot_manager()
        if self._expired:
            lineage.note_expired(self._table, self._expired)
            for name, snapshot in (("LATEST", self._kept[-1]), ("EARLIEST", self._kept[0])):
                path = f"{snapshots.snapshot_dir}/{name}"
                self._call(partial(paimon.file_io.write_file, path, str(snapshot.id), overwrite=True))
        if self._kept:  # the latest may be another writer's, which has not synced it yet
            self._call(partial(durability.sync_folder, snapshots.snapshot_dir))
        # The oldest first, which a commit relies on.
        ids = sorted(snapshot.id for snapshot in (*self._strays, *self._expired))
        self._delete([snapshots.get_snapshot_path(number) for number in ids])
        if ids:  # or a power cut could bring them back without their files
            self._call(partial(durability.sync_folder, snapshots.snapshot_dir))

    def _let_holds_go(self) -> None:
        """Unless they have been renewed meanwhile."""
        if self._lapsed:
            still = history.lapsed_holds(self._table, self._now)
            self._lapsed = {name: snapshot for name, snapshot in self._lapsed.items() if name in still}
        tags = self._table.table.tag_manager()
        self._delete([tags.tag_path(name) for name in (*self._lapsed, *self._broken)])

    def _delete(self, paths: list[str]) -> None:
        self._call(partial(data_files.delete_files, self._table.table, paths))


def _no_change(table: OpenTable) -> Change:
    notes = Notes.of(table.snapshot)
    properties = notes.after("expire").properties if notes else without_notes(table.properties)
    return Change(properties, is_compaction=True)
