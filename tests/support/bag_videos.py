"""Cameras that publish H.264 or HEVC, as PyAV encodes and decodes those."""

from functools import cache
from typing import NamedTuple

import av
import numpy as np

from tests.support.bags import MS, START

FOXGLOVE = "foxglove_msgs/CompressedVideo"
FFMPEG = "ffmpeg_image_transport_msgs/FFMPEGPacket"
_DEFINITIONS = {
    FOXGLOVE: "builtin_interfaces/Time timestamp\nstring frame_id\nuint8[] data\nstring format",
    FFMPEG: "std_msgs/Header header\nint32 width\nint32 height\nstring encoding\nuint64 pts\nuint8 flags\n"
    "bool is_bigendian\nuint8[] data",
}


class Coded(NamedTuple):
    packets: list  # in the order of decoding: each one's frame number, and its bytes
    pictures: list  # as PyAV decodes the whole stream


@cache
def coded(codec, count=24, group=6, b_frames=0, size=32, seed=0, more=""):
    """A drifting pattern, so that a picture that is predicted from a wrong one looks wrong."""
    name = {"h264": "x264", "hevc": "x265"}[codec]
    encoder = av.CodecContext.create(f"lib{name}", "w")
    encoder.width, encoder.height, encoder.pix_fmt, encoder.thread_count = size, size, "yuv420p", 1
    encoder.framerate = 10
    settings = f"keyint={group}:min-keyint={group}:scenecut=0:bframes={b_frames}:b-adapt=0:repeat-headers=1"
    if codec == "hevc":
        settings += ":log-level=none:pools=none:frame-threads=1"
        settings += ":cutree=0"  # which writes past the end of a buffer for pictures this narrow
    encoder.options = {f"{name}-params": settings + more, "preset": "veryfast"}
    pattern = np.random.default_rng(seed).integers(0, 256, (size // 4, size + count, 3), np.uint8)
    pattern = pattern.repeat(4, 0).repeat(4, 1)
    packets = []
    for number in range(count):
        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pattern[:, 2 * number : 2 * number + size]))
        frame.pts = number
        packets += encoder.encode(frame)
    packets = [(packet.pts, bytes(packet)) for packet in packets + encoder.encode(None)]
    decoder = av.CodecContext.create(codec, "r")
    frames = [frame for _, data in packets for frame in decoder.decode(av.Packet(data))] + decoder.decode(None)
    assert len(frames) == count
    return Coded(packets, [frame.to_ndarray(format="rgb24") for frame in frames])


def publish(bag, topic, kind, format, packets, step=100, start=5):
    """Frame n is taken at `start + n * step` ms. The packets arrive in their order, a little later."""
    bag.define(kind, _DEFINITIONS[kind])
    received = 0
    for number, data in packets:
        taken = start + number * step
        received = max(received + 0.01, taken + 20)
        data = np.frombuffer(data, np.uint8)
        if kind == FOXGLOVE:
            sec, nanosec = divmod(START + round(taken * MS), 10**9)
            time = bag.make("builtin_interfaces/Time", sec=sec, nanosec=nanosec)
            bag.add(topic, kind, received, timestamp=time, frame_id="", data=data, format=format)
        else:
            fields = {"width": 0, "height": 0, "pts": number, "flags": 0, "is_bigendian": False}
            bag.add(topic, kind, received, taken, encoding=format, data=data, **fields)
    return bag
