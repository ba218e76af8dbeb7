"""What is kept of the videos in one `.video` file: the footage of the episodes that are not deleted, and no other."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from ....media.options import BadValue
from ....media.video.cutter import Cutter
from ....media.video.encoded import EncodedVideo
from ....media.video.excerpts import excerpts_keeping
from ....media.video.files import VideoSource
from ....media.video.mp4 import first_video_track
from ....media.video.unproved import Unproved
from ....table.blobs import sections, video_files
from ....table.blobs.descriptors import Video
from ....table.blobs.reader import BlobReader
from ....table.blobs.video_copies import StoredVideo, video_file_of
from ....table.blobs.videos import UncachedVideo, open_video
from ....table.paimon.side_files import Section
from ....table.snapshot import Snapshot


class Uncuttable(Exception):
    """Those episodes share a video with a deleted one, and their own frames cannot be taken out of it."""

    def __init__(self, episodes: list[int], fault: BadValue):
        super().__init__(fault.cause)
        self.episodes = episodes


class VideoFileRows:
    """`episodes` and `is_live` have an entry for each row of the file.

    Args:
        may_have_others: Whether a video may have frames of episodes whose rows are in another file, or in none.
    """

    def __init__(
        self, snapshot: Snapshot, section: Section, episodes: np.ndarray, is_live: np.ndarray, may_have_others: bool
    ):
        self._files = BlobReader(snapshot)
        self._episodes = episodes
        self._is_live = is_live
        self._may_have_others = may_have_others
        self._frames = np.zeros(len(is_live), np.int64)
        self._without_video = np.full(len(is_live), video_files.NULL)
        rows: dict[Video, list[np.ndarray]] = {}
        for run in video_files.frame_runs(sections.read_video_index(snapshot, section), section.path):
            own = np.arange(run.start, run.stop)
            if run.video != video_files.NO_VIDEO:
                rows.setdefault(run.video, []).append(own)
                self._frames[own] = own - run.start + run.first_frame
            elif run.is_placeholder:
                self._without_video[own] = video_files.PLACEHOLDER
        self._rows = {video: np.concatenate(parts) for video, parts in rows.items()}

    @cached_property
    def to_cut(self) -> set[Video]:
        """Those that have something to lose."""
        found = set()
        for video, rows in self._rows.items():
            if not self._is_live[rows].all() or (self._may_have_others and self._has_others(video, rows)):
                found.add(video)
        return found

    def cut_episodes(self) -> list[int]:
        """Those that stay, and get other videos."""
        rows = np.concatenate([self._rows[video] for video in self.to_cut])
        return list(np.unique(self._episodes[rows[self._is_live[rows]]]).tolist())

    def _has_others(self, video: Video, rows: np.ndarray) -> bool:
        """Only MP4s are shared. Where the rows skip frames, as many after an episode's last count as its own."""
        try:
            track = first_video_track(self._opened(video).file)
        except Unproved:
            return False
        same_episode = np.diff(self._episodes[rows]) == 0
        step = np.diff(self._frames[rows])[same_episode].max(initial=1)
        ends = np.concatenate([[-1], self._kept_frames(rows), [track.is_shown.sum()]])
        return bool(np.diff(ends).max() > step)

    def _kept_frames(self, rows: np.ndarray) -> np.ndarray:
        """From each episode's first to its last, with those that its rows skip, unless they are a deleted row's."""
        live = rows[self._is_live[rows]]
        is_kept = np.zeros(self._frames[rows].max() + 1, bool)
        for own in np.split(live, np.flatnonzero(np.diff(self._episodes[live])) + 1):
            is_kept[self._frames[own].min() : self._frames[own].max() + 1] = True
        is_kept[self._frames[rows]] = False
        is_kept[self._frames[live]] = True
        return np.flatnonzero(is_kept)

    def _opened(self, video: Video) -> EncodedVideo:
        return open_video(self._files.snapshot, UncachedVideo(self._files, video), self._files.read_one)

    def cut(self) -> NewVideoFile:
        """The videos that it cuts wait in temporary files."""
        new = NewVideoFile(np.where(self._is_live, self._without_video, video_files.NULL), self._frames.copy())
        for video, rows in self._rows.items():
            live = rows[self._is_live[rows]]
            if video not in self.to_cut:
                new.add(self._as_stored(video), live, self._frames[live])
            elif len(live):
                self._add_excerpts(new, video, rows, live)
        return new

    def _as_stored(self, video: Video) -> StoredVideo:
        opened = self._opened(video)
        keyframe_index = b""
        if video.index_length:
            keyframe_index = self._files.read_one((video.uri, video.index_offset, video.index_length))
        return StoredVideo(opened.file, keyframe_index, has_checksums=opened.crcs is not None)

    def _add_excerpts(self, new: NewVideoFile, video: Video, rows: np.ndarray, live: np.ndarray) -> None:
        try:
            excerpts = excerpts_keeping(Cutter(self._opened(video)), self._frames[live], self._kept_frames(rows))
        except BadValue as fault:
            raise Uncuttable(np.unique(self._episodes[live]).tolist(), fault) from None
        start = 0
        for source, frames in excerpts:
            new.add(source, live[start : start + len(frames)], frames)
            start += len(frames)


class NewVideoFile:
    def __init__(self, video_of_row: np.ndarray, frame_of_row: np.ndarray):
        self._video_of_row = video_of_row
        self._frame_of_row = frame_of_row
        self._places: dict[StoredVideo | VideoSource, int] = {}

    def add(self, video: StoredVideo | VideoSource, rows: np.ndarray, frames: np.ndarray) -> None:
        self._video_of_row[rows] = self._places.setdefault(video, len(self._places))
        self._frame_of_row[rows] = frames

    def contents(self) -> Iterator[bytes | memoryview]:
        return video_file_of(list(self._places), self._video_of_row, self._frame_of_row)
