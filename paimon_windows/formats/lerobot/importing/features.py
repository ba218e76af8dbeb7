"""The features that a LeRobot folder lists, and the column that each becomes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from .... import arguments
from ....errors import ArgumentError, DataError
from ....table.column_descriptions import describe
from ....table.key_columns import FRAME, INDEX
from ....table.lerobot import task_prefix
from ....writing.commits.fields import field_of
from ..features import KEYS, TEXTS, Feature
from . import language
from .content import as_mapping, integers_in, mapping_in, value_in
from .folder import INFO, MODALITY, Folder

COUNTERS = (FRAME, INDEX)  # which the import can count itself
_MOST_VALUES = 1 << 27  # in one frame of a feature
# About the most that a data file takes for each item of a feature's shape, where that is not the 8 bytes of a number.
_ITEM_BYTES = {"video": 0, "image": 1, "language": 4096}


@dataclass(frozen=True)
class ImportedFeature(Feature):
    name: str = ""

    @property
    def field(self) -> pa.Field:
        description = describe("LeRobot", self.dtype, self.shape, self.names)
        if self.dtype == "language":
            return pa.field(self.name, language.type_of(self.name), False, {"description": description})
        return field_of(self.name, self.dtype, self.value_shape, description)

    @property
    def row_bytes(self) -> int:
        """About the most that a value takes in a data file."""
        return _ITEM_BYTES.get(self.dtype, 8) * math.prod(self.shape)


def described_features(folder: Folder) -> dict[str, dict[str, Any]]:
    """The info's entries. GR00T's folders may lack the counters, and give lists of floats the dtype "object"."""
    with folder.reading(INFO):
        entries = {name: as_mapping(entry) for name, entry in mapping_in(folder.info, "features").items()}
    for name, entry in entries.items():
        if entry.get("dtype") == "object":
            entries[name] = entry | {"dtype": "float64"}
    for name in COUNTERS:
        entries.setdefault(name, Feature("int64").entry)
    return entries


def list_features(folder: Folder, skip: Sequence[str]) -> dict[str, ImportedFeature]:
    entries = described_features(folder)
    for name in skip:
        arguments.require_column("skip", name, list(entries))
        if name in KEYS:
            raise ArgumentError(f"skip names {name!r}, which every LeRobot table has.", remedy="Leave it in.")
    with folder.reading(INFO):
        features = {name: _checked(name, entry) for name, entry in entries.items() if name not in skip}
        for name in KEYS:
            if name not in features:
                raise ValueError(f"it lacks {name!r}")
            if features[name].value_shape or not features[name].is_number:
                raise ValueError(f"the feature {name!r} is not one number")
    for name, feature in features.items():
        if not _fits_a_column(feature):
            raise DataError(
                f"The feature {name!r} of {folder.path}, with dtype {feature.dtype!r} and shape {feature.shape}, "
                "cannot be stored as a column.",
                remedy="Leave it out with --skip (skip=).",
            )
    return features


def task_columns(folder: Folder, features: Mapping[str, ImportedFeature]) -> list[str]:
    """GR00T's annotations, which are numbers from the list of tasks."""
    prefix = task_prefix(has_modality=folder.has(MODALITY))
    single_integers = [name for name, feature in features.items() if "int" in feature.dtype and not feature.value_shape]
    return [name for name in single_integers if name.startswith(prefix)]


def _checked(name: str, entry: dict[str, Any]) -> ImportedFeature:
    value_in(entry, "dtype")
    integers_in(entry, "shape")
    for key in ("info", "video_info"):
        as_mapping(entry.get(key) or {})
    return replace(ImportedFeature.of_entry(entry), name=name)


def _fits_a_column(feature: Feature) -> bool:
    is_one_text = feature.dtype in TEXTS and not feature.value_shape
    has_known_dtype = feature.is_number or feature.is_camera or is_one_text
    has_empty_axis = any(size < 1 for size in feature.shape)
    return has_known_dtype and not has_empty_axis and math.prod(feature.shape) <= _MOST_VALUES
