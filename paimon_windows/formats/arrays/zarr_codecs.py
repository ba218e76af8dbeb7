"""Lets zarr decode JPEG XL and JPEG 2000, in which UMI and Diffusion Policy keep their pictures."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass
from functools import cache
from typing import Any

import numcodecs
from imagecodecs.numcodecs import register_codecs
from zarr.abc.codec import ArrayBytesCodec
from zarr.registry import register_codec

_PICTURES = ("imagecodecs_jpegxl", "imagecodecs_jpeg2k")


@dataclass(frozen=True)
class _Picture(ArrayBytesCodec):
    """Version 3 has no place for the codecs of version 2 unless they are wrapped. This one only reads."""

    name: str
    is_fixed_size = False

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> _Picture:
        return cls(data["name"])  # its settings only concern the encoder

    def to_dict(self) -> dict[str, Any]:
        return {"name": self.name}

    async def _decode_single(self, chunk_data: Any, chunk_spec: Any) -> Any:
        codec = numcodecs.get_codec({"id": self.name.removeprefix("numcodecs.")})
        pixels = await asyncio.to_thread(codec.decode, chunk_data.to_bytes())
        return chunk_spec.prototype.nd_buffer.from_ndarray_like(pixels.reshape(chunk_spec.shape))


@cache
def register() -> None:
    register_codecs(verbose=False)
    for name in _PICTURES:
        for prefix in ("", "numcodecs."):
            register_codec(prefix + name, _Picture)
