"""Encodes cameras as video, with the threads and the settings of an `EpisodeWriter`."""

from __future__ import annotations

import itertools
import tempfile
import time
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ... import runtime
from ...errors import ArgumentError, DataError, StorageError
from ...media.video.files import VideoSource
from ...media.video.survey import survey
from ...runtime import machine
from ...table.statistics.moments import Moments
from ...writing.recorder.frame_values import ColumnKind
from ...writing.recorder.tracks import EncoderSettings, VideoTrack
from ...writing.recording import Chunk, Clip
from ..faults import BadInput, decoded_picture
from ..spool import Spool
from .gathering import length_of

_NOMINAL_FPS = 30  # of a video in a table without any
_DECODED_AT_ONCE = 16
_COUNTER = ""  # no column's name. It keeps the length of a chunk whose values are all pictures
_KEEP_PICTURES = "Take it out of --video (videos=), and its pictures are kept without loss."


class VideoEncoder:
    """Makes a file of each camera and episode, which lasts as long as its `VideoSource`, or until `close`.

    Attributes:
        kinds: Each camera's column, by its first picture. Later pictures must have that size.
        moments: Of each camera's colours, in the episodes that were encoded to their ends.
    """

    def __init__(self, cameras: Sequence[str], fps: float | None, video_options: Mapping[str, Any] | None):
        self._cameras = cameras
        self._fps = fps or _NOMINAL_FPS
        self._settings = EncoderSettings.of(video_options)
        self._folder = tempfile.TemporaryDirectory(prefix="paimon-windows-videos-")
        self._file_numbers = itertools.count()
        self.kinds: dict[str, ColumnKind] = {}
        self.moments: dict[str, Moments] = {}

    def close(self) -> None:
        self._folder.cleanup()

    def encoded(self, episode: str, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        """The same chunks, with clips for those cameras. The other columns are put aside until the videos are whole."""
        tracks: dict[str, VideoTrack] = {}
        count = 0
        with Spool() as spool:
            try:
                with closing(runtime.ThreadGroup()) as threads:
                    for chunk in chunks:
                        length = length_of(chunk)
                        self._put(episode, chunk, count, tracks, threads)
                        others = {name: array for name, array in chunk.values.items() if name not in self._cameras}
                        spool.add(Chunk(others | {_COUNTER: pa.array(np.arange(count, count + length))}, chunk.clips))
                        count += length
                    videos = self._finished(tracks, count)
            except BaseException:
                for track in tracks.values():
                    track.path.unlink(missing_ok=True)
                raise
            for values, clips in spool.chunks():
                frames = np.asarray(values.pop(_COUNTER))
                yield Chunk(values, clips | {camera: Clip(video, frames) for camera, video in videos.items()})

    def _put(
        self, episode: str, chunk: Chunk, first_frame: int, tracks: dict[str, VideoTrack], threads: runtime.ThreadGroup
    ) -> None:
        """The cameras take turns, so that their encoders work side by side."""
        for start in range(0, length_of(chunk), _DECODED_AT_ONCE):
            for camera in self._cameras:
                images = chunk.values[camera][start : start + _DECODED_AT_ONCE].to_pylist()
                try:
                    pictures = self._pictures(camera, images)
                except BadInput as fault:
                    first = first_frame + start
                    place = f"{episode}, frames {first} to {first + len(images) - 1}"
                    raise DataError(f"{place}: {camera!r} {fault}.", camera, remedy=_KEEP_PICTURES) from None
                if camera not in tracks:
                    path = Path(self._folder.name, f"{next(self._file_numbers)}.mp4")
                    tracks[camera] = VideoTrack(path, threads, self.kinds[camera], self._fps, self._settings)
                for picture in pictures:
                    _wait_for_room(tracks[camera])
                    tracks[camera].put({camera: picture})

    def _pictures(self, camera: str, images: list[bytes]) -> list[np.ndarray]:
        distinct = list(dict.fromkeys(images))  # a faster clock repeats them
        decoded = runtime.each(decoded_picture, distinct, machine.cores(), "Decoding", 0, timed=False)
        if camera not in self.kinds:
            _require_colours(camera, decoded[0])
            self.kinds[camera] = ColumnKind.new(camera, decoded[0], is_video=True, names=None)
        shape = self.kinds[camera].shape
        for picture in decoded:
            if picture.shape != shape or picture.dtype != np.uint8:
                raise BadInput(f"has a picture of {picture.dtype} {picture.shape}, but its video is uint8 {shape}")
        by_image = dict(zip(distinct, decoded, strict=True))
        return [np.ascontiguousarray(by_image[image]) for image in images]

    def _finished(self, tracks: Mapping[str, VideoTrack], count: int) -> dict[str, VideoSource]:
        for track in tracks.values():
            track.end()
        videos = {}
        for camera, track in tracks.items():
            _wait_for_end(track)
            found = survey(track.path, f"The camera {camera!r}")
            if len(found.times) != count or found.damaged:
                raise StorageError(
                    f"The encoder has made {len(found.times):,} frames of {camera!r} from {count:,}.",
                    remedy="Choose other video_options.",
                )
            weakref.finalize(found.source, track.path.unlink, missing_ok=True)
            videos[camera] = found.source

            moments = track.picture_moments[camera]
            if camera in self.moments:
                moments = self.moments[camera].joined(moments)
            self.moments[camera] = moments
        return videos


def _require_colours(camera: str, picture: np.ndarray) -> None:
    if picture.dtype != np.uint8 or picture.shape[2] != 3:
        raise ArgumentError(
            f"--video (videos=) names {camera!r}, whose pictures are {picture.dtype} {picture.shape}. Video would "
            "spoil all but RGB of 8 bits, such as depth.",
            remedy=_KEEP_PICTURES,
        )


def _wait_for_room(track: VideoTrack) -> None:
    deadline = time.monotonic() + runtime.STALL_SECONDS
    while track.is_full:
        if track.job.is_done or time.monotonic() > deadline:
            _wait_for_end(track)
        time.sleep(0.005)


def _wait_for_end(track: VideoTrack) -> None:
    try:
        track.job.result(
            stalled="An encoder has made no progress for two minutes.", remedy="Choose other video_options."
        )
    except ArgumentError as refusal:
        raise refusal.reworded(remedy=f"{refusal.remedy} {_KEEP_PICTURES.replace('Take', 'Or take')}") from None
    except track.faults as error:
        raise StorageError(
            f"The video of {track.name!r} could not be written to {track.path.parent}: {error}.",
            remedy="Make room there, or point TMPDIR to another disk.",
        ) from None
