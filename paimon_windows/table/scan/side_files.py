"""The descriptors of some rows of a split that has many side files, from only those files that hold the rows."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from ...plan.frames import containing
from ..blobs import blob_files, sections
from ..blobs.descriptors import FramePlace, Video
from ..blobs.video_files import NO_VIDEO, FrameRun, frame_runs
from ..paimon.side_files import Section
from ..snapshot import Snapshot, Split


class SectionedDescriptors:
    """Of one of `split.sectioned`. It holds those of the latest file, which neighbouring episodes may share."""

    def __init__(self, snapshot: Snapshot, split: Split, column: str):
        self._snapshot = snapshot
        self._is_video = column in snapshot.videos
        stored = split.sectioned[column]
        deleted = np.arange(0)
        if stored.deletions is not None:
            deleted = sections.read_deleted_rows(snapshot, stored.deletions)
        self._live = sections.LiveSections(stored.sections, deleted)
        self._bounds = np.array(self._live.bounds)
        self._latest: dict[int, pa.StructArray] = {}

    def take(self, positions: np.ndarray) -> pa.ChunkedArray:
        """As `stream_split` would give them. `positions` are sorted."""
        numbers = containing(self._bounds, positions)
        chunks = []
        for number in np.unique(numbers).tolist():
            if number not in self._latest:
                stored = self._read(self._live.sections[number])
                self._latest = {number: stored.take(self._live.places_in_file(number))}
            chunks.append(self._latest[number].take(positions[numbers == number] - self._bounds[number]))
        return pa.chunked_array(chunks)

    def _read(self, section: Section) -> pa.StructArray:
        """With the deleted rows."""
        count = section.stop - section.start
        has_file = bool(section.path)
        uri = sections.uri_of(self._snapshot, section)
        if self._is_video and has_file:
            return _frame_descriptors(frame_runs(sections.read_video_index(self._snapshot, section), uri))
        if self._is_video:
            return _frame_descriptors([FrameRun(0, count, NO_VIDEO, 0)])
        if has_file:
            return blob_files.descriptors(sections.read_record_lengths(self._snapshot, section), uri)
        return blob_files.descriptors(np.full(count, blob_files.NULL_LENGTH), uri)


def _frame_descriptors(runs: list[FrameRun]) -> pa.StructArray:
    run_of_row = np.arange(len(runs)).repeat([run.stop - run.start for run in runs])
    videos = pa.Table.from_pylist([run.video._asdict() for run in runs])
    fields = {name: videos[name].combine_chunks().take(run_of_row) for name in Video._fields}

    shifts = np.array([run.first_frame - run.start for run in runs])
    has_video = np.array([run.video != NO_VIDEO for run in runs])
    frames = np.where(has_video[run_of_row], np.arange(len(run_of_row)) + shifts[run_of_row], 0)
    fields["frame"] = pa.array(frames, pa.int64())
    fields["uri"] = fields["uri"].dictionary_encode()
    return pa.StructArray.from_arrays([fields[name] for name in FramePlace._fields], FramePlace._fields)
