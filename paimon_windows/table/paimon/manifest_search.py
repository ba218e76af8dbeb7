"""Finds the files of some episodes or rows, and reads only the manifests that can name them.

The first step finds files of ordinary columns, and so the row ids in question. The second finds all files of those
rows. Both functions return whole groups of files, and may return some groups more than were asked for.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from itertools import chain

import numpy as np

from . import data_files, manifests
from .manifest_names import episodes_of_file, episodes_of_manifest, holds_episodes, may_hold
from .types import DataFile, Manifest, ManifestEntry, PaimonSnapshot, PaimonTable


def entries_of_episodes(
    table: PaimonTable, snapshot: PaimonSnapshot | None, episodes: np.ndarray
) -> list[ManifestEntry]:
    """The live entries of the groups that may hold some of `episodes`, which are sorted."""
    numbers = episodes.tolist()

    def is_likely(manifest: Manifest) -> bool:
        return may_hold(episodes_of_manifest(manifest), numbers)

    def is_wanted(file: DataFile) -> bool:
        return holds_episodes(table, file) and may_hold(episodes_of_file(file), numbers)

    return _groups_of(table, snapshot, is_likely, is_wanted)


def entries_starting_in(table: PaimonTable, snapshot: PaimonSnapshot | None, rows: range) -> list[ManifestEntry]:
    """The live entries of the groups whose first row id is among `rows`."""

    def is_wanted(file: DataFile) -> bool:
        return data_files.is_row_file(file) and (file.first_row_id is None or file.first_row_id in rows)

    return _groups_of(table, snapshot, _RowIds([rows]).may_be_in, is_wanted)


class _ManifestReader:
    """Reads each manifest once, however often it is asked for. A manifest never changes."""

    def __init__(self, table: PaimonTable):
        self._table = table
        self._entries: dict[str, list[ManifestEntry]] = {}

    def live_entries(self, listed: Sequence[Manifest]) -> list[ManifestEntry]:
        """Those that the manifests add, and do not remove again."""
        unread = [manifest for manifest in listed if manifest.file_name not in self._entries]
        for manifest, entries in zip(unread, manifests.read_entries(self._table, unread), strict=True):
            self._entries[manifest.file_name] = entries

        return manifests.still_live(chain.from_iterable(self._entries[manifest.file_name] for manifest in listed))


def _groups_of(
    table: PaimonTable,
    snapshot: PaimonSnapshot | None,
    is_likely: Callable[[Manifest], bool],
    is_wanted: Callable[[DataFile], bool],
) -> list[ManifestEntry]:
    """The wanted files, and all that share rows with them. Only likely manifests add wanted files."""
    reader = _ManifestReader(table)
    listed = manifests.manifests_of(table, snapshot)
    likely = [manifest for manifest in listed if is_likely(manifest)]
    files = [entry.file for entry in reader.live_entries(likely) if is_wanted(entry.file)]
    if any(file.first_row_id is None for file in files):
        return reader.live_entries(listed)

    rows = _RowIds(map(_rows_of, files))
    while True:
        near = [manifest for manifest in listed if rows.may_be_in(manifest)]
        entries = [entry for entry in reader.live_entries(near) if rows.overlaps(_rows_of(entry.file))]
        # A file that reaches beyond those rows ties further ones into its group.
        wider = _RowIds([*rows.ranges, *(_rows_of(entry.file) for entry in entries)])
        if wider.ranges == rows.ranges:
            return entries
        rows = wider


def _rows_of(file: DataFile) -> range:
    if file.first_row_id is None:
        return range(0)
    return range(file.first_row_id, file.first_row_id + file.row_count)


class _RowIds:
    """A set of row ids, as sorted ranges that do not touch."""

    def __init__(self, ranges: Iterable[range]):
        self.ranges: list[range] = []
        for rows in sorted(filter(None, ranges), key=lambda rows: rows.start):
            if self.ranges and rows.start <= self.ranges[-1].stop:
                last = self.ranges[-1]
                self.ranges[-1] = range(last.start, max(last.stop, rows.stop))
            else:
                self.ranges.append(rows)
        self._stops = [rows.stop for rows in self.ranges]

    def overlaps(self, rows: range) -> bool:
        place = bisect_right(self._stops, rows.start)
        return place < len(self.ranges) and self.ranges[place].start < rows.stop

    def may_be_in(self, manifest: Manifest) -> bool:
        if manifest.min_row_id is None or manifest.max_row_id is None:
            return True
        return self.overlaps(range(manifest.min_row_id, manifest.max_row_id + 1))
