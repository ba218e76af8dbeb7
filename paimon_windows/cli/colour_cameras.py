"""Tells a table's colour cameras from its other binary columns, by the first selected frame of each."""

from __future__ import annotations

from contextlib import closing
from typing import cast

import numpy as np
import pyarrow as pa

from ..formats.lerobot.features import declared_feature
from ..formats.lerobot.pictures import described_camera
from ..media.images.decoding import decode_image
from ..media.options import BadValue, ImageOptions
from ..table.blobs.descriptors import FramePlace, Place
from ..table.blobs.reader import BlobReader
from ..table.blobs.videos import Camera
from ..table.numbers import is_binary
from ..table.scan.episodes import Selection
from ..table.scan.nulls import without_nulls

_JPEG_CHANNELS = (1, 3)


def colour_cameras(selection: Selection) -> tuple[list[str], dict[str, str]]:
    """Those whose frames JPEG can hold, grey ones included. Also why each other binary column is none."""
    snapshot = selection.snapshot
    columns = [name for name, kind in selection.types.items() if is_binary(kind) and name not in snapshot.derivations]
    if not columns:
        return [], {}

    reasons: dict[str, str | None] = {}
    with closing(selection.read(selection.episodes(), columns)) as reading:
        for _, rows in reading:
            for column in columns:
                filled = without_nulls(rows[column])
                if column not in reasons and len(filled):
                    reasons[column] = _why_no_colour_camera(selection, column, filled[:1])
            if len(reasons) == len(columns):
                break

    ordered = {column: reasons.get(column, "no selected frame has it") for column in columns}
    cameras = [column for column, reason in ordered.items() if reason is None]
    return cameras, {column: reason for column, reason in ordered.items() if reason is not None}


def _why_no_colour_camera(selection: Selection, column: str, first: pa.Array | list[Place]) -> str | None:
    feature = declared_feature(selection.snapshot, selection.tables.metadata, column)
    assert feature is not None
    try:
        picture = _picture(BlobReader(selection.snapshot), column, first)
    except BadValue as fault:
        return f"its first value is no picture: {fault.cause}"
    if described_camera(feature, column, picture).is_depth:
        return "it is a depth map"
    channels = picture.shape[2]
    if picture.dtype != np.uint8 or channels not in _JPEG_CHANNELS:
        return f"JPEG cannot hold pixels of {channels} {picture.dtype}"
    return None


def _picture(files: BlobReader, column: str, first: pa.Array | list[Place]) -> np.ndarray:
    if column not in files.snapshot.videos:
        (data,) = files.values(column, first)
        return decode_image(data or b"", ImageOptions())
    ((video, numbers),) = Camera(files).shots(cast(list[FramePlace], first))
    assert video is not None
    (frame,) = video.reader.frames(numbers)
    return frame.upright()
