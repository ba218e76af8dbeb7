"""Which files some snapshots name, for `expire`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ... import runtime
from ...table.paimon import manifests
from ...table.paimon.types import Manifest, PaimonSnapshot, PaimonTable


class _LevelledFile(NamedTuple):
    """A file that moves to another level is removed and added in one commit, so its name alone does not do."""

    name: str
    level: int


class _FileChanges(NamedTuple):
    """Those of one manifest."""

    added: set[_LevelledFile]
    removed: set[_LevelledFile]
    kept: set[_LevelledFile]  # added, and not removed by a later entry


class UsedFiles:
    """Collects names of files in `used` and in `committed`. It reads each manifest once."""

    def __init__(self, table: PaimonTable):
        self._table = table
        self.used: set[str] = set()  # by the versions that remain
        self.committed: set[str] = set()  # at some time, so that no writer is about to commit them
        self._changes: dict[str, _FileChanges] = {}  # by the name of a manifest
        self._indexes: dict[str, set[str]] = {}  # by the name of an index manifest
        self._counted: set[tuple[str, frozenset[str]]] = set()  # a manifest, with the later ones that remove files
        self._committed_manifests: set[str] = set()

    def use_version(self, snapshot: PaimonSnapshot) -> None:
        """All that it takes to read that version."""
        listed = manifests.manifests_of(self._table, snapshot)
        self._read(listed)
        self.used |= self._metadata(snapshot, listed)

        # A removal only undoes what came before it, since a file may be added again.
        removing: frozenset[str] = frozenset()
        for manifest in reversed(listed):
            name = manifest.file_name
            changes = self._changes[name]
            if (name, removing) not in self._counted:
                self._counted.add((name, removing))
                removals = [self._changes[later].removed for later in removing]
                self.used.update(file.name for file in changes.kept.difference(*removals))
            if changes.removed:
                removing |= {name}

    def use_commit(self, snapshot: PaimonSnapshot) -> None:
        """What that version needs beyond the one before it, apart from manifests that its commit has merged.

        This costs the same however large the table is.
        """
        delta = manifests.delta_manifests(self._table, snapshot)
        self.used |= self._metadata(snapshot, delta)
        self.used |= self._added_by(delta)

    def use_merged_manifests(self, snapshot: PaimonSnapshot) -> None:
        """What `use_commit` leaves out."""
        self.used |= self._metadata(snapshot, manifests.base_manifests(self._table, snapshot))

    def note_committed(self, snapshot: PaimonSnapshot, with_new_files: bool) -> None:
        """The new files of an expired snapshot prove nothing. If it is a stray, its writer commits them again."""
        base = manifests.base_manifests(self._table, snapshot)
        delta = manifests.delta_manifests(self._table, snapshot)
        listed = base + delta if with_new_files else base
        unseen = [manifest for manifest in listed if manifest.file_name not in self._committed_manifests]
        names = self._added_by(unseen) | self._metadata(snapshot, base + delta)
        self._committed_manifests.update(manifest.file_name for manifest in unseen)
        self.committed |= names

    def _added_by(self, listed: Sequence[Manifest]) -> set[str]:
        self._read(listed)
        names: set[str] = set()
        for manifest in listed:
            names.update(file.name for file in self._changes[manifest.file_name].added)
        return names

    def _read(self, listed: Sequence[Manifest]) -> None:
        unread = [manifest for manifest in listed if manifest.file_name not in self._changes]
        for manifest, entries in zip(unread, manifests.read_entries(self._table, unread), strict=True):
            changes = _FileChanges(set(), set(), set())
            for entry in entries:
                names = (entry.file.file_name, *entry.file.extra_files)
                files = {_LevelledFile(name, entry.file.level) for name in names}
                if entry.kind == manifests.ADD:
                    changes.added.update(files)
                    changes.kept.update(files)
                else:
                    changes.removed.update(files)
                    changes.kept.difference_update(files)
            self._changes[manifest.file_name] = changes

    def _metadata(self, snapshot: PaimonSnapshot, listed: Iterable[Manifest]) -> set[str]:
        """Those manifests, and the snapshot's lists and indexes."""
        runtime.check()
        names = {snapshot.base_manifest_list, snapshot.delta_manifest_list}
        for manifest in listed:
            names.add(manifest.file_name)
            names.update(manifest.extra_files or ())
        return names | self._index_files(snapshot)

    def _index_files(self, snapshot: PaimonSnapshot) -> set[str]:
        name = snapshot.index_manifest
        if not name:
            return set()
        if name not in self._indexes:
            entries = manifests.index_entries(self._table, snapshot)
            self._indexes[name] = {name, *(entry.index_file.file_name for entry in entries)}
        return self._indexes[name]
