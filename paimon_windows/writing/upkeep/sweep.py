"""What `expire` removes of one table. This is the only code that deletes what another writer has made.

A file goes if no remaining snapshot or tag names it, and if it is known that no writer is about to commit it: either
an expired snapshot has built on it, or it is a leftover, which `new_files.py` keeps out of every later commit.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from ... import runtime
from ...errors import MissingFileError
from ...table.holds import is_hold
from ...table.notes import Notes, without_notes
from ...table.paimon import data_files
from ...table.paimon.manifests import Change
from ...table.paimon.types import PaimonSnapshot, PaimonTable
from ...table.storage import durability, storage_times
from ..commits import ages, lineage
from ..commits.commit import Commit
from ..commits.open_table import OpenTable
from . import history
from .forgetting.keepers import DeletedRows, RemainingFrames, noted_by
from .history import TaggedVersion
from .used_files import UsedFiles

_FOLDERS = ("manifest", "bucket-0", "index")
_OWN_PREFIXES = ("data-", "manifest-", "index-", "btree-")
_LIST_PREFIX = "manifest-list-"


class Freed(NamedTuple):
    """What `expire` has removed, or would."""

    versions: int  # of the table itself
    files: int
    bytes: int
    holds: list[str]  # of checkpoints, which nothing has renewed in time
    keeping: list[str]  # the pins, holds and tags that still keep something of a deleted episode
    needs_compact: bool = False  # whether the latest version does, as no `compact` has followed the deletion
    too_young: bool = False  # whether versions from before that `compact` stay, as they are not yet `older_than`


class _ListedFile(NamedTuple):
    path: str
    name: str
    size: int
    written_at: float

    @property
    def is_manifest(self) -> bool:
        return self.name.startswith("manifest-") and not self.name.startswith(_LIST_PREFIX)


class Sweep:
    """Making one only reads. That of a companion gets the one of the `frames`, whose versions need versions of it."""

    def __init__(self, table: OpenTable, age: float, frames: Sweep | None = None, has_tasks: bool = False):
        self._table = table
        self._frames = frames
        self._has_tasks = has_tasks
        self._deleted_rows = DeletedRows(table)
        self._call = partial(table.call, "expire")
        self._files = UsedFiles(table.table)
        # This comes first, so that it has no file of a commit that is later than the snapshots below.
        listed = self._call(partial(_list_files, table.table))

        line, self._strays = lineage.snapshots(table)
        self._require_latest_in(line)
        written = self._call(partial(_times_of_snapshots, table.table))
        self._now = self._call(partial(storage_times.now, table.table))
        times = ages.plausible([written.get(snapshot.id, self._now) for snapshot in line], self._now)
        due = sum(replaced_at <= self._now - age for replaced_at in times[1:])
        self._expired = line[:due]
        self._kept = line[due:]
        self._young = [snapshot.id for snapshot in self._kept[:-1]]
        self._spare_noted_tasks()

        tags = history.tags(table)
        self._lapsed = {name: tag.snapshot for name, tag in tags.items() if self._is_due(name, tag)}
        self._broken: set[str] = set()  # holds whose files are gone
        self.tagged: dict[str, PaimonSnapshot] = {}  # the tags that remain
        self._use_tags({name: tag for name, tag in tags.items() if name not in self._lapsed})
        to_tag = self._noted_by_tagged_frames()
        self._use_versions(list(to_tag.values()))
        self.tagged |= to_tag
        self._unpinned = self._call(partial(history.unpinned, table))

        # The files that go unless a remaining version uses them.
        self._candidates = self._find_candidates(listed)
        self._call(self._use_kept_versions)

    def count(self) -> Freed:
        unused = self._unused()
        return Freed(
            versions=len(self._expired),
            files=len(unused) + len(self._expired) + len(self._strays),
            bytes=sum(file.size for file in unused),
            holds=sorted(filter(is_hold, {*self._lapsed, *self._broken})),
            keeping=[],
        )

    def run(self) -> Freed:
        has_leftovers = any(file.name not in self._files.committed for file in self._unused())
        if has_leftovers:
            self._stop_commits_under_way()
        # The frames may have got a tag meanwhile.
        self._use_versions(self._spare_noted_tasks())
        for name, snapshot in self._noted_by_tagged_frames().items():
            with suppress(MissingFileError):  # another `expire` has tagged and removed it
                history.add_tag(self._table, name, snapshot)
        self._remove_snapshots()
        self._let_holds_go()
        # A reader may pin a version while it expires. It writes the tag first, and then looks for the snapshot. So
        # either this finds its tag and keeps the files, or it finds the snapshot gone and takes the tag back.
        self._use_tags(history.tags(self._table))

        paths = [file.path for file in self._unused()] + list(self._unpinned)
        threads = data_files.useful_threads(self._table.table)
        shares = [paths[number::threads] for number in range(threads)]
        runtime.each(self._delete, shares, threads, "Deleting files", 0, timed=False)
        return self.count()

    @property
    def remaining(self) -> RemainingFrames:
        """Of the sweep of the frames."""
        first_id = self._kept[0].id if self._kept else 0
        return RemainingFrames(self._table, self._deleted_rows, first_id, self.tagged)

    def keeps_young_before(self, snapshot_id: int) -> bool:
        """Whether a replaced version before that one stays for its age."""
        return any(young < snapshot_id for young in self._young)

    def first_tasks(self) -> int:
        """The oldest snapshot of the tasks from which on all must stay for the remaining versions."""
        needed = list(map(_noted_tasks, self._kept))
        if not all(map(_noted_tasks, self.tagged.values())):
            return 0
        return min(needed, default=0)

    def _noted_by_tagged_frames(self) -> dict[str, PaimonSnapshot]:
        """The expiring versions of the tasks that need a tag, by its name. Later ones may have texts that are to go."""
        if self._frames is None or not self._has_tasks:
            return {}
        expiring = {snapshot.id: snapshot for snapshot in self._expired}
        tagged = [snapshot for snapshot in self._frames.tagged.values() if _noted_tasks(snapshot) in expiring]
        return {noted_by(snapshot.id): expiring[_noted_tasks(snapshot)] for snapshot in tagged}

    def _is_due(self, name: str, tag: TaggedVersion) -> bool:
        if tag.has_lapsed(self._now):
            return True
        return self._frames is not None and self._frames.remaining.can_do_without(name)

    def _require_latest_in(self, line: Sequence[PaimonSnapshot]) -> None:
        """Later versions use no older files than the latest does. A listing may miss it while another `expire` runs."""
        table = self._table
        if line and line[-1].id >= table.id:
            return
        if not line and table.reopened().snapshot is None:
            return
        raise MissingFileError(
            f"The latest snapshot of {table} was not listed, so nothing was removed.", remedy="Try again."
        )

    def _spare_noted_tasks(self) -> list[PaimonSnapshot]:
        """Keeps the versions of this table that the frames' remaining ones note, and returns them."""
        if self._frames is None or not self._has_tasks:
            return []
        first = self._frames.first_tasks()
        spared = [snapshot for snapshot in self._expired if snapshot.id >= first]
        self._expired = [snapshot for snapshot in self._expired if snapshot.id < first]
        self._kept = spared + self._kept
        return spared

    def _use_versions(self, snapshots: Sequence[PaimonSnapshot]) -> None:
        for snapshot in snapshots:
            self._call(partial(self._files.use_version, snapshot))

    def _use_tags(self, tags: Mapping[str, TaggedVersion]) -> None:
        self.tagged = {}
        for name, tag in tags.items():
            try:
                self._use_versions([tag.snapshot])
            except MissingFileError as error:
                if tag.held_until is None:
                    raise error.reworded(
                        cause=f"{error.cause} No files were removed.",
                        remedy=f"If those of the tag {name!r} are gone, unpin it.",
                    ) from None
                # A trainer that is killed while it holds a version that has just expired leaves such a hold.
                self._broken.add(name)
            else:
                self.tagged[name] = tag.snapshot

    def _find_candidates(self, listed: Sequence[_ListedFile]) -> list[_ListedFile]:
        """Those that were committed for a version that goes, and those that are old enough to be leftovers."""
        if not self._kept:  # a table without a snapshot keeps its leftovers, as a commit would make it exist
            return []
        self._note_committed_files()
        leftovers_before = self._now - ages.LEFTOVER_SECONDS
        return [file for file in listed if file.name in self._files.committed or file.written_at < leftovers_before]

    def _note_committed_files(self) -> None:
        for snapshot in (*self._expired, self._kept[0]):
            self._note_committed(snapshot, with_new_files=False)
        for tag in (*self._unpinned.values(), *self._lapsed.values()):
            # A tag that came after the snapshots were read may name files of versions that are not among those.
            if tag is not None and tag.id <= self._kept[-1].id:
                self._note_committed(tag, with_new_files=True)

    def _note_committed(self, snapshot: PaimonSnapshot, with_new_files: bool) -> None:
        with suppress(MissingFileError):  # another `expire` has removed them
            self._call(partial(self._files.note_committed, snapshot, with_new_files))

    def _use_kept_versions(self) -> None:
        """Reads only as much of their history as it takes to account for the candidates."""
        if not self._candidates:
            return
        self._files.use_version(self._kept[0])
        if not self._unused():
            return
        later = self._kept[1:]
        for snapshot in later:
            self._files.use_commit(snapshot)

        # A merged manifest is named only in the full lists of some versions, and each of those grows with the table.
        # So they are not read for nothing but old manifests. One that is a leftover goes once anything else does.
        unused = self._unused()
        if all(file.is_manifest and file.name not in self._files.committed for file in unused):
            self._candidates = []
            return
        for snapshot in later:
            self._files.use_merged_manifests(snapshot)
        # The latest is read whole all the same, so that no fault in an earlier commit can cost one of its files.
        self._files.use_version(self._kept[-1])

    def _unused(self) -> list[_ListedFile]:
        return [file for file in self._candidates if file.name not in self._files.used]

    def _stop_commits_under_way(self) -> None:
        """By a commit that changes nothing. The others then plan again, and find out if their files are too old."""
        table = self._table.reopened()
        Commit(table.destination).run(_no_change, table)
        line, _ = lineage.snapshots(table)
        self._require_latest_in(line)
        newer = [snapshot for snapshot in line if snapshot.id > self._kept[-1].id]
        self._use_versions(newer)
        self._kept += newer

    def _remove_snapshots(self) -> None:
        snapshots = self._table.table.snapshot_manager()
        sync = partial(durability.sync_folder, snapshots.snapshot_dir)
        if self._expired:
            lineage.note_expired(self._table, self._expired)
            self._write_hint("LATEST", self._kept[-1])
            self._write_hint("EARLIEST", self._kept[0])
        if self._kept:  # the latest may be another writer's, which has not synced it yet
            self._call(sync)
        # The oldest go first. A commit relies on that: while its base is there, so is the snapshot after it.
        ids = sorted(snapshot.id for snapshot in (*self._strays, *self._expired))
        self._delete([snapshots.get_snapshot_path(number) for number in ids])
        if ids:  # or a power cut could bring them back without their files
            self._call(sync)

    def _write_hint(self, name: str, snapshot: PaimonSnapshot) -> None:
        paimon = self._table.table
        path = f"{paimon.snapshot_manager().snapshot_dir}/{name}"
        self._call(partial(paimon.file_io.write_file, path, str(snapshot.id), overwrite=True))

    def _let_holds_go(self) -> None:
        """Unless they have been renewed meanwhile."""
        if self._lapsed:
            tags = history.tags(self._table)
            still_lapsed = {name for name, tag in tags.items() if self._is_due(name, tag)}
            self._lapsed = {name: snapshot for name, snapshot in self._lapsed.items() if name in still_lapsed}
        manager = self._table.table.tag_manager()
        self._delete([manager.tag_path(name) for name in (*self._lapsed, *self._broken)])

    def _delete(self, paths: list[str]) -> None:
        self._call(partial(data_files.delete_files, self._table.table, paths))


def _noted_tasks(frames: PaimonSnapshot) -> int:
    """The id of their snapshot. 0 if that version notes none, so that a checkpoint of it may name any."""
    notes = Notes.of(frames)
    if notes is None or notes.tasks is None:
        return 0
    return notes.tasks.snapshot_id


def _list_files(table: PaimonTable) -> list[_ListedFile]:
    """The lists of manifests come first, and so go first. A reader of an expired version then fails at once."""
    files = []
    for name in _FOLDERS:
        folder = f"{table.table_path}/{name}"
        for entry in table.file_io.list_status(folder):
            if entry.base_name.startswith(_OWN_PREFIXES):
                path = f"{folder}/{entry.base_name}"
                files.append(_ListedFile(path, entry.base_name, entry.size or 0, storage_times.time_of(entry)))
    return sorted(files, key=lambda file: not file.name.startswith(_LIST_PREFIX))


def _times_of_snapshots(table: PaimonTable) -> dict[int, float]:
    times = {}
    for entry in table.file_io.list_status(table.snapshot_manager().snapshot_dir):
        found = re.fullmatch(r"snapshot-(\d+)", entry.base_name)
        if found:
            times[int(found[1])] = storage_times.time_of(entry)
    return times


def _no_change(table: OpenTable) -> Change:
    notes = Notes.of(table.snapshot)
    if notes is None:
        return Change(without_notes(table.properties), is_compaction=True)
    return Change(notes.after("expire").properties, is_compaction=True)
