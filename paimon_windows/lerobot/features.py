"""The features that LeRobot gets from a table."""

from __future__ import annotations

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from ..dataset.columns.encoded_image import EncodedImage
from ..errors import DataError, TableError
from ..formats.lerobot.decoders import decoder_of
from ..formats.lerobot.features import Feature, declared_feature
from ..formats.lerobot.names import (
    feature_names,
    is_after_the_action,
    is_for_policy,
    is_policy_feature,
    policy_names,
    recorded_columns,
)
from ..formats.lerobot.pictures import described_camera, white_of
from ..table.metadata import Metadata
from ..table.snapshot import Snapshot
from .frames import WINDOW_KEYS, SelectedFrames

_PICTURES_FOR_WHITE = 16

logger = logging.getLogger("paimon_windows")


@dataclass(frozen=True)
class ColumnFeature:
    column: str
    feature: Feature
    is_required: bool  # whether a policy reads it, so that a bad value is an error and no reason to leave it out
    white: int | None = None  # of a colour camera whose pictures are not uint8
    recorded_size: tuple[int, int] | None = None  # the height and width of a colour camera's first picture


def names_of(snapshot: Snapshot, metadata: Metadata, renamed: Collection[str]) -> dict[str, str]:
    """LeRobot's name for each column. One that is `renamed` by `--rename_map` keeps its own, for LeRobot to change."""
    kept = {column: column for column in snapshot.column_names if column in renamed}
    return feature_names(snapshot.column_names, policy_names(snapshot, metadata, kept) | kept)


def recorded_features(
    snapshot: Snapshot,
    metadata: Metadata,
    selected: SelectedFrames,
    small: EncodedImage | None,
    renamed: Mapping[str, str],
) -> dict[str, ColumnFeature]:
    """By LeRobot's names."""
    names = names_of(snapshot, metadata, renamed)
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
        found = ColumnFeature(column, feature, is_required=name in renamed or is_for_policy(name))
        needs_a_look = feature.is_camera or not (are_shapes_stated or column in WINDOW_KEYS)
        if needs_a_look:
            try:
                found = examined(found, selected, small)
            except DataError as error:
                # Any bytes get a camera's name, so only their own name says that they are meant for the policy.
                is_named = name in renamed or is_for_policy(column)
                may_be_no_camera = feature.dtype == "image" and not are_shapes_stated and not is_named
                if found.is_required and not may_be_no_camera:
                    raise
                log_left_out(column, error)
                continue
            require_decodable(found, selected, small)
        if is_policy_feature(renamed.get(name, name)):
            found = replace(found, feature=found.feature.for_normalising())
        if name != column:
            logger.info(f"LeRobot gets the column {column!r} as {name!r}.")
        features[name] = found
    return features


def log_left_out(column: str, error: DataError) -> None:
    logger.info(f"LeRobot does not get the column {column!r}. {error}")


def examined(declared: ColumnFeature, selected: SelectedFrames, small: EncodedImage | None) -> ColumnFeature:
    """With what only its values show. The shape is that of the first, since a stated one may be of a video unturned."""
    column = declared.column
    if not declared.feature.is_camera:
        value = selected.single(column)[0][column]
        shape: Sequence[int] = ()
        if isinstance(value, torch.Tensor):
            shape = value.shape
        return replace(declared, feature=declared.feature.holding(tuple(shape)))

    pictures = selected.single(column, decoder_of(declared.feature))
    first = pictures[0][column].permute(1, 2, 0).numpy()
    feature = described_camera(declared.feature, column, first)
    if feature.is_depth:
        return replace(declared, feature=feature)
    white = None
    if first.dtype != np.uint8:
        _refuse_deep_video(feature, column)
        places = np.linspace(0, len(pictures) - 1, _PICTURES_FOR_WHITE).astype(int)
        white = white_of(pictures[place][column].numpy() for place in places)
    if small is not None and small.size is not None:
        feature = feature.holding((*small.size, first.shape[2]))
    return replace(declared, feature=feature, white=white, recorded_size=first.shape[:2])


def require_decodable(found: ColumnFeature, selected: SelectedFrames, small: EncodedImage | None) -> None:
    """Before the run starts: JPEG cannot hold every picture, and not all floats are colours."""
    is_converted = small is not None or found.white is not None
    if found.feature.is_colour and is_converted:
        selected.single(found.column, decoder_of(found.feature, small=small, white=found.white))[0]


def _refuse_deep_video(feature: Feature, column: str) -> None:
    """LeRobot's decoders narrow deeper video to 0..255, and its policies count on that."""
    if feature.is_video:
        raise TableError(
            f"The video {column!r} has more than 8 bits a value, and is not marked as a depth map.",
            remedy=(
                "Encode it with 8 bits, import the data without it (--skip), or scale it in a training loop of "
                "your own."
            ),
        )


def whites_of(features: Mapping[str, ColumnFeature]) -> dict[str, int]:
    return {name: each.white for name, each in features.items() if each.white is not None}
