"""Counts a video's frames and makes its keyframe index: from the MP4's table where that is safe, else by decoding."""

from __future__ import annotations

import os
from array import array
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ... import runtime
from ...errors import DataError
from ...table.paimon.video_writer import VideoSource, keyframe_index
from ..options import BadValue
from . import Unproved, checksums, mp4
from .containers import Container, Losses, orientation_by, orientation_of
from .packet_proofs import require_a_frame_for_each_packet
from .packets import thinned


@dataclass(frozen=True)
class VideoSurvey:
    """Frames are counted as the reader does: frame n is the n-th that decoding the file from its start gives."""

    source: VideoSource
    size: tuple[int, int]  # height and width
    times: np.ndarray  # of each frame, in seconds; NaN if it is damaged, and for all if the stamps are out of order
    stated_fps: float | None
    orientation: int  # as in EXIF: 1 unless players turn or mirror the frames
    damaged: int = 0
    is_cut_short: bool = False


class LocalVideo:
    """A `VideoFile` on this machine."""

    is_remote = False

    def __init__(self, file: BinaryIO):
        self.file = file
        self._descriptor = file.fileno()
        self.length = os.fstat(self._descriptor).st_size

    def read(self, start: int, stop: int) -> bytes:
        return os.pread(self._descriptor, max(0, min(stop, self.length) - start), start)

    peek = read


def survey(path: Path, user: str) -> VideoSurvey:
    """`user` names the episode for a message."""
    try:
        with path.open("rb", buffering=0) as opened:
            file = LocalVideo(opened)
            with suppress(Unproved):
                return _from_table(path, file)
            found = _by_decoding(path, file, threads=0)
            # Threads report a fault late, and only the reader's own way tells which frames it costs.
            return _by_decoding(path, file, threads=1) if found.damaged else found
    except (BadValue, OSError) as error:
        cause = str(error).partition(". Write the table again")[0].rstrip(".")
        raise DataError(
            f"{user}: {path} cannot be read: {cause}.", remedy="Replace it with a video that FFmpeg plays."
        ) from None


def _from_table(path: Path, file: LocalVideo) -> VideoSurvey:
    track = mp4.first_video_track(file)
    require_a_frame_for_each_packet(file, track)
    stamps = np.sort(track.stamps[track.is_shown])
    steps, keys = np.diff(stamps), track.is_key & track.is_shown
    if (steps == 0).any():
        raise Unproved
    keyframes = np.column_stack([stamps.searchsorted(track.stamps[keys]), track.stamps[keys], track.positions[keys]])
    source = VideoSource(path, file.length, keyframe_index(file.file, thinned(keyframes)))
    fps = track.ticks_per_second / int(np.sort(steps)[len(steps) // 2]) if len(steps) else None
    return VideoSurvey(source, track.size, stamps / track.ticks_per_second, fps, orientation_by(track.matrix))


def _by_decoding(path: Path, file: LocalVideo, threads: int) -> VideoSurvey:
    """With `threads=0`, FFmpeg takes as many as there are cores."""
    stamps, positions = array("d"), array("q")
    for packet in filter(None, checksums.demuxed(Container(file))):
        stamps.append(np.nan if packet.pts is None else packet.pts)
        positions.append(packet.pos if packet.is_keyframe and packet.pos is not None else -1)

    container = Container(file, Losses.DAMAGED)
    if threads != 1:
        container.codec.thread_count, container.codec.thread_type = threads, "AUTO"
    shown, keyframes, size, orientation, damaged = array("d"), [], None, 1, 0
    with container.reading(file), runtime.progress(f"Decoding {path.name}", len(stamps), "frames") as bar:
        for number, (frame, _) in enumerate(checksums.outputs(container)):
            packet = None if frame is None else frame.pts  # `outputs` stamps a frame with the number of its packet
            shown.append(np.nan if packet is None else stamps[packet])
            if frame is None:
                damaged += 1
            else:
                if size is None:
                    size, orientation = (frame.height, frame.width), orientation_of(frame)
                if frame.key_frame and packet is not None:
                    keyframes.append((number, stamps[packet], positions[packet]))
            bar.update(1)
    if size is None:
        raise BadValue("it gives no whole frame")

    times = np.array(shown)
    if (np.diff(times[~np.isnan(times)]) <= 0).any():
        times[:] = np.nan
    index = b"" if np.isnan(times).any() else keyframe_index(file.file, thinned(np.array(keyframes, np.int64)))
    track = container.track
    fps = track.guessed_rate or track.average_rate
    source = VideoSource(path, file.length, index)
    times *= float(track.time_base)
    return VideoSurvey(source, size, times, float(fps) if fps else None, orientation, damaged, mp4.is_cut_short(file))
