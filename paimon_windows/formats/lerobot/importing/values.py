"""A feature's values from a data file, as its column in the table has them. A `ValueError` says what is wrong."""

from __future__ import annotations

import pyarrow as pa

from ....table.numbers import is_scalar, number_dtype, to_numbers
from ....table.paimon.data_files import holds_descriptor
from ....writing.commits.fields import to_arrow
from . import language
from .features import ImportedFeature
from .folder import Folder


def converted(feature: ImportedFeature, stored: pa.Array, folder: Folder, user: str) -> pa.Array:
    """`user` is what needs the files of pictures that the rows only name."""
    if isinstance(stored, pa.ExtensionArray):  # Hugging Face's Array2D and so on, once `datasets` is imported
        stored = stored.storage
    if feature.dtype == "image":
        images = _images(stored, folder, user)
        if holds_descriptor(images):
            raise ValueError("holds a Paimon descriptor of another file in place of an image")
        return images
    if feature.dtype == "language":
        return language.converted(feature.name, stored)
    if feature.dtype == "string":
        return _texts(stored)
    return _numbers(feature, stored)


def _texts(stored: pa.Array) -> pa.Array:
    """Each may be in a list of its own."""
    texts = stored if is_scalar(stored.type) else stored.flatten()
    if texts.null_count or len(texts) != len(stored):
        raise ValueError("lacks a text in some frames")
    return texts.cast(pa.string())


def _numbers(feature: ImportedFeature, stored: pa.Array) -> pa.Array:
    if number_dtype(stored.type) is None:
        raise ValueError(f"is stored as {stored.type}, and not as {feature.dtype}")
    shape_in_file = feature.value_shape
    if not feature.value_shape and not is_scalar(stored.type):
        shape_in_file = (1,)  # a number in a list of its own
    try:
        values, is_bad = to_numbers(stored, shape_in_file)
    except (ValueError, NotImplementedError):  # it has more or fewer axes
        raise ValueError(f"is stored as {stored.type}, which cannot have the shape {feature.shape}") from None
    if values.dtype == object or is_bad is not None:
        raise ValueError(f"holds a null, or a value whose shape is not {feature.shape}")
    return to_arrow(values.reshape(len(stored), *feature.value_shape), feature.dtype)


def _images(stored: pa.Array, folder: Folder, user: str) -> pa.Array:
    """Each is in the row, or else in the file that the row names."""
    is_struct = pa.types.is_struct(stored.type)
    images = stored
    if is_struct:
        place = stored.type.get_field_index("bytes")
        if place < 0:
            raise ValueError("lacks the field 'bytes'")
        images = stored.flatten()[place]
    if not images.null_count and not pa.types.is_string(images.type):
        return images.cast(pa.large_binary())

    rows = stored.to_pylist()
    if not is_struct:
        rows = [{"bytes": None, "path": path} for path in rows]
    return pa.array([_image_of(row, folder, user) for row in rows], pa.large_binary())


def _image_of(row: dict[str, object] | None, folder: Folder, user: str) -> object:
    row = row or {}
    if row.get("bytes"):
        return row["bytes"]
    path = row.get("path")
    if not isinstance(path, str):
        raise ValueError("lacks an image in some frames")
    return folder.file(path, user).read_bytes()
