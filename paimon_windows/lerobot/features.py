"""A table's columns as LeRobot's features, and how each is decoded."""

from __future__ import annotations

import logging
import re
from collections.abc import Collection, Mapping
from typing import Any

import torch

from ..cache.settings import Cache
from ..dataset.columns.encoded_image import EncodedImage
from ..dataset.window_dataset import WindowDataset
from ..errors import DataError, TableError
from ..media.depth import depth_settings, has_known_scale
from ..table.lerobot import TASK
from ..table.source import Source

KEYS = ("episode_index", "frame_index")
# The second is ALOHA's.
_RENAMED = {"state": "observation.state", "observations/qpos": "observation.state", "actions": "action"}
Feature = Mapping[str, Any]  # an entry of the features in LeRobot's meta/info.json

logger = logging.getLogger("paimon_windows")


def is_camera(feature: Feature) -> bool:
    return feature["dtype"] in ("image", "video")


def is_depth(feature: Feature) -> bool:
    return depth_settings(feature) is not None


def is_for_policy(name: str, renamed: Collection[str]) -> bool:
    """What `--rename_map` names is meant for it too."""
    return name in renamed or name.startswith(("observation.", "action"))


def decoder_of(feature: Feature, depth_unit: str, is_upright: bool = True) -> EncodedImage:
    is_video = feature["dtype"] == "video"
    if is_depth(feature):
        return EncodedImage(unit=depth_unit if is_video or has_known_scale(feature) else "codes", rotate=is_upright)
    return EncodedImage(mode="RGB" if is_video else None, rotate=is_upright)  # as LeRobot's decoders give grey video


def upright_shape(source: Source, column: str, feature: Feature, cache: Cache) -> list[int]:
    """A video's. Its description may have the height and the width as they are stored, before it is turned."""
    dataset = WindowDataset(source, columns=[column], decode={column: decoder_of(feature, "mm")}, cache=cache)
    height, width = dataset._member.filled().frame_specs()[column].shape[-2:]
    shape = list(feature["shape"])
    if shape[:2] == [width, height]:
        return [height, width, *shape[2:]]
    if shape[1:] == [width, height]:
        return [shape[0], height, width]
    return shape


def features_of(
    source: Source, info: Mapping[str, Any], cache: Cache, renamed: Collection[str]
) -> tuple[dict[str, str], dict[str, dict[str, Any]]]:
    """The column of each feature, and the features. Like a dataset, it leaves out labels and other later columns."""
    snapshot = source.open()
    available = [name for name in snapshot.column_names if name not in snapshot.optional and name != TASK]
    if "features" in info:
        found = {name: feature for name, feature in info["features"].items() if name in available}
    else:
        found = {name: feature for name in available if (feature := _inferred(source, name, cache, renamed))}
    columns: dict[str, str] = {}
    for column, feature in found.items():
        name = column if column in renamed else _name_for_policy(column, feature)
        columns[column if name in (*snapshot.column_names, *columns) else name] = column
        if name != column and name in columns:
            logger.info(f"LeRobot gets the column {column!r} as {name!r}.")
    return columns, {name: found[column] for name, column in columns.items()}


def _name_for_policy(column: str, feature: Feature) -> str:
    """LeRobot passes a policy only what is named `observation.*` or `action`."""
    if is_camera(feature) and not column.startswith("observation."):
        return "observation.images." + re.split("[/.]", column)[-1]
    return _RENAMED.get(column, column)


def _inferred(source: Source, column: str, cache: Cache, renamed: Collection[str]) -> dict[str, Any] | None:
    """From the first frame, for a table that LeRobot has not described. None if LeRobot has no such feature."""
    if column in KEYS:
        return {"dtype": "int64", "shape": [1], "names": None}
    dataset, snapshot = WindowDataset(source, columns=[column], frame_offsets={column: 0}, cache=cache), source.open()
    try:
        value = dataset[0][column]
    except DataError as error:
        if column in snapshot.videos or is_for_policy(_RENAMED.get(column, column), renamed):
            raise
        logger.info(f"LeRobot does not get the column {column!r}. {error}")
        return None
    if not isinstance(value, torch.Tensor):
        return {"dtype": "string", "shape": [1], "names": None} if isinstance(value, str) else None
    if dataset._member.filled().columns[column].is_image:
        kind, (channels, height, width) = "video" if column in snapshot.videos else "image", value.shape
        shape = [height, width, 3 if kind == "video" else channels]
        return {"dtype": kind, "shape": shape, "names": ["height", "width", "channels"]}
    dtype = str(value.dtype).removeprefix("torch.")
    return {"dtype": dtype, "shape": list(value.shape or [1]), "names": dataset.names.get(column)}


def require_eight_bits(dataset: WindowDataset, features: Mapping[str, Feature]) -> None:
    """LeRobot's decoders narrow deeper video to 0..255, and its policies count on that."""
    for name, spec in dataset._member.filled().frame_specs().items():
        feature = features.get(name, {"dtype": None})
        if feature["dtype"] == "video" and not is_depth(feature) and spec.dtype != torch.uint8:
            raise TableError(
                f"The video {name!r} has more than 8 bits a value, and is not marked as a depth map.",
                remedy=(
                    "Encode it with 8 bits, import the data without it (--skip), or scale it in a training loop of "
                    "your own."
                ),
            )
