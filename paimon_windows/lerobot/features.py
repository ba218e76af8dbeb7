"""The features that LeRobot gets from a table, and how their pictures are decoded."""

from __future__ import annotations

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import torch

from ..cache.settings import Cache
from ..dataset.columns.encoded_image import EncodedImage
from ..dataset.window_dataset import WindowDataset
from ..errors import DataError, TableError
from ..formats.lerobot.features import Feature, declared_feature
from ..formats.lerobot.names import feature_names, is_after_the_action, is_for_policy, policy_names, recorded_columns
from ..media.depth import has_known_scale
from ..table.key_columns import EPISODE, FRAME
from ..table.metadata import Metadata
from ..table.source import Source

WINDOW_KEYS = (EPISODE, FRAME)  # which a dataset gives with each window, and not as columns

logger = logging.getLogger("paimon_windows")


@dataclass(frozen=True)
class ColumnFeature:
    column: str
    feature: Feature
    is_required: bool  # whether a policy reads it, so that a bad value is an error and no reason to leave it out


def decoder_of(feature: Feature, depth_unit: str, is_upright: bool = True) -> EncodedImage:
    if feature.is_depth:
        has_scale = feature.is_video or has_known_scale(feature.entry)
        return EncodedImage(unit=depth_unit if has_scale else "codes", rotate=is_upright)
    if feature.is_video:
        return EncodedImage(mode="RGB", rotate=is_upright)  # as LeRobot's decoders give grey video
    return EncodedImage(rotate=is_upright)


def features_of(whole: Source, selection: Source, cache: Cache, renamed: Collection[str]) -> dict[str, ColumnFeature]:
    """By LeRobot's names. A column that is `renamed` by `--rename_map` keeps its own, for LeRobot to change.

    Shapes that the table does not state are those of the first frame of the `selection`.
    """
    snapshot = whole.open()
    metadata = Metadata(whole, snapshot)
    kept = {column: column for column in snapshot.column_names if column in renamed}
    names = feature_names(snapshot.column_names, policy_names(snapshot, metadata, kept) | kept)
    are_shapes_stated = "features" in metadata.info
    features = {}
    for column in recorded_columns(snapshot, metadata):
        name = names[column]
        feature = declared_feature(snapshot, metadata, column)
        if feature is None:
            continue
        if feature.is_camera and is_after_the_action(column) and name not in renamed:
            logger.info(f"LeRobot does not get the camera {column!r}, as it shows what came after the action.")
            continue
        is_required = name in renamed or is_for_policy(name)
        if feature.is_video:
            feature = _with_video_shape(feature, selection, column, cache)
        elif not are_shapes_stated and column not in WINDOW_KEYS:
            try:
                feature = _with_first_shape(feature, selection, column, cache)
            except DataError as error:
                # Any bytes get a camera's name, so only their own name says that they are meant for the policy.
                may_be_no_camera = feature.is_camera and name not in renamed and not is_for_policy(column)
                if is_required and not may_be_no_camera:
                    raise
                log_left_out(column, error)
                continue
        if name != column:
            logger.info(f"LeRobot gets the column {column!r} as {name!r}.")
        features[name] = ColumnFeature(column, feature, is_required)
    return features


def log_left_out(column: str, error: DataError) -> None:
    logger.info(f"LeRobot does not get the column {column!r}. {error}")


def _with_video_shape(feature: Feature, source: Source, column: str, cache: Cache) -> Feature:
    """Even a stated one may have the height and the width as they are stored, before the video is turned."""
    dataset = WindowDataset(source, columns=[column], decode={column: decoder_of(feature, "mm")}, cache=cache)
    channels, height, width = dataset._member.filled().columns.frame_specs()[column].shape
    return feature.holding((height, width, channels))


def _with_first_shape(feature: Feature, source: Source, column: str, cache: Cache) -> Feature:
    value = WindowDataset(source, columns=[column], frame_offsets={column: 0}, cache=cache)[0][column]
    if not isinstance(value, torch.Tensor):
        return feature.holding(())
    if feature.is_camera:
        channels, height, width = value.shape
        return feature.holding((height, width, channels))
    return feature.holding(tuple(value.shape))


def require_eight_bits(dataset: WindowDataset, features: Mapping[str, Feature]) -> None:
    """LeRobot's decoders narrow deeper video to 0..255, and its policies count on that."""
    specs = dataset._member.filled().columns.frame_specs()
    for name, feature in features.items():
        if feature.is_video and not feature.is_depth and specs[name].dtype != torch.uint8:
            raise TableError(
                f"The video {name!r} has more than 8 bits a value, and is not marked as a depth map.",
                remedy=(
                    "Encode it with 8 bits, import the data without it (--skip), or scale it in a training loop of "
                    "your own."
                ),
            )
