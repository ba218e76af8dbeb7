"""The files that bring computed values into one file group, and those that they replace.

    a BLOB column before    [- episode 0 -][------------------ blank -------------------]
    computed                                              [- episode 2 -]
    afterwards              [- episode 0 -][--- blank ---][- episode 2 -][--- blank ----]

So no value is written twice, and no group is cut, which would change the order of an epoch.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa

from ...errors import TableError
from ...table.blobs.blob_writer import write_blob_file
from ...table.paimon import side_files
from ...table.paimon.types import DataFile, ManifestEntry
from ...table.scan.groups import FileGroup, row_ids_of
from ..commits.open_table import OpenTable
from ..edits import label_overlays
from ..edits.blanks import blank_files, gaps_between
from ..edits.editing import Edit
from ..edits.label_matches import NO_LABEL, LabelledGroup
from .computed import Computed


@dataclass
class Placement:
    added: list[DataFile] = field(default_factory=list)
    removed: list[ManifestEntry] = field(default_factory=list)


def placed(edit: Edit, table: OpenTable, group: FileGroup, share: Sequence[Computed]) -> Placement:
    placement = Placement()
    if share[0].arrays:
        _lay_over(edit, table, group, share, placement)

    new_files: dict[str, list[DataFile]] = {}
    for each in share:
        for column, file in each.files.items():
            described = side_files.blob_file(table.table, column, file.name, file.size, each.row_ids)
            new_files.setdefault(column, []).append(described)
    for column, files in new_files.items():
        _fit_in(edit, table, group, column, files, placement)
    return placement


def _lay_over(edit: Edit, table: OpenTable, group: FileGroup, share: Sequence[Computed], placement: Placement) -> None:
    """The ordinary columns go into one file for the whole group, as a label does."""
    places = np.full(group.row_count, NO_LABEL)
    count = 0
    for each in share:
        places[group.positions(each.row_ids)] = np.arange(count, count + len(each.row_ids))
        count += len(each.row_ids)
    values = {name: pa.concat_arrays([each.arrays[name] for each in share]) for name in share[0].arrays}

    origin = (group.names_of_rows, tuple(each.row_ids for each in share))
    make_rows = partial(label_overlays.overlay_rows, table, LabelledGroup(group, places), values)
    placement.added += edit.files(table, origin, group.first_row_id, make_rows)
    placement.removed += label_overlays.covered_entries(table, group, values)


def _fit_in(
    edit: Edit, table: OpenTable, group: FileGroup, column: str, new: list[DataFile], placement: Placement
) -> None:
    old = table.contents.side_files(group, column)
    _require_side_by_side(table, column, old)
    taken = [row_ids_of(file) for file in new]

    added = list(new)
    staying = []
    for file in table.contents.current_files(group, column):
        rest = gaps_between(taken, row_ids_of(file))
        if rest == [row_ids_of(file)]:
            staying.append(file)
        elif side_files.filling_of(file) != "blank":
            added += [_copy_of(edit, table, column, file, row_ids) for row_ids in rest]
    added += blank_files(edit, table, column, [*staying, *added], group.row_ids)

    replaced = {file.file_name for file in old} - {file.file_name for file in staying}
    placement.added += added
    placement.removed += [entry for entry in group.entries if entry.file.file_name in replaced]


def _require_side_by_side(table: OpenTable, column: str, files: Sequence[DataFile]) -> None:
    for earlier, later in pairwise(files):
        if row_ids_of(later).start < row_ids_of(earlier).stop:
            raise TableError(
                f"Another program has updated the column {column!r} of {table}, in {later.file_name}.",
                remedy="Remove the column with drop_columns, and compute it again.",
            )


def _copy_of(edit: Edit, table: OpenTable, column: str, file: DataFile, row_ids: range) -> DataFile:
    """Of some rows of a file whose other rows get new values."""

    def write() -> list[DataFile]:
        values = table.contents.read_blobs(file, row_ids)
        copy = table.call("write to", partial(write_blob_file, table.table, values, side_files.filling_of(file)))
        return [side_files.blob_file(table.table, column, copy.name, copy.size, row_ids)]

    (written,) = edit.once((file.file_name, row_ids), write)
    return written
