"""Decides from a column's type and values which feature it becomes, or why LeRobot cannot hold it."""

from __future__ import annotations

import pyarrow as pa

from ....media.images.decoding import decode_image
from ....media.options import BadValue, ImageOptions
from ....table import numbers
from ....table.blobs.descriptors import Place
from ....table.column_descriptions import NUMBERS
from ....table.derived_columns import TEXT, DerivedValues
from ....table.scan.episodes import Rows
from ....table.scan.nulls import without_nulls
from ....table.snapshot import Snapshot
from ..features import Feature
from ..names import is_after_the_action
from ..pictures import described_camera
from .features import ExportedFeature
from .frames import ExportedEpisode, ExportedFrames
from .images import Conversion
from .pictures import LEAVE_OUT

_MOST_AXES = 5
_LONGEST_EXACT = 2**53  # of the integers in a float64


class _CannotHold(Exception):
    """Its `reason` ends the sentence "The column is left out, as ..."."""

    def __init__(self, reason: str):
        self.reason = reason


class ColumnSurvey:
    """Each of `columns` is in `features`, until it turns out to belong in `left_out`, with the reason."""

    def __init__(self, frames: ExportedFrames, columns: list[str], format: str):
        self.features: dict[str, ExportedFeature] = {}
        self.left_out: dict[str, str] = {}
        self._frames = frames
        for column in columns:
            try:
                self.features[column] = _feature_of(frames, column, format)
            except _CannotHold as refusal:
                self.left_out[column] = refusal.reason

    def examine(self, episode: ExportedEpisode, rows: Rows) -> None:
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

    def _examine_column(self, feature: ExportedFeature, episode: ExportedEpisode, rows: Rows) -> None:
        stored = rows[feature.column]
        filled = without_nulls(stored)
        if len(filled) < len(stored) and feature.dtype != "language":  # in which a null is a frame without messages
            feature.lacking.append(episode.key)
        if not len(filled):
            return
        if feature.derived is not None:
            feature.shape = feature.derived.shape
        elif feature.declared.is_number:
            _examine_numbers(feature, stored, episode)
        elif feature.dtype == "image":
            self._examine_images(feature, episode, filled)
        elif feature.shape is None:
            feature.shape = ()  # a video's is set once its first frame is decoded

    def _examine_images(
        self, feature: ExportedFeature, episode: ExportedEpisode, filled: pa.Array | list[Place]
    ) -> None:
        files, stored = self._frames.files_of(feature.column)
        if feature.shape is None:
            (first,) = files.values(stored, filled[:1])
            _examine_first_image(feature, first or b"")
        if feature.conversion is None or feature.lacking:
            return
        pictures = []
        for place in (0, len(filled) // 2):
            (data,) = files.values(stored, filled[place : place + 1])
            try:
                pictures.append(decode_image(data or b"", ImageOptions()))
            except BadValue as fault:
                raise episode.error(feature.column, place, fault.cause, LEAVE_OUT) from None
        try:
            feature.conversion.examine(pictures)
        except BadValue as fault:
            raise episode.error(feature.column, 0, fault.cause, LEAVE_OUT) from None


def _feature_of(frames: ExportedFrames, column: str, format: str) -> ExportedFeature:
    kind = frames.types[column]
    declared = frames.declared(column)
    snapshot = frames.selection.snapshot
    origin = frames.origin(column)
    if origin in snapshot.derivations:
        return _derived_feature(snapshot, column, origin, declared)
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


def _derived_feature(snapshot: Snapshot, column: str, origin: str, declared: Feature | None) -> ExportedFeature:
    derived = snapshot.derivations[origin]
    if not isinstance(derived, DerivedValues):
        raise _CannotHold("a later release has written it")
    if declared is None or declared.dtype not in (*NUMBERS, TEXT):
        raise _CannotHold(f"LeRobot has no type for {derived.dtype}")
    if len(derived.shape) > _MOST_AXES or 0 in derived.shape:
        raise _CannotHold(f"it has an empty axis, or over {_MOST_AXES} axes")
    return ExportedFeature(column, declared, derived=derived, is_packed=origin in snapshot.blobs)


def _examine_numbers(feature: ExportedFeature, stored: pa.Array, episode: ExportedEpisode) -> None:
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
    if values.dtype.kind == "i" and max(int(values.max()), -int(values.min())) > _LONGEST_EXACT:
        feature.has_long_integers = True


def _examine_first_image(feature: ExportedFeature, data: bytes) -> None:
    try:
        picture = decode_image(data, ImageOptions())
    except BadValue as fault:
        raise _CannotHold(f"LeRobot has no bytes, and its first value is no picture: {fault.cause}") from None
    feature.shape = picture.shape
    feature.declared = described_camera(feature.declared, feature.column, picture)
    try:
        feature.conversion = Conversion.needed_for(data, picture, feature.declared.is_depth)
    except BadValue as fault:
        raise _CannotHold(f"its first picture has neither depth nor colours: {fault.cause}") from None
