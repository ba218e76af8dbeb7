"""Finds the stored frames whose camera another program has updated since, so that they show what is no longer there.

A file's sequence numbers are the id of the snapshot that has added it. One that Java has merged has the least and the
greatest of its parts. Where pypaimon appends several BLOB files at once, the later ones count their rows instead.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise

import numpy as np

from . import splits
from .data_files import COMPACTED
from .side_files import filling_of
from .types import DataFile, PaimonSplit


def outdated_columns(split: PaimonSplit, cameras: Mapping[str, str], blobs: Collection[str]) -> set[str]:
    """`cameras` has the camera of each column of stored frames."""
    outdated = set()
    for column, camera in cameras.items():
        of_frames = [file for file in split.files if _holds(file, column, is_blob=True)]
        of_camera = [file for file in split.files if _holds(file, camera, camera in blobs)]
        if outdated_files(of_frames, of_camera):
            outdated.add(column)
    return outdated


def outdated_files(of_frames: Sequence[DataFile], of_camera: Sequence[DataFile]) -> list[DataFile]:
    """Of one file group, the files of stored frames that are older than an update of some of their rows."""
    updates = _possible_updates(of_camera)
    if not updates:
        return []
    all_rows = [_rows_of(file) for file in (*of_frames, *updates)]
    first_row = min(rows.start for rows in all_rows)
    updated_at = np.zeros(max(rows.stop for rows in all_rows) - first_row, np.int64)
    for file in sorted(updates, key=lambda file: file.max_sequence_number):
        updated_at[_rows_of(file, first_row)] = file.max_sequence_number

    filled = [file for file in of_frames if filling_of(file) != "blank"]
    return [file for file in filled if file.min_sequence_number < updated_at[_rows_of(file, first_row)].max()]


def _possible_updates(of_camera: Sequence[DataFile]) -> list[DataFile]:
    """An update's file lies over the earlier one, until the two are merged."""
    in_order = sorted(map(_rows_of, of_camera), key=lambda rows: rows.start)
    has_layers = any(later.start < earlier.stop for earlier, later in pairwise(in_order))
    found = []
    for file in of_camera:
        is_of_one_commit = file.min_sequence_number == file.max_sequence_number
        is_merged = file.file_source == COMPACTED and not is_of_one_commit
        if is_merged or (has_layers and is_of_one_commit):
            found.append(file)
    return found


def _rows_of(file: DataFile, first_row: int = 0) -> slice:
    start = (file.first_row_id or 0) - first_row
    return slice(start, start + file.row_count)


def _holds(file: DataFile, column: str, is_blob: bool) -> bool:
    if splits.is_side_file(file) != is_blob:
        return False
    return file.write_cols is None or column in file.write_cols
