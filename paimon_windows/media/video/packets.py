"""Indexes an MP4 in which each packet is a frame and each keyframe a clean start. The index is the MP4's own table.

AV1 promises one frame for each packet. For other codecs the proof is the stored list of keyframes, which Paimon's
writer makes by decoding the whole video, and `survey.py` also from the pictures' headers. Whatever else seems amiss,
now or while decoding, is `Unproved`.
"""

from __future__ import annotations

from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from .containers import Container
from .files import VideoFile
from .frames import Converter, checksum, orientation_of
from .index import PacketIndex
from .mp4 import Mp4Track, first_video_track
from .packet_decoder import PacketDecoder, read_packets
from .pyav import require_av
from .references import References
from .stream_settings import StreamSettings
from .units import HEAD_BYTES, Head
from .unproved import Unproved, require

if TYPE_CHECKING:
    import av

# How many keyframes have their heads looked at beforehand. The decoder also looks at each one that it starts from.
_LOCAL_HEADS = 4096
_REMOTE_HEADS = 3
_MOST_STORED_KEYFRAMES = 1 << 16


def thinned(keyframes: np.ndarray) -> np.ndarray:
    """Those that a stored index lists: all if it has room for them, and otherwise some at even steps."""
    step = -(-len(keyframes) // _MOST_STORED_KEYFRAMES)
    return keyframes[:: max(1, step)]


def build(file: VideoFile, stored_keyframes: np.ndarray | None) -> PacketIndex:
    """`stored_keyframes` is `(n, 2)`: the number and the position of each."""
    track = first_video_track(file)
    require(stored_keyframes is not None or track.codec == "av1")
    container = Container(file)
    require(container.track.id == track.id and container.codec_name == track.codec)

    frames_before = np.append(0, np.cumsum(track.is_shown))  # each packet
    if stored_keyframes is not None:
        listed = thinned(np.flatnonzero(track.is_key & track.is_shown))
        require(np.array_equal(stored_keyframes, np.column_stack([frames_before[listed], track.positions[listed]])))
    keyframes = np.flatnonzero(track.is_key)
    _require_closed_groups(track, keyframes)

    stream = StreamSettings.of(container)
    if stream.has_units:
        stream = stream.with_heads(_some_heads(file, track, keyframes, stream))
    first_frame = _first_frame(container)
    entries = np.append(keyframes, len(track.sizes))
    index = PacketIndex(
        starts=frames_before[entries],
        pixels=first_frame.width * first_frame.height,
        orientation=orientation_of(first_frame),
        stream=stream,
        entries=entries,
        positions=track.positions,
        sizes=np.where(track.is_shown, track.sizes, -track.sizes),
        numbers=_frame_numbers(track),
    )

    # A decoder of our own making must give the first frame that the container's does.
    ((_, own_frame),) = PacketDecoder(file, index).frames([0])
    require(checksum(own_frame.pixels()) == checksum(Converter().pixels(first_frame)))
    return index


def _require_closed_groups(track: Mp4Track, keyframes: np.ndarray) -> None:
    """In an open group, some pictures are shown before their keyframe.

    A cut there drops them from the decoder's count, which can make the stored keyframes fit by chance.
    """
    own_keyframes = keyframes[np.cumsum(track.is_key) - 1]
    is_leading = track.is_shown & (track.stamps < track.stamps[own_keyframes])
    require(not is_leading.any())


def _some_heads(file: VideoFile, track: Mp4Track, keyframes: np.ndarray, stream: StreamSettings) -> list[Head]:
    """Those of keyframes at even steps, from the first to the last."""
    most = _REMOTE_HEADS if file.is_remote else _LOCAL_HEADS
    chosen = keyframes[np.linspace(0, len(keyframes) - 1, min(len(keyframes), most)).astype(int)]
    starts = track.positions[chosen]
    stops = starts + np.minimum(track.sizes[chosen], HEAD_BYTES)
    return [stream.head_of(file.peek(start, stop)) for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)]


def _first_frame(container: Container) -> av.VideoFrame:
    try:
        with container.reading():
            (frame,) = islice(container.av.decode(container.track), 1)
    except (require_av().FFmpegError, ValueError):
        raise Unproved from None
    return frame


def _frame_numbers(track: Mp4Track) -> np.ndarray | None:
    """The stored keyframes are proof that frames come in the order of their stamps."""
    if track.codec == "h264" and track.is_reordered and track.is_shown.all():
        return np.argsort(np.argsort(track.stamps))
    return None


def ends_in_a_loss(file: VideoFile, index: PacketIndex) -> bool:
    """Whether a picture of the last group of an HEVC video needs one that is lost."""
    references = References(index.stream.extradata)
    last_group = len(index.entries) - 2
    return any(map(references.lacks_one, read_packets(file, index, index.packets_of(last_group))))
