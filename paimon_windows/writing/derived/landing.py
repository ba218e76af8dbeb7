"""Commits computed values, whatever has been appended, labelled, deleted or compacted since they were read.

All of those keep a row's id, so values are tied to ids, and only at the commit to the file groups of that moment.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from ... import runtime
from ...errors import TableError
from ...table import versions
from ...table.key_columns import EPISODE, FRAME
from ...table.notes import Notes
from ...table.paimon import data_files
from ...table.scan.groups import FileGroup
from ..commits import lineage
from ..commits.open_table import OpenTable
from ..commits.staged import StagedEdit
from ..edits.editing import Edit
from . import columns
from .computed import Computed
from .placing import Placement, placed

_MOST_AT_ONCE = 256  # in one commit, so that an attempt is short enough to win against other writers
_CALL_AGAIN = "Make the call again, which goes on with what the table lacks."


class Landing:
    """The commits of one call of `derive` or `materialize`. The first adds the columns.

    Args:
        table: The version that the values are computed from.
        replaces_all: Whether a column of the same name and another recipe is dropped.
    """

    def __init__(self, table: OpenTable, wanted: columns.Wanted, replaces_all: bool = False):
        self._table = table  # the latest that is known to stem from that version
        self._computed_from = table.id
        self._may_have_new_frames = False  # whether a commit since then may have updated a camera
        self._wanted = wanted
        self._replaces_all = replaces_all
        self._field_ids: dict[str, int] = {}

    def land(self, computed: Sequence[Computed]) -> list[Computed]:
        """Returns those that the table has taken, in place of any earlier values. The others' rows have been deleted.

        No two have the same row of a column, and each has all of the wanted columns that are no BLOBs.
        """
        landed = []
        for start in range(0, len(computed), _MOST_AT_ONCE):
            landed += self._land_at_once(computed[start : start + _MOST_AT_ONCE])
        return landed

    def _land_at_once(self, computed: Sequence[Computed]) -> list[Computed]:
        table = self._table.reopened()
        if not self._field_ids:
            table = columns.declare(table, self._wanted, self._replaces_all)
            self._field_ids = {name: table.table.field_dict[name].id for name in self._wanted}

        landed: list[Computed] = []
        edit = Edit(table.destination)
        self._table = edit.run(partial(self._stage, edit, computed, landed), table)

        unused = {name for each in computed for name in each.file_names}
        unused.difference_update(name for each in landed for name in each.file_names)
        table.delete_quietly([data_files.path_of_name(table.table, name) for name in sorted(unused)])
        return landed

    def _stage(
        self, edit: Edit, computed: Sequence[Computed], landed: list[Computed], table: OpenTable
    ) -> StagedEdit | None:
        """Leaves in `landed` what the edit has."""
        self._require_same_columns(table)
        shares = _by_group(table, computed)
        since = lineage.notes_since(table, self._table.version)
        if since is None:
            self._require_same_rows(table, shares)
        self._require_same_frames(table, shares, since)
        self._table = table

        landed[:] = [each for _, share in shares for each in share]
        if not landed:
            return None

        def place(share: tuple[FileGroup, list[Computed]]) -> Placement:
            return placed(edit, table, *share)

        threads = data_files.useful_threads(table.table)
        placements = runtime.each(place, shares, threads, "Storing", 0, timed=False)
        return StagedEdit(
            base=table.version,
            action="derive",
            added=tuple(file for placement in placements for file in placement.added),
            removed=tuple(entry for placement in placements for entry in placement.removed),
            episodes=tuple(sorted({each.episode for each in landed})),
            columns=tuple(dict.fromkeys(name for each in landed for name in each.values)),
        )

    def _require_same_columns(self, table: OpenTable) -> None:
        for name, field_id in self._field_ids.items():
            field = table.table.field_dict.get(name)
            if field is None or field.id != field_id:
                raise TableError(
                    f"The column {name!r} of {table} was dropped, renamed or replaced while it was being computed.",
                    remedy=f"Let one job at a time change it. {_CALL_AGAIN}",
                )

    def _require_same_rows(self, table: OpenTable, shares: list[tuple[FileGroup, list[Computed]]]) -> None:
        """After commits of which nothing is known, as they are another program's or have expired."""
        earlier = self._table.version
        then = table.snapshot_by_id(earlier.snapshot_id)
        is_rolled_back = table.id < earlier.snapshot_id
        is_rewritten = then is not None and versions.fingerprint(then) != earlier.fingerprint
        if is_rolled_back or is_rewritten or not all(_has_keys_of(table, *share) for share in shares):
            raise TableError(
                f"{table} was rolled back, or its rows got other ids, while values for them were being computed.",
                remedy=_CALL_AGAIN,
            )

    def _require_same_frames(
        self, table: OpenTable, shares: list[tuple[FileGroup, list[Computed]]], since: list[Notes] | None
    ) -> None:
        """Frames that land after an update of their camera would pass for those of the update."""
        for column, camera in table.contents.stored_cameras.items():
            if column not in self._wanted:
                continue
            if since is None or any(camera in notes.columns for notes in since):
                self._may_have_new_frames = True
            if self._may_have_new_frames and any(self._has_newer_files(table, camera, *share) for share in shares):
                raise TableError(
                    f"The camera {camera!r} of {table} may have been updated while its frames were being stored.",
                    remedy=_CALL_AGAIN,
                )

    def _has_newer_files(self, table: OpenTable, camera: str, group: FileGroup, share: Sequence[Computed]) -> bool:
        is_newer = np.zeros(group.row_count, bool)
        for file in table.contents.camera_files(group, camera):
            if self._computed_from < file.max_sequence_number <= table.id:
                is_newer[group.positions_of(file)] = True
        return any(is_newer[group.positions(each.row_ids)].any() for each in share)


def _by_group(table: OpenTable, computed: Sequence[Computed]) -> list[tuple[FileGroup, list[Computed]]]:
    """Without those whose rows are gone."""
    groups = table.contents.groups({each.episode for each in computed})
    first_row_ids = np.array([group.first_row_id for group in groups], np.int64)
    shares: dict[int, list[Computed]] = {}
    for each in computed:
        number = int(first_row_ids.searchsorted(each.row_ids.start, "right")) - 1
        if number >= 0 and _is_live_in(table, groups[number], each.row_ids):
            shares.setdefault(number, []).append(each)
    return [(groups[number], share) for number, share in sorted(shares.items())]


def _is_live_in(table: OpenTable, group: FileGroup, row_ids: range) -> bool:
    if row_ids.stop > group.row_ids.stop:
        return False
    return bool(table.contents.is_live(group)[group.positions(row_ids)].any())


def _has_keys_of(table: OpenTable, group: FileGroup, share: Sequence[Computed]) -> bool:
    keys = table.contents.read(group, [EPISODE, FRAME])
    for each in share:
        own = keys[group.positions(each.row_ids)]
        frames = range(each.first_frame, each.first_frame + len(each.row_ids))
        if own[EPISODE].unique().to_pylist() != [each.episode] or not np.array_equal(own[FRAME], frames):
            return False
    return True
