"""Small videos, and tables whose rows point to their frames."""

import io
import re
import struct
from contextlib import ExitStack

import av
import numpy as np
import pyarrow as pa
import torch
from pypaimon.table.row.blob import VideoFrameDescriptor

from paimon_windows.media.video.pyav import lenient_metadata
from tests.support.tables import Table, noise

CODECS = {
    "h264 without b-frames": ("libx264", "mp4", {"x264-params": "bframes=0:keyint=10:scenecut=0"}),
    "h264 with b-frames": ("libx264", "mp4", {"x264-params": "bframes=3:b-adapt=0:keyint=12:scenecut=0"}),
    "h264 with scaling lists": ("libx264", "mp4", {"x264-params": "bframes=3:b-adapt=0:keyint=12:scenecut=0:cqm=jvt"}),
    "h264 with open groups": ("libx264", "mp4", {"x264-params": "bframes=3:b-adapt=0:keyint=10:open-gop=1"}),
    "h264 in matroska": ("libx264", "matroska", {"x264-params": "bframes=2:b-adapt=0:keyint=12"}),
    "h264 in mpeg-ts": ("libx264", "mpegts", {"x264-params": "bframes=2:b-adapt=0:keyint=12"}),
    "h264 in avi": ("libx264", "avi", {"x264-params": "bframes=2:b-adapt=0:keyint=12"}),
    "bare h264": ("libx264", "h264", {"x264-params": "bframes=2:b-adapt=0:keyint=12"}),
    "h264 by a lossless old x264": ("libx264", "mp4", {"qp": "0", "g": "6"}),
    "h264 with intra refresh": ("libx264", "mp4", {"x264-params": "bframes=0:keyint=10:intra-refresh=1"}),
    "hevc": ("libx265", "mp4", {"x265-params": "keyint=12:open-gop=0:log-level=none:pools=1"}),
    "hevc with open groups": (
        "libx265",
        "mp4",
        {"x265-params": "keyint=10:bframes=3:b-adapt=0:log-level=none:pools=1"},
    ),
    "hevc with like open groups": ("libx265", "mp4", {"x265-params": "keyint=12:b-adapt=0:log-level=none:pools=1"}),
    "vp8 with hidden frames": ("libvpx", "webm", {"g": "20", "auto-alt-ref": "1", "lag-in-frames": "16"}),
    "vp9": ("libvpx-vp9", "mp4", {"g": "12", "cpu-used": "8"}),
    "mpeg4 in avi": ("mpeg4", "avi", {"g": "12", "bf": "2"}),
    "av1": ("libsvtav1", "mp4", {"g": "12", "preset": "12"}),
}
FRAMES = 45


def encode_video(seed, codec="h264 with b-frames", pixel_format="yuv420p", frames=FRAMES, size=(64, 80)):
    name, container_format, options = CODECS[codec]
    scene, encoded = noise(seed, (16, 48, 3)).repeat(4, 0).repeat(4, 1), io.BytesIO()
    with av.open(encoded, "w", format=container_format) as container:
        stream = container.add_stream(name, 30, options=options, width=size[1], height=size[0], pix_fmt=pixel_format)
        for number in range(frames):
            picture = scene[: size[0], 2 * number % 110 :][:, : size[1]]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture.copy())))
        container.mux(stream.encode())
    video = encoded.getvalue()
    return re.sub(rb"x264 - core \d\d\d", b"x264 - core 142", video) if "old x264" in codec else video


def remux(videos, container_format="mp4", change=lambda packets: packets, **options):
    """The packets of those videos, one after the other and changed, in another container."""
    encoded, packets = io.BytesIO(), []
    with ExitStack() as opened, av.open(encoded, "w", format=container_format, options=options) as container:
        sources = [opened.enter_context(av.open(io.BytesIO(video))) for video in videos]
        stream = container.add_stream_from_template(sources[0].streams.video[0], True)
        for source in sources:
            shift = packets[-1].dts + 5 * 512 if packets else 0
            for packet in filter(lambda each: each.size, source.demux(video=0)):
                packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                packets.append(packet)
        for packet in change(packets):
            packet.stream = stream
            container.mux(packet)
    return encoded.getvalue()


# The first two rows of an MP4's display matrix, and what a player does to `(..., H, W)` for them.
TURNS = {
    (0, 1, -1, 0): lambda x: x.rot90(-1, (-2, -1)),  # as a phone that is held upright writes it
    (0, -1, 1, 0): lambda x: x.rot90(1, (-2, -1)),
    (-1, 0, 0, -1): lambda x: x.flip(-2, -1),
    (-1, 0, 0, 1): lambda x: x.flip(-1),
    (1, 0, 0, -1): lambda x: x.flip(-2),
    (0, 1, 1, 0): lambda x: x.transpose(-2, -1),
    (0, -1, -1, 0): lambda x: x.transpose(-2, -1).flip(-2, -1),
}
AS_BY_A_PHONE = (0, 1, -1, 0)


def with_matrix(video, matrix):
    """The same MP4, which players turn or mirror."""

    def packed(a, b, c, d):
        return struct.pack(">9i", a << 16, b << 16, 0, c << 16, d << 16, 0, 0, 0, 1 << 30)

    before, _, after = video.rpartition(packed(1, 0, 0, 1))
    return before + packed(*matrix) + after


def sequential(video, pixel_format="rgb24"):
    """`(N, C, H, W)`, by decoding from the start."""
    with av.open(io.BytesIO(video), **lenient_metadata()) as container:
        frames = np.stack([frame.to_ndarray(format=pixel_format) for frame in container.decode(video=0)])
    return torch.from_numpy(frames.reshape(*frames.shape[:3], -1)).permute(0, 3, 1, 2)


def all_frames(video, pixel_format="rgb24"):
    frames = sequential(video, pixel_format)
    assert len({frame.numpy().tobytes() for frame in frames}) == FRAMES
    return frames


def video_table(folder, cameras, numbers=range(FRAMES), options=None):
    """Episodes of 15 frames. A camera has one video, or a list of them that share the rows evenly."""
    files = {}
    for name, videos in cameras.items():
        videos = videos if isinstance(videos, list) else [videos]
        files[name] = [folder / f"{name}-{place}" for place in range(len(videos))]
        for file, video in zip(files[name], videos, strict=True):
            file.write_bytes(video)

    def descriptor(name, row):
        if numbers[row] is None:
            return None
        file = files[name][row * len(files[name]) // len(numbers)]
        return VideoFrameDescriptor(str(file), 0, file.stat().st_size, numbers[row], -1, 0).serialize()

    schema = pa.schema(
        {"episode_index": pa.int64(), "frame_index": pa.int64()} | dict.fromkeys(cameras, pa.large_binary())
    )
    rows = [
        {"episode_index": row // 15, "frame_index": row % 15} | {name: descriptor(name, row) for name in cameras}
        for row in range(len(numbers))
    ]
    options = {"video-frame-field": ",".join(cameras), **(options or {})}
    table = Table(folder / "warehouse", schema, options=options).write(rows)
    for name in cameras:
        for file in files[name]:
            file.unlink()
    return table
