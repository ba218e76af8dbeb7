"""Paimon's index of a video's keyframes, which a `.video` file stores beside the video."""

from __future__ import annotations

import zlib
from pathlib import Path

import numpy as np
from isal import isal_zlib


def pack_keyframes(video: Path, keyframes: np.ndarray) -> bytes:
    """`keyframes` is `(n, 3)`: each one's frame, stamp and byte position. Empty if Paimon's index cannot hold them."""
    from pypaimon.table.row.video_keyframe_index import VideoKeyframeIndex

    if not 0 < len(keyframes) <= VideoKeyframeIndex.MAX_KEYFRAME_COUNT:
        return b""
    first_frame, _, first_position = keyframes[0]
    is_rising = (np.diff(keyframes, axis=0) > 0).all()
    if first_frame != 0 or first_position < 0 or not is_rising:
        return b""
    with video.open("rb", buffering=0) as file:
        try:
            tables = VideoKeyframeIndex._iso_bmff_metadata_ranges(file, video.stat().st_size)
        except ValueError:  # it is no MP4
            return b""
    version = VideoKeyframeIndex.VERSION
    magic = VideoKeyframeIndex.MAGIC
    header = VideoKeyframeIndex.HEADER.pack(version, magic, len(tables), len(keyframes))
    return header + np.array(tables, "<i8").tobytes() + isal_zlib.compress(keyframes.astype("<i8").tobytes())


def unpack_keyframes(packed: bytes) -> np.ndarray | None:
    """`(n, 2)`: each keyframe's number among the decoded frames, and its byte position.

    None if the video has no index, or a damaged or a newer one.
    """
    from pypaimon.table.row.video_keyframe_index import VideoKeyframeIndex

    try:
        keyframes = VideoKeyframeIndex.deserialize(packed).keyframes
    except (ValueError, zlib.error):
        return None
    return np.array(keyframes, np.int64)[:, [0, 2]]
