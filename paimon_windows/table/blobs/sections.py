"""Reads where the values of a BLOB or video column are, one side file at a time. See `paimon/side_files.py`."""

from __future__ import annotations

from functools import partial

import numpy as np

from ...errors import PaimonWindowsError
from ..paimon import side_files
from ..paimon.side_files import Section, StoredDeletions
from ..snapshot import Snapshot
from . import blob_files, video_files
from .file_ends import FileEnd, damaged_index
from .reader import BlobReader


def uri_of(snapshot: Snapshot, section: Section) -> str:
    return side_files.uri_of(snapshot.paimon_table, section.path)


def read_video_index(snapshot: Snapshot, section: Section) -> bytes:
    """For `video_files.frame_runs`."""
    uri = uri_of(snapshot, section)
    read = partial(_read, BlobReader(snapshot), uri)
    index = video_files.read_index(FileEnd(read, section.size, snapshot.location, uri))
    runs = video_files.frame_runs(index, uri)
    if not runs or runs[-1].stop != section.stop - section.start:
        raise damaged_index(snapshot.location, uri)
    return index


def read_record_lengths(snapshot: Snapshot, section: Section, files: BlobReader | None = None) -> np.ndarray:
    """For `blob_files.descriptors`. It takes one read, and leaves the file open in `files`."""
    files = files or BlobReader(snapshot)
    uri = uri_of(snapshot, section)
    rows = section.stop - section.start
    tail_bytes = blob_files.most_index_bytes(rows, section.size)
    try:
        end = FileEnd(partial(_read, files, uri), section.size, snapshot.location, uri, tail_bytes)
        lengths = blob_files.record_lengths(blob_files.read_index(end), section.size)
        if lengths is None or len(lengths) != rows:
            raise damaged_index(snapshot.location, uri)
    except PaimonWindowsError:
        files.forget(uri)
        raise
    return lengths


def _read(files: BlobReader, uri: str, offset: int, length: int) -> bytes:
    return files.read_one((uri, offset, length))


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
