"""An episode's numbers as NumPy arrays, whatever their dtype, shape and nulls."""

from __future__ import annotations

import math
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from itertools import chain, groupby
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa

from ..table import numbers
from ..table.blobs.descriptors import Place
from ..table.scan.episodes import Episode, Rows, Selection
from ..table.scan.ordering import EpisodeKey


class WholeEpisode(NamedTuple):
    """All selected frames of an episode, with its parts end to end where it has gaps."""

    key: EpisodeKey
    rows: Rows

    def array(self, column: str) -> pa.Array:
        return cast(pa.Array, self.rows[column])

    def matrix(self, columns: Sequence[str]) -> np.ndarray | None:
        """Those columns side by side. None if there are none, or if the episode lacks one."""
        matrices = [as_matrix(self.array(column)) for column in columns]
        present = [matrix for matrix in matrices if matrix is not None]
        if not present or len(present) < len(columns):
            return None
        return np.hstack(present)


def whole_episodes(
    selection: Selection, parts: Iterable[Episode], columns: Sequence[str]
) -> Generator[WholeEpisode, None, None]:
    with closing(selection.read(parts, columns)) as reading:
        for key, pairs in groupby(reading, lambda pair: pair[0].key):
            own = [rows for _, rows in pairs]
            yield WholeEpisode(key, {name: _joined([rows[name] for rows in own]) for name in own[0]})


def _joined(parts: list[pa.Array | list[Place]]) -> pa.Array | list[Place]:
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], list):
        return list(chain.from_iterable(parts))
    return pa.concat_arrays(parts)


def as_matrix(values: pa.Array) -> np.ndarray | None:
    """`(frames, components)` in float64, or None if no frame has any. A null, or a list of another length, is NaN."""
    filled = values.drop_null()
    shape = numbers.shape_of(filled[:1])
    if shape is None or not len(filled):
        return None
    stored, is_bad = numbers.to_numbers(values, shape)
    matrix = stored.reshape(len(values), math.prod(shape)).astype(np.float64)
    if is_bad is not None:
        matrix[is_bad] = np.nan
    return matrix


def all_numbers(values: pa.Array) -> np.ndarray:
    """Flat, in their own dtype, and without the nulls."""
    while numbers.is_list(values.type):
        values = values.flatten()
    flat, _ = numbers.to_numbers(values.drop_null(), ())
    return flat


def quantile(values: np.ndarray, share: float) -> np.ndarray:
    """Of each column, among its values that are not NaN. It is 0 for a column that has none."""
    if not len(values):
        return np.zeros(values.shape[1])
    ascending = np.sort(values, axis=0)  # which puts NaN last
    counts = (~np.isnan(values)).sum(axis=0)
    places = np.ceil(share * (counts - 1)).astype(int).clip(0)
    return np.asarray(np.nan_to_num(ascending[places, np.arange(values.shape[1])]))
