"""Which files a snapshot names, for `expire`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from ... import runtime
from ...table.paimon import manifests
from ..commits.open_table import OpenTable


class UsedFiles:
    """Finds the names of the files that snapshots use. Each manifest is read once."""

    def __init__(self, table: OpenTable):
        self._table = table.table
        self._lists = manifests.managers(table.table)[0]
        self._entries: dict[str, tuple[set[str], set[str]]] = {}  # what each manifest adds and deletes
        self._indexes: dict[str, set[str]] = {}
        self._counted: set[tuple[str, frozenset[str]]] = set()  # a manifest, with those that delete beside it
        self._committed: set[str] = set()

    def _read(self, listed: Sequence[Any]) -> None:
        new = [manifest for manifest in listed if manifest.file_name not in self._entries]
        for manifest, entries in zip(new, manifests.read_entries(self._table, new), strict=True):
            # A file that moves to another level is deleted and added at once, so the level is part of its key.
            keys = [
                (e.kind, f"{e.file.level}/{name}") for e in entries for name in (e.file.file_name, *e.file.extra_files)
            ]
            adds, deletes = (
                {key for kind, key in keys if kind == wanted} for wanted in (manifests.ADD, manifests.DELETE)
            )
            self._entries[manifest.file_name] = adds, deletes

    def _own(self, snapshot: Any, listed: Sequence[Any]) -> set[str]:
        """Its manifests and indexes."""
        runtime.check()
        names = {name for manifest in listed for name in (manifest.file_name, *(manifest.extra_files or ()))}
        if (index := snapshot.index_manifest) and index not in self._indexes:
            entries = manifests.index_entries(self._table, snapshot)
            self._indexes[index] = {index, *(entry.index_file.file_name for entry in entries)}
        return names | self._indexes.get(index, set()) | {snapshot.base_manifest_list, snapshot.delta_manifest_list}

    def used_by(self, snapshots: Iterable[Any]) -> set[str]:
        """It leaves out data files that an earlier call has given."""
        names: set[str] = set()
        for snapshot in snapshots:
            self._read(listed := self._lists.read_all(snapshot))
            names |= self._own(snapshot, listed)
            deleting = frozenset(each.file_name for each in listed if self._entries[each.file_name][1])
            for name in (each.file_name for each in listed if (each.file_name, deleting) not in self._counted):
                self._counted.add((name, deleting))
                live = self._entries[name][0].difference(*(self._entries[each][1] for each in deleting))
                names.update(key.partition("/")[2] for key in live)
        return names

    def once_committed(self, snapshot: Any, with_new_files: bool) -> set[str]:
        """Without the files that it adds: its writer commits those again, if it took a number that had expired."""
        base, delta = self._lists.read_base(snapshot), self._lists.read_delta(snapshot)
        new = [each for each in base + (delta if with_new_files else []) if each.file_name not in self._committed]
        self._read(new)
        self._committed.update(each.file_name for each in new)
        keys = (key for each in new for key in self._entries[each.file_name][0])
        return self._own(snapshot, base + delta) | {key.partition("/")[2] for key in keys}
