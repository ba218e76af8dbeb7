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
from typing import Any, BinaryIO

import xxhash

from ...errors import DamagedFileError
from .types import DeletionFile, FileIO, internals

OpenStream = Callable[[FileIO, str], BinaryIO]

_NAME = b"\x89pwseal1"
_MARKER_BYTES = 16
_LAST_LINE = re.compile(rb"\n[ \t]{32}\n")
_LAST_LINE_BYTES = 34
_SEALED = re.compile(r"/(manifest/(index-)?manifest-[^/.]*|schema/schema-\d+|snapshot/snapshot-\d+)$")


def sealed_avro(data: bytes) -> bytes:
    old_marker = data[-_MARKER_BYTES:]
    parts = data.split(old_marker)
    new_marker = _NAME + xxhash.xxh3_64_digest(b"".join(parts))
    return new_marker.join(parts)


def sealed_json(text: str) -> str:
    bits = f"{zlib.crc32(text.encode()):032b}"
    last_line = bits.replace("0", " ").replace("1", "\t")
    return f"{text}\n{last_line}\n"


def is_whole(data: bytes) -> bool:
    """Whether a file matches its seal. One without a seal counts as whole."""
    if data[-_MARKER_BYTES:].startswith(_NAME):
        return sealed_avro(data) == data
    if _LAST_LINE.fullmatch(data[-_LAST_LINE_BYTES:]):
        text = data[:-_LAST_LINE_BYTES].decode(errors="replace")
        return sealed_json(text).encode() == data
    return True


class SealingFiles:
    """A `FileIO` for pypaimon's writers of manifests."""

    def __init__(self, files: FileIO):
        self._files = files

    def __getattr__(self, name: str) -> Any:
        return getattr(self._files, name)

    @contextmanager
    def new_output_stream(self, path: str) -> Iterator[io.BytesIO]:
        written = io.BytesIO()
        yield written
        with self._files.new_output_stream(path) as stream:
            stream.write(sealed_avro(written.getvalue()))


def damaged(path: str) -> DamagedFileError:
    parts = path.split("/")
    name = "/".join(parts[-3:])  # with the table's name, and without an address that may be secret
    remedy = "Restore it from a copy."
    if parts[-2] in ("schema", "snapshot"):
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

    def read(files: FileIO, place: DeletionFile) -> object:
        if is_our_call():
            vector = _checked_vector(files, place)
            if vector is not None:
                return vector
        return unchecked(files, place)

    DeletionVector.read = staticmethod(read)


def _checking_streams(unchecked: OpenStream, is_our_call: Callable[[], bool]) -> OpenStream:
    def new_input_stream(files: FileIO, path: str) -> BinaryIO:
        # pypaimon reads manifests in threads of its own, which only the `FileIO` ties to our call.
        if is_our_call():
            internals(files).checks_seals = True
        if not getattr(files, "checks_seals", False) or not _SEALED.search(str(path)):
            return unchecked(files, path)
        with unchecked(files, path) as stream:
            data = stream.read()
        if not is_whole(data):
            raise damaged(str(path))
        return io.BytesIO(data)

    return new_input_stream


def _checked_vector(files: FileIO, place: DeletionFile) -> object | None:
    """Paimon stores a vector's length, its bytes and their CRC32, which pypaimon skips.

    None if it is not of that form. pypaimon then reads or refuses it.
    """
    from pypaimon.deletionvectors.bitmap_deletion_vector import BitmapDeletionVector

    if place.length is None:
        return None
    with files.new_input_stream(place.dv_index_path) as stream:
        stream.seek(place.offset)
        stored = stream.read(4 + place.length + 4)
    length = int.from_bytes(stored[:4])
    data = stored[4:-4]
    crc = int.from_bytes(stored[-4:])
    magic_number = int.from_bytes(data[:4])
    if length != place.length or magic_number != BitmapDeletionVector.MAGIC_NUMBER:
        return None
    if zlib.crc32(data) != crc:
        raise damaged(place.dv_index_path)
    return BitmapDeletionVector.deserialize_from_bytes(data[4:])
