"""A take: one episode of an `EpisodeWriter` in local files, from its first frame to its commit."""

from __future__ import annotations

import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ... import runtime
from ...errors import PaimonWindowsError, StorageError
from ...media.video.survey import survey
from ...table.column_descriptions import CAMERAS
from ...table.key_columns import TASK_INDEX
from ...table.statistics.moments import Moments
from ..recording import CHUNK_BYTES, Chunk, Clip
from .frame_checks import CheckedFrame
from .tracks import EncoderSettings, RowsTrack, Track, VideoTrack

_MOST_BATCH_ROWS = 64  # so that converting one never holds the interpreter's lock for long
_NOMINAL_FPS = 30  # of a video in a table without any


class Take:
    """`first` only gives it its columns, and is still to be added."""

    def __init__(self, first: CheckedFrame, encoder: EncoderSettings):
        self.layout = first.layout
        self.names_tasks = first.task is not None
        self.tasks: dict[str, int] = {}  # the number that each text has in its rows
        self.frames = 0
        self.is_ending = False
        self.folder = Path(tempfile.mkdtemp(prefix="paimon-windows-take-"))
        self._threads = runtime.ThreadGroup()
        self._fault: PaimonWindowsError | None = None
        self._clips: dict[str, Clip] = {}
        self._rows = self._start_rows(first.values)
        self._videos = self._start_videos(encoder)
        self._tracks: list[Track] = [*self._rows, *self._videos]

    def _start_rows(self, first: Mapping[str, Any]) -> list[RowsTrack]:
        """Each column of pictures has a thread, and all others that are no video share one."""
        kinds = self.layout.kinds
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
        fps = self.layout.fps or _NOMINAL_FPS
        return [
            VideoTrack(self.folder / f"{number}.mp4", self._threads, kind, fps, encoder)
            for number, kind in enumerate(self.layout.kinds.values())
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
                    remedy="Make room there, or point TMPDIR to another disk, and call discard_episode().",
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
        if self.layout.numbers_tasks:
            number = self.tasks.setdefault(frame.task or "", len(self.tasks))
            values = {**values, TASK_INDEX: np.full_like(values[TASK_INDEX], number)}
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
            self._clips[track.name] = Clip(found.source, np.arange(self.frames))

    def remove(self) -> None:
        self._threads.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    @property
    def picture_moments(self) -> dict[str, Moments]:
        """By camera."""
        moments = {}
        for track in self._tracks:
            moments.update(track.picture_moments)
        return moments

    def chunks(self) -> Iterator[Chunk]:
        """Of a take that has ended."""
        with ExitStack() as stack:
            streams = [pa.ipc.open_stream(stack.enter_context(track.path.open("rb"))) for track in self._rows]
            start = 0
            for batches in zip(*streams, strict=True):
                stop = start + len(batches[0])
                values: dict[str, pa.Array] = {}
                for batch in batches:
                    values.update(zip(batch.schema.names, batch.columns, strict=True))
                clips = {name: Clip(clip.video, clip.frames[start:stop]) for name, clip in self._clips.items()}
                yield Chunk(values, clips)
                start = stop
