"""Replaces the `.blob` and `.video` files that hold something of deleted rows by copies that have nulls there."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from .... import arguments
from ....errors import DamagedFileError, DataError, MissingFileError
from ....table.blobs.blob_copies import blob_file_with_only, has_values_in
from ....table.key_columns import EPISODE
from ....table.notes import spelled
from ....table.paimon import data_files
from ....table.paimon.types import DataFile
from ....table.scan.groups import FileGroup, first_row_id
from ...commits import companions, totals
from ...commits.open_table import OpenTable
from ...edits.editing import Edit
from ...edits.empty_rows import are_emptied
from ...edits.pieces import GroupPiece
from .digests import DigestKeeper
from .videos import Uncuttable, VideoFileRows

# A file in the table's folder, with the version of its format. Below the row id in it, each video is known to have
# only frames of the episodes whose rows are in its file.
_CHECKED_ROWS = "numbers/checked-videos-1"

Contents = Callable[[], Iterator[bytes | memoryview]]


def has_deletions(table: OpenTable) -> bool:
    """Whether any row was ever deleted."""
    return table.next_row_id > totals.notes_of(table).frames


class SideFileErasure:
    """For one compaction of one table.

    Earlier releases stored a LeRobot video whole with any of its episodes, so it may show one that was deleted from
    another file. After a deletion, each video of such a table is looked at once.
    """

    def __init__(self, table: OpenTable):
        self._table = table
        self._digests = DigestKeeper(table)
        self._uncut: dict[str, str] = {}  # the reason, by the name of the file
        self._unchecked = range(0)
        if table.videos and has_deletions(table) and "video_path" in companions.read_info(table):
            self._unchecked = range(self._read_checked_rows(), table.next_row_id)

    def _read_checked_rows(self) -> int:
        table = self._table
        with suppress(MissingFileError, ValueError):  # a power cut may have torn it
            return int(table.call("read", partial(table.table.file_io.read_file_utf8, self._note_path)))
        return 0

    @property
    def _note_path(self) -> str:
        return f"{self._table.table.table_path}/{_CHECKED_ROWS}"

    def is_due(self, table: OpenTable, group: FileGroup) -> bool:
        """Whether its files may hold something of a deleted episode."""
        is_unchecked = self._unchecked and group.row_ids.stop > self._unchecked.start
        return bool(is_unchecked) or not is_emptied(table, group)

    def erased(self, edit: Edit, table: OpenTable, piece: GroupPiece) -> GroupPiece:
        """The piece, with new files in place of those that hold something of deleted episodes."""
        group = piece.group
        if not self.is_due(table, group):
            return piece
        episodes = np.zeros(group.row_count, np.int64)
        if table.videos:
            episodes = np.asarray(table.contents.read(group, [EPISODE])[EPISODE])
        is_live = table.contents.is_live(group)

        def erased(file: DataFile) -> DataFile:
            rows = group.positions_of(file)
            write = partial(self._copies, table, file, episodes[rows], is_live[rows])
            copies = edit.once((file.file_name, is_live[rows].tobytes()), write)
            return copies[0] if copies else file

        camera_files = tuple(map(erased, piece.camera_files))
        return replace(piece, camera_files=camera_files, derived_files=tuple(map(erased, piece.derived_files)))

    def _copies(self, table: OpenTable, file: DataFile, episodes: np.ndarray, is_live: np.ndarray) -> list[DataFile]:
        """One, or none if the file stays. A damaged one does, so that it keeps no other from being compacted."""
        try:
            return self._copy_if_needed(table, file, episodes, is_live)
        except Uncuttable as fault:
            self._uncut[file.file_name] = (
                f"Episode {spelled(fault.episodes)} shares its video, and cannot be cut out of it: {fault}."
            )
        except DamagedFileError as error:
            self._uncut[file.file_name] = error.cause
        return []

    def _copy_if_needed(
        self, table: OpenTable, file: DataFile, episodes: np.ndarray, is_live: np.ndarray
    ) -> list[DataFile]:
        snapshot = table.contents.snapshot
        section = table.contents.section_of(file)
        (column,) = table.contents.columns_in(file)
        is_video = column in table.videos
        may_have_others = is_video and first_row_id(file) in self._unchecked
        if is_live.all() and not may_have_others:
            return []

        if not is_video:
            if not has_values_in(snapshot, section, ~is_live):
                return []
            return [_written(table, file, partial(blob_file_with_only, snapshot, section, column, is_live))]

        rows = VideoFileRows(snapshot, section, episodes, is_live, may_have_others)
        if not rows.to_cut:
            return []
        self._digests.before_cut(table, rows.cut_episodes())
        return [_written(table, file, rows.cut().contents)]

    def has_erased_all(self, piece: GroupPiece) -> bool:
        return not any(file.file_name in self._uncut for file in (*piece.camera_files, *piece.derived_files))

    def finish(self) -> DataError | None:
        """Once all rows are done. Returns the error for the files that had to stay, if there are any."""
        table = self._table
        if self._uncut:
            names = arguments.listing(self._uncut)
            return DataError(
                f"{table} was compacted, but deleted footage stays in {names}. {next(iter(self._uncut.values()))}",
                remedy="Delete the episodes that `paimon-windows inspect --check` finds damaged, and compact again.",
            )
        if self._unchecked:
            write = partial(table.table.file_io.write_file, self._note_path, str(self._unchecked.stop), overwrite=True)
            table.call("write to", write)
        return None


def is_emptied(table: OpenTable, group: FileGroup) -> bool:
    """Whether its files hold nothing of its own deleted rows."""
    name = group.anchor.file_name
    return are_emptied(name, len(table.contents.deleted.get(name, ())))


def _written(table: OpenTable, original: DataFile, contents: Contents) -> DataFile:
    return table.call("write to", lambda: data_files.write_in_place_of(table.table, original, contents()))
