"""Indexes a video, so that its frames are counted as its writer has counted them.

That is in doubt only where HEVC has lost a picture, and only in a video without checksums. Its writer has counted what
its own FFmpeg gave: the pictures that need the lost one too, or from FFmpeg 8 on only the others. The stored keyframes
tell which, or else the frames in use do, if they are more than those others.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import numpy as np

from ..options import Unreadable
from . import checksums, packets
from .encoded import EncodedVideo
from .files import VideoFile
from .index import ChecksumIndex, PacketIndex, VideoIndex
from .playback import Losses
from .unproved import Unproved


def index_video(video: EncodedVideo) -> VideoIndex:
    """By its packets if they are proved to be its frames, and otherwise by decoding it whole."""
    index = index_by_packets(video)
    if index is None:
        return index_by_checksums(video)
    return index


def index_by_packets(video: EncodedVideo) -> PacketIndex | None:
    """It decodes only the first frame."""
    try:
        index = packets.build(video.file, video.keyframes)
    except Unproved:
        return None
    is_count_in_doubt = video.crcs is None and index.stream.codec == "hevc"
    # Had pictures been dropped before the last keyframe, its stored number would not have fitted.
    if is_count_in_doubt and packets.ends_in_a_loss(video.file, index) and video.frames_in_use() < len(index):
        return None
    return replace(index, crcs=video.crcs)


def index_by_checksums(video: EncodedVideo) -> ChecksumIndex:
    if video.crcs is not None:
        return replace(checksums.build(video.file, Losses.DAMAGED), crcs=video.crcs)
    with suppress(Unreadable):  # every picture may need a lost one
        dropped = checksums.build(video.file, Losses.DROPPED)
        has_losses = dropped.losses == Losses.DROPPED
        if not has_losses or _fits_its_writer(dropped, video):
            return dropped
    return checksums.build(video.file, Losses.KEPT)


def _fits_its_writer(index: VideoIndex, video: EncodedVideo) -> bool:
    if video.keyframes is not None and not np.isin(video.keyframes[:, 0], index.starts[:-1]).all():
        return False
    return video.frames_in_use() <= len(index)


def index_again(file: VideoFile, failed: PacketIndex) -> ChecksumIndex | None:
    """For a video whose packets have failed in the decoder. None if decoding counts another number of frames."""
    losses = Losses.KEPT if failed.crcs is None else Losses.DAMAGED  # under both, each packet is a frame
    index = checksums.build(file, losses)
    if len(index) != len(failed):
        return None
    return replace(index, crcs=failed.crcs)
