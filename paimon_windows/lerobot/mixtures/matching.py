"""Finds the features that a mixture's tables share, and refuses tables that differ in what the policy reads."""

from __future__ import annotations

import logging
import math
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lerobot.utils.feature_utils import dataset_to_policy_features

from ... import arguments
from ...errors import ArgumentError
from ...formats.lerobot.features import Feature
from ...formats.lerobot.names import is_observation
from ...media.depth import has_known_scale
from ...table.key_columns import SUBTASK_INDEX
from ..describing import TableDraft
from ..entries import COLUMNS, SIZE
from ..features import ColumnFeature
from .joints import have_same_joints, joints_of

_MOST_SHOWN = 6  # differences in a message

logger = logging.getLogger("paimon_windows")


class _Difference(NamedTuple):
    cause: str
    remedy: str


@dataclass(frozen=True)
class _Candidate:
    """A table, with its features by the names that the policy has for them."""

    place: str
    fps: float | None
    features: Mapping[str, ColumnFeature]
    own_names: Mapping[str, str]  # those before --rename_map

    @classmethod
    def of(cls, table: TableDraft, renamed: Mapping[str, str]) -> _Candidate:
        own_names = {renamed.get(name, name): name for name in table.features}
        features = {name: table.features[own] for name, own in own_names.items()}
        return cls(table.description.table, table.fps, features, own_names)


def matched_names(tables: Sequence[TableDraft], renamed: Mapping[str, str], inputs: Collection[str]) -> list[list[str]]:
    """For each feature of the mixture, its name in each table. `inputs` are the policy's, if it has them already."""
    candidates = [_Candidate.of(table, renamed) for table in tables]
    refusals = list(_in_fps(candidates))
    matched = []
    for name in dict.fromkeys(name for table in candidates for name in table.features):
        difference = _in_presence(name, candidates) or _in_form(name, candidates) or _in_joints(name, candidates)
        if difference is None:
            if name != SUBTASK_INDEX:  # whose numbers are each table's own
                matched.append([table.own_names[name] for table in candidates])
        elif _is_read(name, candidates, inputs):
            refusals.append(difference)
        else:
            logger.info(f"The mixture leaves out a feature. {difference.cause}")
    if refusals:
        causes, remedies = zip(*refusals[:_MOST_SHOWN], strict=True)
        raise ArgumentError(
            f"The tables of a mixture must have the same fps and features. {' '.join(causes)}",
            remedy=" ".join(dict.fromkeys(remedies)),
        )
    return matched


def _is_read(name: str, tables: Sequence[_Candidate], inputs: Collection[str]) -> bool:
    if inputs and is_observation(name):
        return name in inputs
    return any(table.features[name].is_required for table in tables if name in table.features)


def _in_fps(tables: Sequence[_Candidate]) -> Iterator[_Difference]:
    """Tables that all lack one have nothing to differ in."""
    rates = {table.place: table.fps for table in tables if table.fps}
    if not rates:
        return
    slowest = min(rates, key=rates.__getitem__)
    lowest = rates[slowest]
    for table in tables:
        if not table.fps:
            yield _Difference(
                f"{table.place} has no fps, and {slowest} has {lowest:g}.",
                f"State the rate at which it was recorded, whatever the others have: `{_copying(table, 'RATE')}`.",
            )
        elif not math.isclose(table.fps, lowest, rel_tol=1e-4):
            yield _Difference(
                f"The fps is {table.fps:g} in {table.place}, and {lowest:g} in {slowest}.",
                f"Mix a copy at the lower rate, which `{_copying(table, f'{lowest:.10g}')}` makes.",
            )


def _copying(table: _Candidate, fps: str) -> str:
    return shlex.join(["paimon-windows", "copy", table.place, "NEW_TABLE", "--fps", fps])


def _in_presence(name: str, tables: Sequence[_Candidate]) -> _Difference | None:
    lacking = next((table for table in tables if name not in table.features), None)
    if lacking is None:
        return None
    having = next(table for table in tables if name in table.features)
    cause = f"{having.place} has {name!r}, and {lacking.place} does not."
    if having.features[name].feature.is_camera and _cameras_only_in(lacking, having):
        return _Difference(cause, _remedy_for_cameras(*sorted((having, lacking), key=tables.index)))
    skip = shlex.join(["--skip", having.features[name].column])
    return _Difference(
        cause,
        f"Import or copy {having.place} with {skip}, or {lacking.place} with --feature {name}=COLUMN, or list what "
        "the policy is to read in --policy.input_features.",
    )


def _cameras_only_in(table: _Candidate, other: _Candidate) -> list[str]:
    return [name for name, each in table.features.items() if each.feature.is_camera and name not in other.features]


def _remedy_for_cameras(first: _Candidate, second: _Candidate) -> str:
    """It proposes no pairs. Names do not show the views, and crossed cameras would train without a sign."""
    names = [first.own_names[name] for name in _cameras_only_in(first, second)]
    columns = [second.features[name].column for name in _cameras_only_in(second, first)]
    return (
        f'For each two cameras that show the same view, give "{COLUMNS}": "NAME=COLUMN" in --dataset.storage_options, '
        f"with commas between the pairs. NAME is among {arguments.listing(names)} of {first.place}, and COLUMN among "
        f"{arguments.listing(columns)} of {second.place}. `paimon-windows preview` shows the views."
    )


def _in_form(name: str, tables: Sequence[_Candidate]) -> _Difference | None:
    first = tables[0]
    expected = first.features[name].feature
    for table in tables[1:]:
        feature = table.features[name].feature
        if _form(feature) != _form(expected):
            return _Difference(
                f"{name!r} is {_form(expected)} in {first.place}, and {_form(feature)} in {table.place}.",
                _remedy_for_form(name, expected, feature),
            )
    return None


def _form(feature: Feature) -> str:
    """In words, which are equal where two features can share a batch. Video and images can, as can all numbers."""
    if feature.is_number:
        return f"numbers of the shape {feature.shape}"
    if not feature.is_camera:
        return f"a {feature.dtype}"
    channels, height, width = _picture_shape(feature)
    if feature.is_colour:
        return f"a camera of {height}x{width}x{channels}"
    if feature.is_video or has_known_scale(feature.entry):
        return f"a depth map of {height}x{width}"
    return f"a depth map of {height}x{width} without a unit"


def _picture_shape(camera: Feature) -> tuple[int, ...]:
    (feature,) = dataset_to_policy_features({"camera": camera.entry}).values()
    return tuple(feature.shape)


def _remedy_for_form(name: str, first: Feature, second: Feature) -> str:
    if first.is_number and second.is_number:
        return f"Import or copy each with --feature {name}=COLUMN,COLUMN, made of the same parts."
    if first.is_colour and second.is_colour:
        channels, height, width = min(_picture_shape(first), _picture_shape(second))
        if channels == _picture_shape(first)[0] == _picture_shape(second)[0]:
            return f'Give "{SIZE}": "{height}x{width}" in --dataset.storage_options.'
    return (
        f"Import or copy them with --skip for {name!r}, or list what the policy is to read in --policy.input_features."
    )


def _in_joints(name: str, tables: Sequence[_Candidate]) -> _Difference | None:
    """A table that has no names for them is taken to have the others' joints."""
    named = [table for table in tables if joints_of(table.features[name].feature)]
    if not named:
        return None
    first = named[0]
    expected = first.features[name].feature
    for table in tables:
        feature = table.features[name].feature
        if not joints_of(feature):
            logger.info(f"{table.place} has no names for {name!r}, and is taken to have the joints of {first.place}.")
        elif not have_same_joints(expected, feature):
            return _Difference(
                f"{name!r} has the joints {arguments.listing(joints_of(expected))} in {first.place}, and "
                f"{arguments.listing(joints_of(feature))} in {table.place}.",
                f"Import or copy each with --feature {name}=COLUMN,COLUMN, made of the same joints. If only their "
                "names differ, give them the same in the recordings.",
            )
    return None
