"""Checksums for the manifests, schemas and snapshots that this library writes. Paimon has none for those.

Each lies where it means nothing to other readers, and is lost when another program writes the file anew.

- An Avro file has a marker of 16 arbitrary bytes after its header and after each block. Here that is a name, with the
  version of this format, and a hash of all other bytes.
- A JSON file may end in white space. Here that is a line of 32 spaces and tabs, the bits of a CRC32 of all before it.
"""

from __future__ import annotations

import functools
import io
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import xxhash

from ...errors import DamagedFileError

_NAME = b"\x89pwseal1"
_MARKER_BYTES = 16
_LAST_LINE = re.compile(rb"\n[ \t]{32}\n")
_LAST_LINE_BYTES = 34
_SEALED = re.compile(r"/(manifest/(index-)?manifest-[^/.]*|schema/schema-\d+|snapshot/snapshot-\d+)$")


def sealed_avro(data: bytes) -> bytes:
    parts = data.split(data[-_MARKER_BYTES:])
    return (_NAME + xxhash.xxh3_64_digest(b"".join(parts))).join(parts)


def sealed_json(text: str) -> str:
    bits = f"{zlib.crc32(text.encode()):032b}"
    return text + "\n" + bits.replace("0", " ").replace("1", "\t") + "\n"


def is_whole(data: bytes) -> bool:
    """Also if it has no seal."""
    if data[-_MARKER_BYTES:].startswith(_NAME):
        return sealed_avro(data) == data
    if _LAST_LINE.fullmatch(data[-_LAST_LINE_BYTES:]):
        text = data[:-_LAST_LINE_BYTES].decode(errors="replace")
        return sealed_json(text).encode() == data
    return True


class SealingFiles:
    """A `FileIO` for pypaimon's writers of manifests."""

    def __init__(self, files: Any):
        self._files = files

    def __getattr__(self, name: str) -> Any:
        return getattr(self._files, name)

    @contextmanager
    def new_output_stream(self, path: str) -> Iterator[io.BytesIO]:
        yield (written := io.BytesIO())
        with self._files.new_output_stream(path) as stream:
            stream.write(sealed_avro(written.getvalue()))


def damaged(path: str) -> DamagedFileError:
    name = "/".join(path.split("/")[-3:])
    remedy = "Restore it from a copy."
    if name.split("/")[-2] in ("schema", "snapshot"):
        remedy += " If you have edited it on purpose, delete its last line, whose white space is the checksum."
    return DamagedFileError(f"{name} does not match its checksum. The file is damaged.", remedy=remedy)


@functools.cache
def check_when_read(is_our_call: Callable[[], bool]) -> None:
    """From now on, pypaimon checks those files and deletion vectors for us. Other reads stay as they are."""
    from pypaimon.deletionvectors.deletion_vector import DeletionVector
    from pypaimon.filesystem.local_file_io import LocalFileIO
    from pypaimon.filesystem.pyarrow_file_io import PyArrowFileIO

    for kind in (LocalFileIO, PyArrowFileIO):
        kind.new_input_stream = _checking_streams(kind.new_input_stream, is_our_call)

    unchecked = DeletionVector.read

    def read(files: Any, place: Any) -> Any:
        vector = _checked_vector(files, place) if is_our_call() else None
        return unchecked(files, place) if vector is None else vector

    DeletionVector.read = staticmethod(read)


def _checking_streams(unchecked: Callable[[Any, str], Any], is_our_call: Callable[[], bool]) -> Any:
    def new_input_stream(files: Any, path: str) -> Any:
        # pypaimon reads manifests in threads of its own, which only the `FileIO` ties to our call.
        if is_our_call():
            files.checks_seals = True
        if not getattr(files, "checks_seals", False) or not _SEALED.search(str(path)):
            return unchecked(files, path)
        with unchecked(files, path) as stream:
            data = stream.read()
        if not is_whole(data):
            raise damaged(str(path))
        return io.BytesIO(data)

    return new_input_stream


def _checked_vector(files: Any, place: Any) -> Any:
    """Paimon stores its length, its bytes and their CRC32, which pypaimon skips. None if that will refuse it anyway."""
    from pypaimon.deletionvectors.bitmap_deletion_vector import BitmapDeletionVector

    if place.length is None:
        return None
    with files.new_input_stream(place.dv_index_path) as stream:
        stream.seek(place.offset)
        stored = stream.read(4 + place.length + 4)
    length, data, crc = stored[:4], stored[4:-4], stored[-4:]
    if (int.from_bytes(length), int.from_bytes(data[:4])) != (place.length, BitmapDeletionVector.MAGIC_NUMBER):
        return None
    if zlib.crc32(data) != int.from_bytes(crc):
        raise damaged(place.dv_index_path)
    return BitmapDeletionVector.deserialize_from_bytes(data[4:])
