"""Stages ended takes, as one recording."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from ...table.info import Info
from ...table.key_columns import TASK_INDEX
from ...table.statistics.entries import entry_of
from ...table.statistics.moments import Moments
from ..appends.staging import Before, stage
from ..commits import fields, numbering
from ..commits.staged import StagedEpisodes
from ..recording import Chunk, EpisodesAndFindings, Findings, Recording
from .frame_checks import TakeLayout
from .frame_values import ColumnKind
from .takes import Take


def stage_takes(takes: Sequence[Take], before: Before) -> StagedEpisodes:
    """They all have the same columns."""
    layout = takes[0].layout
    kinds = _all_kinds(layout)
    tasks: dict[str, int] = {}  # the number that each text has in the recording
    for take in takes:
        for text in take.tasks:
            tasks.setdefault(text, len(tasks))

    texts = {}
    if layout.numbers_tasks:
        texts["tasks"] = dict(enumerate(tasks))
    recording = Recording(
        name="The recording",
        schema=pa.schema(_fitted(kind.field, before.schema) for kind in kinds),
        videos=tuple(kind.field.name for kind in kinds if kind.dtype == "video"),
        fps=layout.fps,
        texts=texts,
        has_statistics=True,
        may_differ=True,
        is_import=False,
    )
    return stage(recording, _episodes(takes, tasks), before)


def _all_kinds(layout: TakeLayout) -> list[ColumnKind]:
    return [*layout.kinds.values(), *layout.keys]


def _fitted(own: pa.Field, table: pa.Schema | None) -> pa.Field:
    """A label may have added or widened a column since these frames were taken. They get the table's type."""
    if table is None or own.name not in table.names:
        return own
    stored = table.field(own.name)
    if fields.is_optional(stored) and _is_convertible(own.type, stored.type):
        return stored
    return own


def _is_convertible(own: pa.DataType, stored: pa.DataType) -> bool:
    """As `add_frame` would have converted the numbers, had it known the column."""
    if pa.types.is_fixed_size_list(own) and pa.types.is_fixed_size_list(stored):
        return own.list_size == stored.list_size and _is_convertible(own.value_type, stored.value_type)
    if pa.types.is_integer(own):
        return bool(pa.types.is_integer(stored) or pa.types.is_floating(stored))
    return bool(pa.types.is_floating(own) and pa.types.is_floating(stored))


def _episodes(takes: Sequence[Take], tasks: Mapping[str, int]) -> EpisodesAndFindings:
    pictures: dict[str, Moments] = {}
    for take in takes:
        yield _chunks(take, tasks)
        for camera, moments in take.picture_moments.items():
            if camera in pictures:
                moments = pictures[camera].joined(moments)
            pictures[camera] = moments

    layout = takes[0].layout
    features = {kind.field.name: kind.feature for kind in _all_kinds(layout) if kind.dtype not in ("bytes", "other")}
    return Findings(
        fps=layout.fps,
        info_update=partial(_info_update, features, layout.numbers_tasks),
        statistics={camera: entry_of(moments) for camera, moments in pictures.items()},
    )


def _chunks(take: Take, tasks: Mapping[str, int]) -> Iterator[Chunk]:
    """With the recording's numbers for the take's tasks."""
    moves = {number: tasks[text] for text, number in take.tasks.items()}
    for chunk in take.chunks():
        if take.layout.numbers_tasks:
            chunk.values[TASK_INDEX] = pa.array(numbering.replaced(chunk.values[TASK_INDEX], moves))
        yield chunk


def _info_update(features: dict[str, Any], is_lerobot_layout: bool, stored: Info) -> dict[str, Any]:
    if is_lerobot_layout and "features" not in stored:
        return {"codebase_version": "v3.0", "robot_type": None, "features": features}
    # LeRobot's readers take no nulls, so later columns are kept apart from its features.
    known = stored.get("features", {})
    named = {name: feature for name, feature in features.items() if feature["names"] and name not in known}
    if not named:
        return {}
    return {"optional_features": named | stored.get("optional_features", {})}
