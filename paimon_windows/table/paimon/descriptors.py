"""Turns the descriptors that pypaimon gives for BLOB and video columns into Arrow structs."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

_FRAME_BYTES = -24, -16  # where a video's descriptor has the number of its frame


def blob_ranges(descriptors: pa.Array) -> pa.StructArray:
    """`uri`, `offset` and `length`. A null has an empty `uri`."""
    from pypaimon.table.row.blob import BlobDescriptor

    rows = []
    for value in descriptors.to_pylist():
        if value:
            blob = BlobDescriptor.deserialize(value)
            rows.append((blob.uri, blob.offset, blob.length))
        else:
            rows.append(("", 0, 0))
    return pa.StructArray.from_arrays(_columns(rows), names=["uri", "offset", "length"])


def is_null(values: pa.Array) -> pa.Array:
    """For the values of any column, and for the structs that stand for those of a BLOB or video column."""
    has_uri = pa.types.is_struct(values.type) and values.type.get_field_index("uri") == 0
    # A column's own structs never have a dictionary.
    if not has_uri or not pa.types.is_dictionary(values.type.field("uri").type):
        return values.is_null()
    return pc.equal(pc.struct_field(values, "uri"), "").fill_null(True)


def video_ranges(descriptors: pa.Array) -> pa.StructArray:
    """As `blob_ranges`, with the `frame`, and the `index_offset` and `index_length` of the stored keyframe index."""
    # The rows of one video differ only in their frame, so only one of each is parsed.
    videos = pc.binary_replace_slice(descriptors, *_FRAME_BYTES, bytes(8)).dictionary_encode("encode")
    rows = [_video_range(value) for value in videos.dictionary.to_pylist()]
    uri, offset, length, index_offset, index_length = (column.take(videos.indices) for column in _columns(rows))
    frame_bytes = pc.binary_slice(descriptors, *_FRAME_BYTES).fill_null(bytes(8))
    frame = frame_bytes.cast(pa.binary(8)).view(pa.int64())
    return pa.StructArray.from_arrays(
        [uri, offset, length, frame, index_offset, index_length],
        names=["uri", "offset", "length", "frame", "index_offset", "index_length"],
    )


def _video_range(descriptor: bytes | None) -> tuple[str, int, int, int, int]:
    from pypaimon.table.row.blob import VideoFrameDescriptor

    if not descriptor:
        return "", 0, 0, 0, 0
    video = VideoFrameDescriptor.deserialize(descriptor)
    index = video.keyframe_index_descriptor
    if not index:
        return video.uri, video.offset, video.length, 0, 0
    return video.uri, video.offset, video.length, index.offset, index.length


def _columns(rows: Sequence[Sequence[str | int]]) -> list[pa.Array]:
    """Each row has a URI, and then numbers."""
    uris, *numbers = zip(*rows, strict=True)
    return [pa.array(uris).dictionary_encode(), *(pa.array(column, pa.int64()) for column in numbers)]
