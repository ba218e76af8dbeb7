"""The scan by file group: a version's files, and their rows as they are stored. Edits write beside these rows."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeVar

import numpy as np
import pyarrow as pa

from ...errors import TableError
from ..blobs import blob_files, sections
from ..blobs.descriptors import places_in
from ..blobs.reader import BlobReader
from ..key_columns import EPISODE
from ..paimon import data_files, manifest_search, manifests
from ..paimon.manifest_names import may_hold
from ..paimon.outdated_frames import outdated_files
from ..paimon.side_files import Section
from ..paimon.types import DataFile, IndexEntry, ManifestEntry, PaimonSchema, PaimonTable
from ..snapshot import Snapshot
from .groups import FileGroup, file_groups, first_row_id
from .splits import stream_split

T = TypeVar("T")


@dataclass(frozen=True)
class GroupRows:
    """Every row that a group stores, the deleted ones too. The one at position `i` has the id `first_row_id + i`."""

    group: FileGroup
    rows: pa.Table
    is_live: np.ndarray  # not deleted
    is_selected: np.ndarray  # live, and of one of the episodes that were asked for

    @property
    def selected(self) -> pa.Table:
        return self.rows.filter(self.is_selected)


class TableFiles:
    """Of a table without primary keys and partitions. Each list of files is read when it is first needed."""

    def __init__(self, snapshot: Snapshot):
        self.snapshot = snapshot
        self._groups_by_episodes: dict[tuple[int, ...], list[FileGroup]] = {}
        self._schemas: dict[int, PaimonSchema] = {}
        self._columns: dict[tuple[int, tuple[str, ...]], list[str | None]] = {}

    @property
    def _table(self) -> PaimonTable:
        return self.snapshot.paimon_table

    def _list(self, listing: Callable[..., list[T]], *selection: object) -> list[T]:
        """Calls a function that reads the manifests of a table and a snapshot."""
        location = self.snapshot.location
        if self._table.options.query_auth_enabled:
            raise TableError(
                f"{location} sets query-auth.enabled, and a change would have to read past its row filters and masks.",
                remedy="Make it with Flink or Spark.",
            )
        return location.attempt("list the files", partial(listing, self._table, self.snapshot.stored, *selection))

    @cached_property
    def entries(self) -> list[ManifestEntry]:
        """Of all data files. This reads every manifest, which `groups(episodes)` does not."""
        return self._list(manifests.live_entries)

    @cached_property
    def index_entries(self) -> list[IndexEntry]:
        return self._list(manifests.index_entries)

    @cached_property
    def deleted(self) -> dict[str, np.ndarray]:
        """By the name of a group's anchor, the positions of its deleted rows."""
        if not self.index_entries:
            return {}
        read = partial(data_files.read_deletions, self._table, self.index_entries)
        return self.snapshot.location.attempt("read the deletion vectors", read)

    @cached_property
    def _all_groups(self) -> list[FileGroup]:
        return file_groups(self.entries)

    @cached_property
    def has_true_bounds(self) -> bool:
        """Bounds are noted under the name of the episodes' column, so they are void once another has taken it."""
        first = [field.id for field in self.schema_of(0).fields if field.name == EPISODE]
        today = [field.id for field in self._table.fields if field.name == EPISODE]
        return first == today

    def groups(self, episodes: Collection[int] | None = None) -> list[FileGroup]:
        """In the order of their rows: all of them, or those whose bounds allow for some of `episodes`."""
        if episodes is None or not self.has_true_bounds:
            return self._all_groups
        wanted = tuple(sorted(map(int, episodes)))
        if wanted not in self._groups_by_episodes:
            near = self._search(manifest_search.entries_of_episodes, np.array(wanted, np.int64))
            self._groups_by_episodes[wanted] = [group for group in near if may_hold(group.episode_bounds, wanted)]
        return self._groups_by_episodes[wanted]

    def groups_starting_in(self, row_ids: range) -> list[FileGroup]:
        near = self._search(manifest_search.entries_starting_in, row_ids)
        return [group for group in near if group.first_row_id in row_ids]

    def _search(self, search: Callable[..., list[ManifestEntry]], wanted: object) -> list[FileGroup]:
        """The groups that are wanted, and perhaps others."""
        has_read_all_manifests = "entries" in vars(self)
        if has_read_all_manifests:
            return self._all_groups
        return file_groups(self._list(search, wanted))

    def group_at(self, row_id: int) -> FileGroup:
        """The group that stores a row, such as one that the scan by episode has given."""
        at = bisect_right(self._all_groups, row_id, key=lambda group: group.first_row_id) - 1
        if at >= 0:
            group = self._all_groups[at]
            if row_id < group.first_row_id + group.row_count:
                return group
        raise LookupError(f"{self.snapshot.location} stores no row with the id {row_id}")

    def columns_in(self, file: DataFile) -> list[str]:
        """By today's names. A file lists them by the names that they had when it was written."""
        return [name for name in self._written_columns(file) if name is not None]

    def has_dropped_columns(self, file: DataFile) -> bool:
        return None in self._written_columns(file)

    def _written_columns(self, file: DataFile) -> list[str | None]:
        """None for one that has been dropped."""
        key = (file.schema_id, tuple(file.write_cols or ()))
        if key not in self._columns:
            written = self.schema_of(file.schema_id).fields
            if file.write_cols:
                written = [field for field in written if field.name in file.write_cols]
            names = {field.id: field.name for field in self._table.fields}
            self._columns[key] = [names.get(field.id) for field in written]
        return self._columns[key]

    def side_files(self, group: FileGroup, column: str) -> list[DataFile]:
        """Of one BLOB or video column, in the order of their rows."""
        return [file for file in group.side_files if column in self._written_columns(file)]

    def camera_files(self, group: FileGroup, camera: str) -> list[DataFile]:
        """Those of its rows, if it is no BLOB or video column."""
        if camera in self.snapshot.blobs:
            return self.side_files(group, camera)
        return [file for file in group.row_files if camera in self._written_columns(file)]

    @property
    def stored_cameras(self) -> dict[str, str]:
        """The camera of each column of stored frames."""
        return self.snapshot.stored_cameras

    def current_files(self, group: FileGroup, column: str) -> list[DataFile]:
        """As `side_files`, without the stored frames of rows whose camera another program has updated since."""
        files = self.side_files(group, column)
        if column not in self.stored_cameras:
            return files
        of_camera = self.camera_files(group, self.stored_cameras[column])
        outdated = {file.file_name for file in outdated_files(files, of_camera)}
        return [file for file in files if file.file_name not in outdated]

    def schema_of(self, schema_id: int) -> PaimonSchema:
        if schema_id == self._table.table_schema.id:
            return self._table.table_schema
        if schema_id not in self._schemas:
            read = partial(self._table.schema_manager.get_schema, schema_id)
            self._schemas[schema_id] = self.snapshot.location.attempt("read the schema", read)
        return self._schemas[schema_id]

    def is_live(self, group: FileGroup) -> np.ndarray:
        """For each position, whether its row is still there."""
        is_live = np.ones(group.row_count, bool)
        is_live[self.deleted.get(group.anchor.file_name, [])] = False
        return is_live

    def read(self, group: FileGroup, columns: Sequence[str]) -> pa.Table:
        """Every stored row, the deleted ones too. None of `columns` is a BLOB."""
        split = self.snapshot.split_of_files([*group.row_files, *group.vector_files])
        with closing(stream_split(self.snapshot, split, columns)) as batches:
            return pa.Table.from_batches(batches)

    def has_blobs(self, file: DataFile) -> np.ndarray:
        """For each row of a `.blob` file, whether it has a value."""
        return sections.read_record_lengths(self.snapshot, self.section_of(file)) >= 0

    def read_blobs(self, file: DataFile, row_ids: range) -> Iterator[bytes | None]:
        """The values that a `.blob` file has for those rows, one at a time."""
        (column,) = self.columns_in(file)
        section = self.section_of(file)
        descriptors = blob_files.descriptors(sections.read_record_lengths(self.snapshot, section), section.path)
        wanted = descriptors.slice(row_ids.start - first_row_id(file), len(row_ids))
        reader = BlobReader(self.snapshot)
        for place in places_in(pa.chunked_array([wanted])):
            yield from reader.values(column, [place])

    def section_of(self, file: DataFile) -> Section:
        return Section(0, file.row_count, data_files.data_path(self._table, file), file.file_size)

    def scan(self, columns: Sequence[str], episodes: Collection[int] | None = None) -> Iterator[GroupRows]:
        """A group at a time, in the order of the row ids.

        With `episodes`, it gives only the groups that have live rows of those, and their rows have that key too.
        """
        if episodes is None:
            for group in self.groups():
                is_live = self.is_live(group)
                yield GroupRows(group, self.read(group, columns), is_live, is_live)
            return

        wanted = np.fromiter(episodes, np.int64)
        with_key = list(dict.fromkeys([*columns, EPISODE]))
        for group in self.groups(episodes):
            rows = self.read(group, with_key)
            is_live = self.is_live(group)
            is_selected = is_live & np.isin(np.asarray(rows[EPISODE]), wanted)
            if is_selected.any():
                yield GroupRows(group, rows, is_live, is_selected)

    def live_rows(self, columns: Sequence[str], episodes: Collection[int] | None = None) -> Iterator[pa.Table]:
        """The rows that `scan` selects, for those who need not know where they are."""
        for found in self.scan(columns, episodes):
            yield found.selected
