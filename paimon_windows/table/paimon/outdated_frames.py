"""Finds the stored frames whose camera another program has updated since, so that they show what is no longer there."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from . import splits
from .side_files import filling_of
from .types import DataFile, PaimonSplit


def outdated_frames(split: PaimonSplit, rows: int, cameras: Mapping[str, str], blobs: Collection[str]) -> set[str]:
    """`cameras` has the camera of each column of stored frames, and `rows` counts the split's stored rows."""
    outdated = set()
    for column, camera in cameras.items():
        of_camera = [file for file in split.files if _holds(file, camera, camera in blobs)]
        has_updates = sum(file.row_count for file in of_camera) > rows  # an update's file lies over the earlier one
        if not has_updates:
            continue
        last_update = max(file.max_sequence_number for file in of_camera)
        for file in split.files:
            has_frames = _holds(file, column, is_blob=True) and filling_of(file) != "blank"
            if has_frames and file.max_sequence_number < last_update:
                outdated.add(column)
    return outdated


def _holds(file: DataFile, column: str, is_blob: bool) -> bool:
    if splits.is_side_file(file) != is_blob:
        return False
    return file.write_cols is None or column in file.write_cols
