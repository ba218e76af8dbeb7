"""The features of a LeRobot dataset: their columns, and their values as Parquet has them."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from .... import arguments
from ....errors import ArgumentError, DataError
from ....media.depth import depth_settings
from ....table.numbers import number_dtype, to_numbers
from ....table.paimon.data_files import holds_descriptor
from ....table.scan.contents import EPISODE, FRAME
from ....writing.appends.fields import CAMERAS, NUMBERS, describe, field_of, to_arrow
from . import language
from .folder import INFO, Folder

REQUIRED = ("timestamp", FRAME, EPISODE, "index", "task_index")
COUNTERS = (FRAME, "index")
_MOST_VALUES = 1 << 27  # in one frame of a feature
_TEXTS = ("string", "language")


@dataclass(frozen=True)
class ImportedFeature:
    name: str
    dtype: str
    shape: tuple[int, ...]
    names: Any  # of its joints or axes

    @property
    def stored_shape(self) -> tuple[int, ...]:
        """LeRobot gives a single number the shape (1,)."""
        return () if self.shape == (1,) else self.shape

    @property
    def field(self) -> pa.Field:
        description = describe("LeRobot", self.dtype, self.shape, self.names)
        if self.dtype == "language":
            return pa.field(self.name, language.type_of(self.name), False, {"description": description})
        return field_of(self.name, self.dtype, self.stored_shape, description)

    @property
    def row_bytes(self) -> int:
        """About the most that a value takes in a data file."""
        return {"video": 0, "image": 1, "language": 4096}.get(self.dtype, 8) * math.prod(self.shape)

    def convert(self, stored: pa.Array, folder: Folder, user: str) -> pa.Array:
        """Values of a data file, as its column has them. A `ValueError` says what is wrong with them."""
        stored = getattr(stored, "storage", stored)  # Hugging Face's Array2D and so on, once `datasets` is imported
        if self.dtype == "image":
            if holds_descriptor(images := _images(stored, folder, user)):
                raise ValueError("holds a Paimon descriptor of another file in place of an image")
            return images
        if self.dtype == "language":
            return language.converted(self.name, stored)
        if self.dtype == "string":
            texts = stored.flatten() if pa.types.is_nested(stored.type) else stored
            if texts.null_count or len(texts) != len(stored):
                raise ValueError("lacks a text in some frames")
            return texts.cast(pa.string())
        if number_dtype(stored.type) is None:
            raise ValueError(f"is stored as {stored.type}, and not as {self.dtype}")
        is_wrapped = not self.stored_shape and pa.types.is_nested(stored.type)  # a number in a list of its own
        try:
            values, bad = to_numbers(stored, (1,) if is_wrapped else self.stored_shape)
        except (ValueError, NotImplementedError):  # it has more or fewer axes
            raise ValueError(f"is stored as {stored.type}, which cannot have the shape {self.shape}") from None
        if values.dtype == object or bad is not None:
            raise ValueError(f"holds a null, or a value whose shape is not {self.shape}")
        return to_arrow(values.reshape(len(stored), *self.stored_shape), self.dtype)


def _images(stored: pa.Array, folder: Folder, user: str) -> pa.Array:
    """Each is in the row, or else in the file that the row names."""
    is_struct = pa.types.is_struct(stored.type)
    images = stored.flatten()[stored.type.get_field_index("bytes")] if is_struct else stored
    if not images.null_count and not pa.types.is_string(images.type):
        return images.cast(pa.large_binary())
    rows: list[Any] = (
        stored.to_pylist() if is_struct else [{"bytes": None, "path": path} for path in stored.to_pylist()]
    )
    if not all(row and (row["bytes"] or isinstance(row["path"], str)) for row in rows):
        raise ValueError("lacks an image in some frames")
    return pa.array([row["bytes"] or folder.file(row["path"], user).read_bytes() for row in rows], pa.large_binary())


def described_features(folder: Folder) -> dict[str, Any]:
    """Those of the info. GR00T's folders may lack the counters, and give lists of floats the dtype "object"."""
    with folder.reading(INFO):
        stated = dict(folder.info["features"])
        stated |= {name: each | {"dtype": "float64"} for name, each in stated.items() if each.get("dtype") == "object"}
    return stated | {name: {"dtype": "int64", "shape": [1], "names": None} for name in COUNTERS if name not in stated}


def task_columns(folder: Folder, features: Mapping[str, ImportedFeature]) -> list[str]:
    """GR00T's annotations, which are numbers from the list of tasks."""
    prefix = "annotation." if folder.has("meta/modality.json") else "annotation.human."
    whole = (name for name, each in features.items() if "int" in each.dtype and not each.stored_shape)
    return [name for name in whole if name.startswith(prefix)]


def list_features(folder: Folder, skip: Sequence[str]) -> dict[str, ImportedFeature]:
    with folder.reading(INFO):
        described = described_features(folder)
        for name in skip:
            arguments.require_column("skip", name, list(described))
            if name in REQUIRED:
                raise ArgumentError(f"skip names {name!r}, which every LeRobot table has.", remedy="Leave it in.")
        features = {
            name: ImportedFeature(
                name, str(each["dtype"]), tuple(map(operator.index, each["shape"])), each.get("names")
            )
            for name, each in described.items()
            if name not in skip
        }
        for name in features:
            depth_settings(described[name])  # which fails on a malformed `info`
        for name in REQUIRED:
            if features[name].stored_shape or features[name].dtype not in NUMBERS:
                raise ValueError(f"the feature {name!r} is not one number")
    for name, feature in features.items():
        is_known = feature.dtype in (*NUMBERS, *CAMERAS) or (feature.dtype in _TEXTS and not feature.stored_shape)
        if not is_known or min(feature.shape, default=1) < 1 or math.prod(feature.shape) > _MOST_VALUES:
            raise DataError(
                f"The feature {name!r} of {folder.path}, with dtype {feature.dtype!r} and shape {feature.shape}, "
                "cannot be stored as a column.",
                remedy="Leave it out with --skip (skip=).",
            )
    return features
