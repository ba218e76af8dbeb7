"""Blank files, which have a null for each of their rows.

Java Paimon and paimon-rust read a group only if a BLOB column's files cover all of its rows, or none. So where only
some episodes of a group have stored frames or a derived array, blanks stand for the others.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from itertools import repeat

from ... import runtime
from ...table.blobs.blob_writer import write_blob_file
from ...table.paimon import data_files, side_files
from ...table.paimon.types import DataFile
from ...table.scan.groups import row_ids_of
from ..commits.open_table import OpenTable
from .editing import Edit


def blank_files(edit: Edit, table: OpenTable, column: str, files: Iterable[DataFile], row_ids: range) -> list[DataFile]:
    """For the rows that none of the column's `files` has."""
    field_id = table.table.field_dict[column].id

    def write(gap: range) -> list[DataFile]:
        blank = table.call("write to", partial(write_blob_file, table.table, repeat(None, len(gap)), "blank"))
        return [side_files.blob_file(table.table, column, blank.name, blank.size, gap)]

    def blank_for(gap: range) -> DataFile:
        (file,) = edit.once(("blank", field_id, gap), partial(write, gap))
        return file

    gaps = gaps_between(map(row_ids_of, files), row_ids)
    return runtime.each(blank_for, gaps, data_files.useful_threads(table.table), "Storing", 0, timed=False)


def gaps_between(parts: Iterable[range], whole: range) -> list[range]:
    """What is left of `whole` without `parts`."""
    gaps = []
    start = whole.start
    for part in sorted(parts, key=lambda part: part.start):
        gaps.append(range(start, min(part.start, whole.stop)))
        start = max(start, part.stop)
    gaps.append(range(start, whole.stop))
    return [gap for gap in gaps if gap]
