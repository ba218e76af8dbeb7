"""Arrays as LeRobot's data files have them."""

from __future__ import annotations

import json
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from ..features import Feature


def to_column(values: np.ndarray) -> pa.Array:
    """Of `(frames, *shape)`. LeRobot has one number bare, a vector as a list of its length, and more axes as lists."""
    array = pa.array(values.reshape(-1))
    shape = values.shape[1:]
    if shape == (1,):
        return array
    if len(shape) == 1:
        return pa.FixedSizeListArray.from_arrays(array, shape[0])
    for size in reversed(shape):
        offsets = np.arange(0, len(array) + 1, size, dtype=np.int32)
        array = pa.ListArray.from_arrays(offsets, array)
    return array


def with_marks(table: pa.Table, matrices: Mapping[str, Feature]) -> pa.Table:
    """Those lists of lists are marked as the `Array2D` and so on of Hugging Face's `datasets`.

    LeRobot's tools read a file through pandas, and can write it again only if that has given them arrays. The mark is
    how Arrow stores an extension type, which so need not be known here.
    """
    for name, feature in matrices.items():
        mark = {
            "ARROW:extension:name": f"datasets.features.features.Array{len(feature.shape)}DExtensionType",
            "ARROW:extension:metadata": json.dumps([feature.shape, feature.dtype]),
        }
        place = table.schema.get_field_index(name)
        table = table.set_column(place, table.field(name).with_metadata(mark), table[name])
    return table
