"""The digests of encoded pictures. Tables keep them, so the encoding must never change.

A PNG's pixels are unpacked, as each version of zlib packs them in its own way. The Adler-32 that ends them would not
do: it stays the same when two blocks of colour change places.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from contextlib import suppress

import pyarrow as pa
import xxhash
from isal import isal_zlib

from ... import runtime
from ...runtime import machine

_PNG = b"\x89PNG\r\n\x1a\n"
_PNG_FRAMING = 12  # the bytes of a chunk's length, kind and CRC
_PACKED_BYTES_AT_ONCE = 64 << 10  # which unpack to at most 66 MB
_BYTES_FOR_EACH_THREAD = 1 << 20


def picture_digests(values: pa.Array) -> list[bytes]:
    """Of binary values without nulls, which need not be pictures."""
    pictures = [memoryview(value.as_buffer()).cast("B") for value in values]
    png_bytes = sum(len(picture) for picture in pictures if _is_png(picture))
    threads = min(machine.cores(), png_bytes // _BYTES_FOR_EACH_THREAD)
    if threads < 2:
        return list(map(_digest, pictures))
    return runtime.each(_digest, pictures, threads, "Making digests", 0, timed=False)


def _is_png(picture: memoryview) -> bool:
    return picture[: len(_PNG)] == _PNG


def _digest(picture: memoryview) -> bytes:
    """A damaged PNG goes by its bytes, as other values do."""
    if _is_png(picture):
        with suppress(isal_zlib.error, EOFError):  # type: ignore[arg-type]  # isal's stub has it as an instance
            return _of_png(picture)
    return xxhash.xxh3_64_digest(picture)


def _of_png(picture: memoryview) -> bytes:
    hasher = xxhash.xxh3_64()
    packed_parts = []
    for kind, content in _chunks(picture):
        if kind == b"IDAT":
            packed_parts.append(content)
        else:
            hasher.update(content)

    packed = memoryview(b"".join(packed_parts))
    unpacker = isal_zlib.decompressobj()
    for start in range(0, len(packed), _PACKED_BYTES_AT_ONCE):
        hasher.update(unpacker.decompress(packed[start : start + _PACKED_BYTES_AT_ONCE]))
    if not unpacker.eof:
        raise EOFError
    return hasher.digest()


def _chunks(picture: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    """Each one's kind and content."""
    start = len(_PNG)
    while start + _PNG_FRAMING <= len(picture):
        length, kind = struct.unpack_from(">I4s", picture, start)
        if kind == b"IEND":
            return
        yield kind, picture[start + 8 : start + 8 + length]
        start += _PNG_FRAMING + length
    raise EOFError
