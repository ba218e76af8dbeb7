"""Encodes frames again without loss, for a cut that a video's packets do not allow."""

from __future__ import annotations

from collections.abc import Iterator
from fractions import Fraction
from itertools import chain
from typing import IO, Any

from ... import tasks
from ...decode.options import BadValue
from ...decode.video import require_av
from ...decode.video.containers import Converter

_X264 = {"qp": "0", "g": "10", "preset": "veryfast"}
_X265 = {"x265-params": "lossless=1:keyint=10:open-gop=0:bframes=0:log-level=none", "preset": "veryfast"}
_COLOUR_TAGS = ("color_range", "colorspace", "color_primaries", "color_trc")


def encode(file: IO[bytes], frames: Iterator[Any], rate: Fraction, is_one_video: bool) -> None:
    """The planes of one video stay as they are if the encoder takes them. Anything else goes through RGB."""
    av, converter, first = require_av(), Converter(), next(frames)
    layout = first.format
    is_deep = max(component.bits for component in layout.components) > 8
    codec, options = ("libx265", _X265) if is_deep else ("libx264", _X264)
    keeps_planes = layout.name in [each.name for each in av.Codec(codec, "w").video_formats]
    if not is_deep:
        is_even = not (first.width % 2 or first.height % 2)
        keeps_planes &= is_one_video and is_even and layout.name.startswith("yuv")
    elif not keeps_planes:
        raise BadValue(f"the cut needs encoding, and no encoder here keeps {layout.name}. Export whole episodes")
    with av.open(file, "w", format="mp4") as output:
        stream = output.add_stream(codec if keeps_planes else "libx264rgb", rate, options=options)
        stream.width, stream.height, stream.pix_fmt = (
            first.width,
            first.height,
            layout.name if keeps_planes else "rgb24",
        )
        for tag in _COLOUR_TAGS if keeps_planes else ():
            setattr(stream.codec_context, tag, getattr(first, tag, getattr(stream.codec_context, tag)))
        for number, frame in enumerate(chain([first], frames)):
            tasks.check()
            if not keeps_planes:
                pixels = converter.pixels(frame)
                frame = av.VideoFrame.from_ndarray(pixels.repeat(3 // pixels.shape[2], axis=2), "rgb24")
            frame.pts, frame.time_base, frame.pict_type = number, 1 / rate, av.video.frame.PictureType.NONE
            for packet in stream.encode(frame):
                packet.duration = 1
                output.mux(packet)
        for packet in stream.encode():
            packet.duration = 1
            output.mux(packet)
