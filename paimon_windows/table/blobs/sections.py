"""Reads where the values of a BLOB or video column are, one side file at a time. See `paimon/side_files.py`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import BinaryIO

import numpy as np

from ... import runtime
from ..paimon import side_files
from ..paimon.side_files import Section, StoredDeletions
from ..snapshot import Snapshot
from ..storage.location import Location
from . import blob_files, video_files
from .file_ends import damaged_index


def uri_of(snapshot: Snapshot, section: Section) -> str:
    return side_files.uri_of(snapshot.paimon_table, section.path)


def read_video_index(snapshot: Snapshot, section: Section) -> bytes:
    """For `video_files.frame_runs`."""
    uri = uri_of(snapshot, section)
    index = _read_index(snapshot, section, video_files.read_index)
    runs = video_files.frame_runs(index, uri)
    if not runs or runs[-1].stop != section.stop - section.start:
        raise damaged_index(snapshot.location, uri)
    return index


def read_record_lengths(snapshot: Snapshot, section: Section) -> np.ndarray:
    """For `blob_files.descriptors`."""
    index = _read_index(snapshot, section, blob_files.read_index)
    lengths = blob_files.record_lengths(index, section.size)
    if lengths is None or len(lengths) != section.stop - section.start:
        raise damaged_index(snapshot.location, uri_of(snapshot, section))
    return lengths


def _read_index(snapshot: Snapshot, section: Section, read: Callable[[BinaryIO, int, Location, str], bytes]) -> bytes:
    uri = uri_of(snapshot, section)
    files = snapshot.paimon_table.file_io

    def open_and_read() -> bytes:
        with files.new_input_stream(uri) as stream:
            return read(stream, section.size, snapshot.location, uri)

    index = snapshot.location.attempt(f"read the index at the end of {uri}", open_and_read)
    runtime.count("bytes_fetched", len(index))
    return index


def read_deleted_rows(snapshot: Snapshot, deletions: StoredDeletions) -> np.ndarray:
    read = partial(side_files.read_deleted_rows, snapshot.paimon_table, deletions)
    return snapshot.location.attempt("read the deletion vectors", read)


class LiveSections:
    """Which rows of a split, as a read gives them and so without the deleted ones, are in which of its sections."""

    def __init__(self, sections: tuple[Section, ...], deleted: np.ndarray):
        """`deleted` has the places of the deleted rows among the stored ones, in ascending order."""
        self.sections = sections
        self._deleted = deleted
        stored_bounds = np.array([0, *(section.stop for section in sections)])
        # The first row of each section, and then the number of rows.
        self.bounds: list[int] = (stored_bounds - deleted.searchsorted(stored_bounds)).tolist()

    def places_in_file(self, number: int) -> np.ndarray:
        """Of the rows of that section that are not deleted."""
        section = self.sections[number]
        low, high = self._deleted.searchsorted([section.start, section.stop])
        return np.delete(np.arange(section.stop - section.start), self._deleted[low:high] - section.start)
