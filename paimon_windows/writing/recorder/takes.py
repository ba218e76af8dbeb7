"""A take: one episode of an `EpisodeWriter` in local files, from its first frame to its end."""

from __future__ import annotations

import shutil
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ... import runtime
from ...errors import PaimonWindowsError, StorageError
from ...media.video.survey import survey
from ...table.column_descriptions import CAMERAS
from ...table.key_columns import TIMESTAMP
from ...table.lerobot import TASK
from ...table.statistics.entries import entry_of
from ..outbox.ended_takes import EndedTake
from ..recording import CHUNK_BYTES
from .frame_checks import CheckedFrame
from .tracks import EncoderSettings, RowsTrack, Track, VideoTrack

_MOST_BATCH_ROWS = 64  # so that converting one never holds the interpreter's lock for long
_NOMINAL_FPS = 30  # of a video in a table without any


class Take:
    """`first` only gives it its columns, and is still to be added."""

    def __init__(self, folder: Path, first: CheckedFrame, fps: float | None, encoder: EncoderSettings):
        self.folder = folder
        self.kinds = first.kinds
        self.frames = 0
        self.is_ending = False
        self._fps = fps
        self._first_timestamp = _single_number(first.values.get(TIMESTAMP))
        self._tasks: dict[str, None] = {}
        self._is_saved = False
        self._threads = runtime.ThreadGroup()
        self._fault: PaimonWindowsError | None = None
        folder.mkdir()
        self._rows = self._start_rows(first.values)
        self._videos = self._start_videos(encoder)
        self._tracks: list[Track] = [*self._rows, *self._videos]

    def _start_rows(self, first: Mapping[str, Any]) -> list[RowsTrack]:
        """Each column of pictures has a thread, and all others that are no video share one."""
        kinds = self.kinds
        measurable = [name for name, kind in kinds.items() if kind.dtype not in ("video", "other")]
        row_bytes = sum(np.asarray(first[name]).nbytes for name in measurable)
        batch_rows = int(np.clip(CHUNK_BYTES // max(1, row_bytes), 1, _MOST_BATCH_ROWS))

        groups = [{name: kind} for name, kind in kinds.items() if kind.dtype == "image"]
        others = {name: kind for name, kind in kinds.items() if kind.dtype not in CAMERAS}
        if others:
            groups.append(others)
        return [
            RowsTrack(self.folder / f"{number}.arrows", self._threads, group, batch_rows)
            for number, group in enumerate(groups)
        ]

    def _start_videos(self, encoder: EncoderSettings) -> list[VideoTrack]:
        fps = self._fps or _NOMINAL_FPS
        return [
            VideoTrack(self.folder / f"{number}.mp4", self._threads, kind, fps, encoder)
            for number, kind in enumerate(self.kinds.values())
            if kind.dtype == "video"
        ]

    def _check(self, track: Track, waits: bool = False) -> None:
        """Raises what has ended a track, now and at every later call."""
        may_have_failed = not track.is_whole and (waits or track.job.is_done)
        if self._fault is None and may_have_failed:
            try:
                track.job.result(
                    stalled="An encoder has made no progress for two minutes.",
                    remedy="Call discard_episode(), and choose other video_options if it recurs.",
                )
            except PaimonWindowsError as error:
                self._fault = error
            except track.faults as error:
                self._fault = StorageError(
                    f"The open episode could not be written to {self.folder}: {type(error).__name__}: {error}.",
                    remedy="Make room there, and call discard_episode(). The episodes that have ended are safe.",
                )
        if self._fault is not None:
            raise self._fault

    def wait_for_encoders(self) -> None:
        for track in self._videos:
            while not track.is_open.wait(0.005):
                self._check(track)

    def add(self, frame: CheckedFrame) -> bool:
        """Returns whether it had to wait for a track."""
        has_waited = self._wait_for_room()
        values = frame.values
        if isinstance(values.get(TASK), str):
            self._tasks[values[TASK]] = None
        try:
            for track in self._tracks:
                track.put(values)
            self.frames += 1
        except BaseException:  # Ctrl-C, with which some tracks would be a frame ahead
            self._fault = StorageError(
                "add_frame was interrupted, so the open episode is not whole.", remedy="Discard it."
            )
            raise
        return has_waited

    def _wait_for_room(self) -> bool:
        has_waited = False
        deadline = time.monotonic() + runtime.STALL_SECONDS
        for track in self._tracks:
            self._check(track)
            while track.is_full:
                has_waited = True
                time.sleep(0.001)
                self._check(track, waits=time.monotonic() > deadline)
        return has_waited

    def end(self) -> None:
        """Completes the files. After Ctrl-C it can be called again."""
        self.is_ending = True
        if self._is_saved:
            return
        for track in self._tracks:
            track.end()
        for track in self._tracks:
            self._check(track, waits=True)
        self._threads.close()
        for track in self._videos:
            found = survey(track.path, f"The camera {track.name!r}")
            if len(found.times) != self.frames or found.damaged:
                raise StorageError(
                    f"The encoder has made {len(found.times):,} frames of {track.name!r} from {self.frames:,}, so the "
                    "episode is not whole.",
                    remedy="Choose other video_options.",
                )

    def save(self) -> None:
        """Puts one that has ended on the disk, with its manifest. After an `OSError` it can be called again."""
        if self._is_saved:
            return
        statistics: dict[str, Any] = {}
        for track in self._tracks:
            statistics |= {camera: entry_of(moments) for camera, moments in track.picture_moments.items()}
        ended = EndedTake(
            folder=self.folder,
            frames=self.frames,
            fps=self._fps,
            kinds=self.kinds,
            tasks=list(self._tasks),
            first_timestamp=self._first_timestamp,
            statistics=statistics,
            row_files=[track.path.name for track in self._rows],
            video_files={track.name: track.path.name for track in self._videos},
        )
        ended.save()
        self._is_saved = True

    def remove(self) -> None:
        self._threads.close()
        shutil.rmtree(self.folder, ignore_errors=True)


def _single_number(value: object) -> float | None:
    if isinstance(value, np.ndarray) and value.size == 1:
        return float(value.item())
    return None
