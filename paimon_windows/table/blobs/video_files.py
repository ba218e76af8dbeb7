"""Paimon's `.video` files, and the checksums that this library adds to them. The format has none of its own.

    video, its checksums, video, its checksums, ..., the seal | keyframe indexes | the file's indexes | footer

The file's indexes say where each video lies, and which of its frames each row is. To them, the checksums and the seal
are further videos, to which no row points. So other readers pass over them, and each video stays as it was, whatever
its container. Both start with a `Mark`. `video_checksums.py` has the rest of the first, and the rest of the seal
is a CRC32 of the file's indexes and footer.
"""

from __future__ import annotations

import operator
import struct
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import Any, BinaryIO, NamedTuple

from isal.isal_zlib import crc32

from ... import runtime
from ...errors import DamagedFileError, TableError
from ..storage.location import Location

VERSION = 1
MARK_BYTES = 24  # less than a footer, so that as many bytes follow every video
SEAL_BYTES = MARK_BYTES + 4
_FOOTER = struct.Struct("<5IIB")  # the lengths of the indexes, a magic number and Paimon's version
_PAIMON_VERSION = 1
_TAIL_BYTES = 32 << 10  # read at once, which in most files reaches the seal
_MOST_CHANGED_BYTES = 4  # of a mark's name, for it to count as damaged and not as something else


def damaged(location: Location, uri: str, part: str) -> DamagedFileError:
    return DamagedFileError(
        location.redact(f"The CRC32 of {part} of {uri} does not match. The file is damaged. Restore it from a copy.")
    )


@dataclass(frozen=True)
class Mark:
    """A name of 16 bytes, the version of the format, and a CRC32 of the two."""

    name: bytes

    def to_bytes(self, version: int = VERSION) -> bytes:
        start = self.name + version.to_bytes(4, "little")
        return start + crc32(start).to_bytes(4, "little")

    def starts(self, data: bytes, location: Location, uri: str) -> bool:
        """False for the file of an earlier release or of another program. A damaged or newer mark is an error."""
        matching = sum(ours == theirs for ours, theirs in zip(self.name, data, strict=False))
        if matching < len(self.name) - _MOST_CHANGED_BYTES:
            return False
        version = int.from_bytes(data[len(self.name) : len(self.name) + 4], "little")
        if not data.startswith(self.to_bytes(version)):
            raise damaged(location, uri, "the checksums")
        if version != VERSION:
            raise TableError(
                location.redact(f"{uri} has checksums of version {version}, which is newer. Upgrade paimon-windows.")
            )
        return True


CHECKSUMS = Mark(b"\x89pw video crc32\n")
_SEAL = Mark(b"\x8aPW FILE'S SEAL\r")


def seal_of(tail: bytes) -> bytes:
    """`tail` is the end of a file, from its indexes on or from before them."""
    return _SEAL.to_bytes() + crc32(tail[-_indexes_length(tail) :]).to_bytes(4, "little")


def _indexes_length(tail: bytes) -> int:
    """With the footer."""
    lengths: tuple[int, ...] = _FOOTER.unpack(tail[-_FOOTER.size :])[:5]
    return sum(lengths) + _FOOTER.size


def require_whole_indexes(location: Location, table: Any, split: Any, columns: Collection[str], threads: int) -> None:
    """A changed bit in those of a split's files would point rows to other frames. A compacted split has thousands."""

    def check(file: Any) -> None:
        uri = file.external_path or file.file_path
        with table.file_io.new_input_stream(uri) as stream:
            found = _seal_and_indexes(stream, file.file_size)
        if found is None or (_SEAL.starts(found.seal, location, uri) and found.seal != seal_of(found.indexes)):
            raise DamagedFileError(
                location.redact(f"The index at the end of {uri} is damaged. Restore the file from a copy.")
            )

    def check_all(files: list[Any]) -> None:
        for file in files:
            runtime.check()
            check(file)

    videos = [file for file in split.files if file.file_name.endswith(".video") and file.write_cols[0] in columns]
    shares = [videos[first::threads] for first in range(min(threads, len(videos)))]
    attempts = [partial(location.attempt, "read the videos' indexes", partial(check_all, share)) for share in shares]
    runtime.each(operator.call, attempts, threads, "Checking the videos", 0, timed=False)


class _End(NamedTuple):
    seal: bytes  # or what a file without one has in its place
    indexes: bytes


def _seal_and_indexes(stream: BinaryIO, size: int) -> _End | None:
    """None if the lengths do not add up. pypaimon would take that for a failure of the storage, and try again."""
    from pypaimon.common.delta_varint_compressor import DeltaVarintCompressor

    stream.seek(max(0, size - _TAIL_BYTES))
    tail = stream.read(_TAIL_BYTES)

    def before_the_end(distance: int, length: int) -> bytes:
        if distance <= len(tail):
            return tail[len(tail) - distance :][:length]
        stream.seek(size - distance)
        return stream.read(length)

    if len(tail) < min(size, _TAIL_BYTES):
        return None
    if tail[-1] != _PAIMON_VERSION:  # which is for pypaimon to read or refuse
        return _End(b"", b"")
    if (length := _indexes_length(tail)) > size:
        return None
    indexes = before_the_end(length, length)
    of_videos, of_keyframes, *_ = _FOOTER.unpack(tail[-_FOOTER.size :])
    try:
        video_bytes = sum(DeltaVarintCompressor.decompress(indexes[:of_videos]))
        keyframe_bytes = sum(DeltaVarintCompressor.decompress(indexes[of_videos : of_videos + of_keyframes]))
    except RuntimeError:  # a number without an end
        return None
    if min(video_bytes, keyframe_bytes) < 0 or video_bytes + keyframe_bytes + length != size:
        return None
    seal = before_the_end(length + keyframe_bytes + SEAL_BYTES, SEAL_BYTES) if video_bytes >= SEAL_BYTES else b""
    return _End(seal, indexes)


def frames_in_use(stream: BinaryIO, offset: int) -> int:
    """One more than the last frame that any row of the file points to, in the video at that offset.

    It counts the rows that were deleted since, as the file never changes.
    """
    from pypaimon.read.reader.video_format_reader import VideoFileMeta

    stream.seek(0, 2)
    meta = VideoFileMeta(stream, stream.tell())
    video = meta.physical_offsets.index(offset)
    runs = zip(meta.references, meta.first_frames, [0, *meta.run_ends], meta.run_ends, strict=False)
    return int(max(first + stop - start for reference, first, start, stop in runs if reference == video))
