"""Decides from a column's type and values which feature it becomes, or why LeRobot cannot hold it."""

from __future__ import annotations

import io

import numpy as np
import pyarrow as pa
from PIL import Image, ImageOps

from ....media.images.decoding import decode_image
from ....media.options import BadValue, ImageOptions
from ....table import numbers
from ....table.blobs.descriptors import Place
from ....table.blobs.reader import BlobReader
from ....table.scan.episodes import Episode, Rows, Selection
from ..features import declared_feature
from ..names import is_after_the_action
from .features import ExportedFeature

_MOST_AXES = 5


class _CannotHold(Exception):
    """Its `reason` ends the sentence "The column is left out, as ..."."""

    def __init__(self, reason: str):
        self.reason = reason


class ColumnSurvey:
    """Each of `columns` is in `features`, until it turns out to belong in `left_out`, with the reason."""

    def __init__(self, selection: Selection, columns: list[str], format: str):
        self.features: dict[str, ExportedFeature] = {}
        self.left_out: dict[str, str] = {}
        self._blobs = BlobReader(selection.snapshot)
        for column in columns:
            try:
                self.features[column] = _feature_of(selection, column, format)
            except _CannotHold as refusal:
                self.left_out[column] = refusal.reason

    def examine(self, episode: Episode, rows: Rows) -> None:
        for feature in list(self.features.values()):
            try:
                self._examine_column(feature, episode, rows)
            except _CannotHold as refusal:
                self._leave_out(feature, refusal.reason)

    def finish(self) -> None:
        for feature in list(self.features.values()):
            if feature.shape is None:
                self._leave_out(feature, "it has no value here")

    def _leave_out(self, feature: ExportedFeature, reason: str) -> None:
        del self.features[feature.column]
        self.left_out[feature.column] = reason

    def _examine_column(self, feature: ExportedFeature, episode: Episode, rows: Rows) -> None:
        stored = rows[feature.column]
        nulls = _null_count(stored)
        if nulls and feature.declared.is_camera:
            raise _CannotHold(f"episode {episode.key!r} lacks it, and LeRobot needs a picture in every frame")
        if nulls and feature.dtype != "language":  # in which a null is a frame without messages
            feature.has_nulls = True
        if nulls == len(stored):
            return
        if feature.declared.is_number:
            _examine_numbers(feature, stored, episode)
        elif feature.shape is None and feature.dtype == "image":
            (first,) = self._blobs.values(feature.column, stored[:1])
            feature.shape = _picture_shape(first or b"")
        elif feature.shape is None:
            feature.shape = ()  # a video's is set once its first frame is decoded


def _feature_of(selection: Selection, column: str, format: str) -> ExportedFeature:
    kind = selection.types[column]
    declared = declared_feature(selection.snapshot, selection.tables.metadata, column, kind)
    if declared is None:
        raise _CannotHold(f"LeRobot has no type for {kind}")
    if format == "2.1" and declared.is_video and declared.is_depth:
        raise _CannotHold("format 2.1 has no depth video")
    if format != "2.1" and declared.is_camera and is_after_the_action(column):
        raise _CannotHold("it shows what came after the action, and a policy gets every camera. Format 2.1 keeps it")
    if declared.dtype != "language":
        return ExportedFeature(column, declared)
    if format == "2.1":
        raise _CannotHold("format 2.1 has no language")
    return ExportedFeature(column, declared, shape=())


def _null_count(stored: pa.Array | list[Place]) -> int:
    """A BLOB or video column has the places of its values, and a null's place names no file."""
    if isinstance(stored, pa.Array):
        return int(stored.null_count)
    return sum(not place.uri for place in stored)


def _examine_numbers(feature: ExportedFeature, stored: pa.Array, episode: Episode) -> None:
    if feature.shape is None:
        feature.shape = numbers.shape_of(stored.drop_null())
    if feature.shape is None or len(feature.shape) > _MOST_AXES:
        raise _CannotHold(f"it has an empty list, or over {_MOST_AXES} axes")
    values, is_bad = numbers.to_numbers(stored, feature.shape)
    if is_bad is not None and is_bad.sum() > stored.null_count:
        raise _CannotHold(f"its lists differ in length or hold nulls, as in episode {episode.key!r}")
    # A label may have put a value into an unsigned column that only its wider type in the table can hold.
    if values.dtype.kind == "i" and (values.astype(feature.dtype) != values).any():
        feature.change_dtype(values.dtype.name)


def _picture_shape(data: bytes) -> tuple[int, ...]:
    """LeRobot decodes with Pillow, which has to give what this library does."""
    try:
        ours = decode_image(data, ImageOptions())
    except BadValue as fault:
        raise _CannotHold(f"LeRobot has no bytes, and its first value is no picture: {fault.cause}") from None
    if not _pillow_reads_alike(data, ours):
        raise _CannotHold(f"LeRobot would not read its pictures as the {ours.dtype} {ours.shape} that they are")
    return ours.shape


def _pillow_reads_alike(data: bytes, ours: np.ndarray) -> bool:
    try:
        with Image.open(io.BytesIO(data)) as image:
            theirs = np.atleast_3d(np.asarray(ImageOps.exif_transpose(image)))
    except (OSError, ValueError):
        return False
    loses_bits = theirs.dtype.itemsize < ours.dtype.itemsize or theirs.dtype == bool
    return theirs.shape == ours.shape and not loses_bits
