"""The messages that carry a video's packets, and what they say of its codec."""

from __future__ import annotations

import re
from typing import Any

FOXGLOVE = "foxglove_msgs/msg/CompressedVideo"
FFMPEG = "ffmpeg_image_transport_msgs/msg/FFMPEGPacket"
TYPE_ENDINGS = ("/FFMPEGPacket", "/CompressedVideo", "theora_image_transport/msg/Packet")
# For bags without definitions.
DEFINITIONS = {
    FOXGLOVE: "builtin_interfaces/Time timestamp\nstring frame_id\nuint8[] data\nstring format",
    FFMPEG: (
        "std_msgs/Header header\nint32 width\nint32 height\nstring encoding\nuint64 pts\nuint8 flags\n"
        "bool is_bigendian\nuint8[] data"
    ),
}
_CODECS = {"h264": re.compile(r"[hx]\.?264|^avc"), "hevc": re.compile(r"[hx]\.?265|hevc")}


def format_of(message: Any) -> str:
    """Empty if it states none."""
    stated = getattr(message, "format", None) or getattr(message, "encoding", "")
    return str(stated)


def codec_of(stated_format: str) -> str | None:
    """From a codec's name, an encoder's such as "hevc_nvenc", or a list such as "h264;yuv420p;bgr8;bgr8".

    The third of that list is what the encoder was given. A Bayer mosaic would be a grey video, and so has no codec.
    """
    name, *encodings = stated_format.lower().split(";")
    if len(encodings) > 1 and encodings[1].startswith("bayer"):
        return None
    for codec, spelling in _CODECS.items():
        if spelling.search(name):
            return codec
    return None
