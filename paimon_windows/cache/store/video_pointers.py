"""Which frame of which video each row of a video column is."""

from __future__ import annotations

from bisect import bisect_right
from typing import NamedTuple

import numpy as np

from ...table.blobs import sections
from ...table.blobs.descriptors import Descriptors, Video
from ...table.blobs.video_files import NO_VIDEO, FrameRun, frame_runs
from ...table.paimon.side_files import Section
from .hints import ReadHints
from .sections import SectionedReader, WantedRows

Pointer = tuple[Video, int]  # a video, and the number of a frame in it
_RUN_BYTES = 512  # about what one takes in memory


class _PointerRuns(NamedTuple):
    """The rows of a section, in runs that are consecutive frames of one video."""

    starts: list[int]  # the first row of each run
    firsts: list[Pointer]  # what that row points to

    def pointer(self, row: int) -> Pointer:
        run = bisect_right(self.starts, row) - 1
        video, first_frame = self.firsts[run]
        return video, first_frame + row - self.starts[run]


class VideoPointers(SectionedReader[_PointerRuns]):
    def of(self, rows: list[int], hints: ReadHints) -> dict[int, Pointer]:
        """For each of `rows`, which are sorted and distinct."""
        in_sections, others = self._divide(rows)
        in_blocks: list[Pointer] = []
        for block, places in self._store.parts(self._column, others, hints):
            in_blocks += block.view(Descriptors).pointers(places)
        pointers = dict(zip(others, in_blocks, strict=True))
        if not in_sections:
            return pointers
        pointers |= self._in_sections(in_sections)
        return {row: pointers[row] for row in rows}

    def videos_to_prefetch(self, rows: list[int]) -> set[Video]:
        """Those of sorted rows, but not of the whole splits that the cache lacks, since it would not keep them."""
        in_sections, others = self._divide(rows)
        videos = {video for video, _ in self._in_sections(in_sections).values()}
        for block, places in self._store.cached_parts(self._column, others):
            videos.update(block.view(Descriptors).videos(places))
        return videos

    def _in_sections(self, wanted: list[WantedRows]) -> dict[int, Pointer]:
        pointers = {}
        for runs, each in zip(self._take(wanted), wanted, strict=True):
            for row in each.rows:
                pointers[row] = runs.pointer(row)
        return pointers

    def _read_index(self, section: Section) -> bytes:
        return sections.read_video_index(self._store.snapshot, section)

    def _parse(self, index: bytes, section: Section, places: np.ndarray, start: int) -> tuple[_PointerRuns, int]:
        if section.path:
            stored = frame_runs(index, sections.uri_of(self._store.snapshot, section))
        else:
            stored = [FrameRun(0, section.stop - section.start, NO_VIDEO, 0)]

        # A run ends with a stored one, and at a deleted row.
        stored_run = np.searchsorted([run.stop for run in stored], places, "right")
        goes_on = (np.diff(stored_run) == 0) & (np.diff(places) == 1)
        runs = _PointerRuns([], [])
        for row in np.flatnonzero(np.append(True, ~goes_on)).tolist():
            run = stored[stored_run[row]]
            runs.starts.append(start + row)
            runs.firsts.append((run.video, run.first_frame + int(places[row]) - run.start))
        return runs, _RUN_BYTES * (1 + len(runs.starts))
