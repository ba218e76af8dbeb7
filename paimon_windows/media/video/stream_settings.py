"""All that a decoder must be told of a video, if it gets the packets without their container."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from ...digests import digest
from .containers import Container
from .pyav import keep_every_picture, require_av
from .units import Head, read_head
from .unproved import require

if TYPE_CHECKING:
    import av

_ATTRIBUTES = (
    "width",
    "height",
    "pix_fmt",
    "color_range",
    "colorspace",
    "color_primaries",
    "color_trc",
    "reorder_depth",  # which PyAV 15 lacks
)


@dataclass(frozen=True)
class StreamSettings:
    codec: str  # such as "av1"
    decoder: str  # such as "libdav1d"
    extradata: bytes
    attributes: dict[str, int | str | None]  # of PyAV's decoder
    # What the first packet of H.264 or HEVC makes a decoder remember. See `units.Head`.
    parameters: bytes | None = b""  # None if every keyframe carries its own
    old_encoder: int = 0

    @classmethod
    def of(cls, container: Container) -> StreamSettings:
        codec = container.codec
        attributes = {name: getattr(codec, name, None) for name in _ATTRIBUTES}
        return cls(container.codec_name, codec.name, codec.extradata or b"", attributes)

    @property
    def has_units(self) -> bool:
        """Whether its packets consist of the units that `units.py` reads."""
        return self.codec in ("h264", "hevc")

    @property
    def needs_first_packet(self) -> bool:
        """Whether a decoder must have had that before it can start at a later keyframe."""
        return bool(self.parameters or self.old_encoder)

    @cached_property
    def signature(self) -> str:
        """One decoder serves all videos that have the same."""
        return digest(self.to_json())

    def head_of(self, packet: bytes | memoryview) -> Head:
        return read_head(self.codec, self.extradata, packet)

    def with_heads(self, heads: list[Head]) -> StreamSettings:
        """With what the first of some keyframes tells a decoder. `Unproved` if another one changes that."""
        parameters: bytes | None = heads[0].parameters
        if all(head.parameters for head in heads):  # then they may all differ
            parameters = None
        settings = replace(self, parameters=parameters, old_encoder=heads[0].old_encoder)
        for head in heads:
            settings.require_entry(head)
        return settings

    def require_entry(self, head: Head) -> None:
        """`Unproved` unless a decoder with these settings can start at that keyframe."""
        require(head.is_entry)
        require(head.old_encoder in (0, self.old_encoder))
        if self.parameters is None:
            require(head.parameters)
        else:
            require(head.parameters in (b"", self.parameters))

    def new_decoder(self) -> av.CodecContext:
        decoder = require_av().CodecContext.create(self.decoder, "r")
        decoder.extradata = self.extradata or None
        decoder.thread_count = 1  # the loader's workers are the threads
        keep_every_picture(decoder)
        for name, value in self.attributes.items():
            if value is not None:
                setattr(decoder, name, value)
        if self.codec == "h264" and self.attributes["reorder_depth"] is None:
            decoder.options = {"strict": "strict"}  # or it would guess the depth, and drop frames until it is right
        return decoder

    def to_json(self) -> str:
        parameters = None if self.parameters is None else self.parameters.hex()
        values = [self.codec, self.decoder, self.extradata.hex(), self.attributes, parameters, self.old_encoder]
        return json.dumps(values)

    @classmethod
    def from_json(cls, text: str) -> StreamSettings:
        codec, decoder, extradata, attributes, parameters, old_encoder = json.loads(text)
        if parameters is not None:
            parameters = bytes.fromhex(parameters)
        return cls(codec, decoder, bytes.fromhex(extradata), attributes, parameters, old_encoder)
