"""A feature of numbers: its parts end to end, in one dtype that holds them all, with a name for each number."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ... import arguments
from ...table.column_descriptions import NUMBERS
from ...table.metadata import flat_names
from ...table.numbers import number_dtype, shape_of, to_numbers
from ...writing.commits.fields import described
from ..faults import BadInput
from .plan import FeaturePart


class _Segment(NamedTuple):
    """A part, as its first value has shown it."""

    column: str
    dtype: np.dtype
    shape: tuple[int, ...]
    joints: list[str]  # the names along its last axis, or of all its numbers, if it has any

    @property
    def names(self) -> list[str]:
        size = math.prod(self.shape)
        if len(self.joints) == size:
            return self.joints
        if self.joints:  # as for several points of a trajectory
            return [f"{joint}.{point}" for point in range(size // len(self.joints)) for joint in self.joints]
        if size == 1:
            return [self.column]
        return [f"{self.column}.{place}" for place in range(size)]


@dataclass(frozen=True)
class Vector:
    """Its methods raise a `BadInput` for values that do not fit."""

    segments: tuple[_Segment, ...]
    dtype: str
    shape: tuple[int, ...]
    names: list[str] | None

    @classmethod
    def of(
        cls, parts: Sequence[FeaturePart], values: Mapping[str, pa.Array], joints: Mapping[str, Sequence[str]]
    ) -> Vector:
        """By the first of those values. `joints` are as in `Readings.names`."""
        segments = tuple(_segment(part, values[part.name], joints.get(part.name)) for part in parts)
        dtype = np.result_type(*(segment.dtype for segment in segments)).name
        first = segments[0]
        if len(segments) == 1 and not first.joints:
            return cls(segments, dtype, first.shape, None)
        names = _distinct_names(segments)
        if len(segments) == 1 and first.column not in joints:
            return cls(segments, dtype, first.shape, names)
        return cls(segments, dtype, (len(names),), names)

    def require_same_joints(self, joints: Mapping[str, Sequence[str]]) -> None:
        for segment in self.segments:
            own = list(joints.get(segment.column, segment.joints))
            if own != segment.joints:
                raise BadInput(
                    f"{segment.column!r} has the joints {arguments.listing(own)}, but "
                    f"{arguments.listing(segment.joints) or 'none'} in the first episode"
                )

    def numbers(self, values: Mapping[str, pa.Array]) -> np.ndarray:
        """`(rows, *shape)`."""
        flat = [self._flat(segment, values[segment.column]) for segment in self.segments]
        return np.concatenate(flat, axis=1).reshape(-1, *self.shape)

    def _flat(self, segment: _Segment, column: pa.Array) -> np.ndarray:
        numbers, is_bad = to_numbers(column, segment.shape)
        if is_bad is not None:
            odd = str(column[int(is_bad.argmax())].as_py())[:100]
            raise BadInput(f"{segment.column!r} has the value {odd}, but the shape {segment.shape} elsewhere")
        promoted = numbers.astype(self.dtype)
        if numbers.dtype.kind in "iu":
            with np.errstate(invalid="ignore"):
                is_exact = (promoted.astype(numbers.dtype) == numbers).all()
            if not is_exact:
                raise BadInput(f"{segment.column!r} has integers that the feature's {self.dtype} cannot hold exactly")
        return promoted.reshape(len(column), -1)


def _segment(part: FeaturePart, values: pa.Array, joints: Sequence[str] | None) -> _Segment:
    shape = shape_of(values[:1])
    if shape is None:
        raise BadInput(f"{part.name!r} is an empty list")
    if joints and shape[-1:] != (len(joints),):
        raise BadInput(f"{part.name!r} has the shape {shape}, but the joints {arguments.listing(joints)}")

    dtype = np.dtype(number_dtype(part.field.type))
    description = described(part.field)
    if description is not None and description.dtype in NUMBERS:
        dtype = np.dtype(description.dtype)  # which the column's type may be wider than
        stated = flat_names(description.names)
        if not joints and len(stated) == math.prod(shape):
            joints = stated
    return _Segment(part.name, dtype, shape, list(joints or ()))


def _distinct_names(segments: Sequence[_Segment]) -> list[str]:
    """Where two columns have the same, as positions and velocities do, theirs begin with the column's."""
    uses = Counter(name for segment in segments for name in set(segment.names))
    names = []
    for segment in segments:
        if segment.joints and any(uses[name] > 1 for name in segment.names):
            names += [f"{segment.column}.{name}" for name in segment.names]
        else:
            names += segment.names
    return names
