"""An episode of an `EpisodeWriter` in local files, from its first frame to its commit."""

from __future__ import annotations

import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ... import runtime
from ...errors import PaimonWindowsError, StorageError
from ...media.video.survey import survey
from ..appends import fields, statistics
from ..appends.recording import CHUNK_BYTES, Before, Chunk, Episodes, Recording
from ..appends.staging import Clip
from .frame_values import ColumnKind
from .tracks import RowsTrack, Track, VideoTrack, encoder_settings

_MOST_BATCH_ROWS = 64  # so that converting one never holds the interpreter's lock for long
_NOMINAL_FPS = 30  # of a video in a table without any


class Take:
    def __init__(
        self, kinds: Mapping[str, ColumnKind], first: Mapping[str, Any], fps: float | None, video_options: Any
    ):
        self.kinds, self.frames, self.is_ending = kinds, 0, False
        self.has_tasks, self.tasks = False, set[int]()  # whether its frames name a task; the writer's numbers of those
        self.folder = Path(tempfile.mkdtemp(prefix="paimon-windows-take-"))
        self._threads = threads = runtime.ThreadGroup()
        self._fault: PaimonWindowsError | None = None
        settings, given = encoder_settings(video_options), set(video_options or ())
        row_bytes = sum(
            np.asarray(first[name]).nbytes for name, kind in kinds.items() if kind.dtype not in ("video", "other")
        )
        batch_rows = min(max(1, CHUNK_BYTES // max(1, row_bytes)), _MOST_BATCH_ROWS)
        # Each camera has a thread, and all other columns share one.
        groups = [[name] for name, kind in kinds.items() if kind.dtype == "image"]
        groups += filter(None, [[name for name, kind in kinds.items() if kind.dtype not in ("image", "video")]])
        self._rows = [
            RowsTrack(self.folder / f"{number}.arrows", threads, {name: kinds[name] for name in names}, batch_rows)
            for number, names in enumerate(groups)
        ]
        self._videos = [
            VideoTrack(self.folder / f"{number}.mp4", threads, kind, fps or _NOMINAL_FPS, settings, given)
            for number, kind in enumerate(kinds.values())
            if kind.dtype == "video"
        ]
        self._tracks: list[Track] = [*self._rows, *self._videos]
        self._clips: dict[str, Clip] = {}

    def _check(self, track: Track, waits: bool = False) -> None:
        """Raises what has ended a track, now and at every later call."""
        if self._fault is None and not track.is_whole and (waits or track.job.is_done):
            try:
                track.job.result(stalled="An encoder has made no progress for two minutes.")
            except PaimonWindowsError as error:
                self._fault = error
            except Exception as error:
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

    def add(self, frame: Mapping[str, Any]) -> bool:
        """Returns whether it had to wait for a track."""
        has_waited, deadline = False, time.monotonic() + runtime.STALL_SECONDS
        for track in self._tracks:
            self._check(track)
            while track.is_full:
                has_waited = True
                time.sleep(0.001)
                self._check(track, waits=time.monotonic() > deadline)
        try:
            for track in self._tracks:
                track.put(frame)
            self.frames += 1
        except BaseException:  # Ctrl-C, with which some tracks would be a frame ahead
            self._fault = StorageError(
                "add_frame was interrupted, so the open episode is not whole.", remedy="Discard it."
            )
            raise
        return has_waited

    def end(self) -> None:
        """After Ctrl-C it can be called again."""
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
    def statistics(self) -> dict[str, Any]:
        return {name: each for track in self._tracks for name, each in track.statistics.items()}

    def chunks(self) -> Iterator[Chunk]:
        with ExitStack() as stack:
            streams = [pa.ipc.open_stream(stack.enter_context(track.path.open("rb"))) for track in self._rows]
            start = 0
            for batches in zip(*streams, strict=True):
                rows = slice(start, start := start + len(batches[0]))
                values = {name: batch[name] for batch in batches for name in batch.schema.names}
                yield Chunk(values, {name: Clip(video, frames[rows]) for name, (video, frames) in self._clips.items()})


def _is_convertible(own: pa.DataType, stored: pa.DataType) -> bool:
    """As `add_frame` would have converted the numbers, had it known the column."""
    if pa.types.is_fixed_size_list(own) and pa.types.is_fixed_size_list(stored):
        return own.list_size == stored.list_size and _is_convertible(own.value_type, stored.value_type)
    if pa.types.is_integer(own):
        return bool(pa.types.is_integer(stored) or pa.types.is_floating(stored))
    return bool(pa.types.is_floating(own) and pa.types.is_floating(stored))


class Takes(Recording):
    """Ended takes that have the same columns. `keys` are those that the append fills in."""

    name, may_differ = "The recording", True

    def __init__(
        self, takes: Sequence[Take], keys: Sequence[ColumnKind], fps: float | None, texts: Sequence[str] | None
    ):
        self.takes, self.fps = takes, fps
        self._kinds = {kind.field.name: kind for kind in (*takes[0].kinds.values(), *keys)}
        self.schema = pa.schema(kind.field for kind in self._kinds.values())
        self.videos = tuple(name for name, kind in self._kinds.items() if kind.dtype == "video")
        self.texts = {} if texts is None else {"tasks": {n: texts[n] for take in takes for n in sorted(take.tasks)}}
        pooled: dict[str, Any] = {}
        for name, each in (item for take in takes for item in take.statistics.items()):
            statistics.extend(pooled, name, each)
        self.statistics = pooled

    def adapt(self, before: Before) -> None:
        """A label may have added or widened a column since these frames were taken. They get the table's type."""
        if before.schema is None:
            return
        for place, own in enumerate(self.schema):
            if own.name in before.schema.names:
                stored = before.schema.field(own.name)
                if fields.is_optional(stored) and _is_convertible(own.type, stored.type):
                    self.schema = self.schema.set(place, stored)

    def episodes(self, before: Before) -> Episodes:
        yield from (take.chunks() for take in self.takes)

    def info(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        features = {name: kind.feature for name, kind in self._kinds.items() if kind.dtype not in ("bytes", "other")}
        if not stored:
            return {"codebase_version": "v3.0", "robot_type": None, "splits": {"train": "0:0"}, "features": features}
        # LeRobot's readers take no nulls, so these are kept apart from its features.
        optional = stored.get("optional_features", {})
        new = {
            name: each for name, each in features.items() if each["names"] and name not in stored.get("features", {})
        }
        return {"optional_features": new | optional} if new else {}
