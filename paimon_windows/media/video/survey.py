"""Counts a video's frames and finds its keyframes: from the MP4's table where that is safe, else by decoding."""

from __future__ import annotations

from array import array
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ... import runtime
from ...errors import DataError
from ..options import BadValue, Corrupt
from ..pixels import UPRIGHT, swaps_sides
from . import mp4
from .containers import Container
from .files import LocalVideo, VideoSource
from .frames import orientation_by, orientation_of
from .packet_proofs import require_a_frame_for_each_packet
from .packets import thinned
from .playback import Losses, Playback
from .unproved import Unproved, require

_NO_POSITION = -1
_REMEDY = "Replace it with a video that FFmpeg plays."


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

    @property
    def upright_size(self) -> tuple[int, int]:
        height, width = self.size
        if swaps_sides(self.orientation):
            return width, height
        return height, width


def survey(path: Path, user: str) -> VideoSurvey:
    """`user` names the episode for a message."""
    try:
        with path.open("rb", buffering=0) as opened:
            return survey_of(path, LocalVideo(opened))
    except BadValue as fault:
        # The usual remedy is about a table, and there is none yet.
        remedy = fault.remedy if isinstance(fault, mp4.TooLong) else _REMEDY
        raise DataError(f"{user}: {path} cannot be read: {fault.cause}.", remedy=remedy) from None
    except OSError as error:
        raise DataError(f"{user}: {path} cannot be read: {error}.", remedy=_REMEDY) from None


def survey_of(path: Path, file: LocalVideo) -> VideoSurvey:
    """As `survey`, for an open file. Its faults are `BadValue`s."""
    with suppress(Unproved):
        return _from_table(path, file)
    found = _by_decoding(path, file, on_all_cores=True)
    if not found.damaged:
        return found
    # Threads report a fault late, and only the reader's own way tells which frames it costs.
    return _by_decoding(path, file, on_all_cores=False)


def _from_table(path: Path, file: LocalVideo) -> VideoSurvey:
    track = mp4.first_video_track(file)
    require_a_frame_for_each_packet(file, track)
    stamps = np.sort(track.stamps[track.is_shown])
    steps = np.diff(stamps)
    require(steps.all())

    is_listed = track.is_key & track.is_shown
    key_stamps = track.stamps[is_listed]
    keyframes = np.column_stack([stamps.searchsorted(key_stamps), key_stamps, track.positions[is_listed]])
    fps = None
    if len(steps):
        median_step = int(np.sort(steps)[len(steps) // 2])
        fps = track.ticks_per_second / median_step
    source = VideoSource(path, file.length, thinned(keyframes))
    return VideoSurvey(source, track.size, stamps / track.ticks_per_second, fps, orientation_by(track.matrix))


def _by_decoding(path: Path, file: LocalVideo, on_all_cores: bool) -> VideoSurvey:
    packet_stamps, positions = _stamps_and_positions(file)
    container = Container(file)
    if on_all_cores:
        container.codec.thread_count = 0
        container.codec.thread_type = "AUTO"

    frame_stamps = array("d")
    keyframes = []
    size = None
    orientation = UPRIGHT
    damaged = 0
    with container.reading(), runtime.progress(f"Decoding {path.name}", len(packet_stamps), "frames") as bar:
        for number, (frame, _) in enumerate(Playback(container, Losses.DAMAGED)):
            bar.update(1)
            frame_stamps.append(np.nan)
            if frame is None:
                damaged += 1
                continue
            if size is None:
                size = (frame.height, frame.width)
                orientation = orientation_of(frame)
            packet = frame.pts
            if packet is not None:
                frame_stamps[number] = packet_stamps[packet]
                if frame.key_frame:
                    keyframes.append((number, packet_stamps[packet], positions[packet]))
    if size is None:
        raise Corrupt("it gives no whole frame")

    stamps = np.array(frame_stamps)
    are_in_order = (np.diff(stamps[~np.isnan(stamps)]) > 0).all()
    if not are_in_order:
        stamps[:] = np.nan
    if np.isnan(stamps).any():
        keyframes = []
    source = VideoSource(path, file.length, thinned(np.array(keyframes, np.int64).reshape(-1, 3)))
    times = stamps * float(container.track.time_base)
    rate = container.track.guessed_rate or container.track.average_rate
    fps = float(rate) if rate else None
    return VideoSurvey(source, size, times, fps, orientation, damaged, mp4.is_cut_short(file))


def _stamps_and_positions(file: LocalVideo) -> tuple[array[float], array[int]]:
    """Of each packet. Only keyframes have a position."""
    stamps = array("d")
    positions = array("q")
    for packet in Container(file).packets():
        stamps.append(np.nan if packet.pts is None else packet.pts)
        if packet.is_keyframe and packet.pos is not None:
            positions.append(packet.pos)
        else:
            positions.append(_NO_POSITION)
    return stamps, positions
